"""What a sweep says about itself, in a terminal, a notebook or a pull request."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from opdiff.sweeps.folder import Manifest
from opdiff.sweeps.groups import Group
from opdiff.sweeps.rows import FAILING, PASSING, UNSTABLE
from opdiff.sweeps.tally import Agreement, NotCompared, Tally
from opdiff.text import style
from opdiff.text.blocks import Block, Code, Fold, Headline, Table, Text, clipped
from opdiff.text.html import as_html
from opdiff.text.phrases import say

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LONGEST_CALL = 400
_SHOWN = 20  # rows before the rest are folded away
_IN_SECTION = 60  # so that four sections fit in a pull request
_Item = TypeVar("_Item")

_MEANINGS = {
    "ill-conditioned": say("Rounding the inputs changes a result wholly, so it cannot be compared."),
    "no-kernel": say("A side has no kernel for the dtype or the device."),
    "no-twin": say("The table has no torch counterpart for the call."),
    "rejected": say("Both sides refuse the call."),
    "too-large": say("The call needs more memory than the limit."),
    "invalid": say("The line can't be read."),
    "error": say("A fault in opdiff, not in a framework."),
}


class Listing(list[_Item]):
    """A list that a notebook shows as a page."""

    def __init__(self, items: Iterable[_Item], blocks: Callable[[], list[Block]]) -> None:
        super().__init__(items)
        self._blocks = blocks

    def _repr_html_(self) -> str:
        return as_html(self._blocks())


def sides(manifest: Manifest) -> str:
    subject, reference = (_build(manifest.signature[side]) for side in ("subject", "reference"))
    text = say("{subject} against {reference}", subject=subject, reference=reference)
    return say("{sides}, with second derivatives", sides=text) if manifest.options.order == 2 else text


def _build(build: dict[str, Any]) -> str:
    details = [build.get("commit", "")[:7], build["device"], build["mode"]]
    details += [f"{name}={value}" for name, value in build.get("flags", {}).items()]
    details += [f"{api} patched in Python" for api in build.get("patch", {}).get("apis", ())]
    shown = ", ".join(detail for detail in details if detail not in ("", "eager"))
    return f"{build['framework']} {build['version']} ({shown})"


def overview(manifest: Manifest, tally: Tally, found: Sequence[Group]) -> list[Block]:
    verdicts = tally.verdicts
    failing, passing = (sum(verdicts[verdict] for verdict in group) for group in (FAILING, PASSING))
    numbers = {"failing": f"{failing:,}", "total": f"{verdicts.total():,}", "findings": f"{len(found):,}"}
    blocks: list[Block] = [
        Headline(
            "differs" if failing else "match" if passing else say("nothing compared"),
            [say("failing lines: {failing} of {total}", **numbers), say("findings: {findings}", **numbers)],
        ),
        Text(sides(manifest)),
        Text(", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())),
    ]
    if tally.unstable:
        blocks.append(Text(say("Lines whose result changed on a re-run: {count}.", count=tally.unstable)))
    if tally.failed_on_gpu:
        text = say(
            "Lines that pass here on the CPU, but did not on a GPU in their log: {count}. That doesn't show that they are fixed.",
            count=tally.failed_on_gpu,
        )
        blocks.append(Text(text))
    if not manifest.finished:
        blocks.append(Text(say("This sweep is unfinished. Its command resumes it.")))
    header = [say("lines"), say("operator"), say("where"), say("cause"), say("right")]
    rows = [(f"{f.count:,}", *_cells(f), _right(f, manifest.names)) for f in found]
    return blocks + _first_rows(header, rows, _SHOWN)


def findings(found: Sequence[Group], names: tuple[str, str]) -> list[Block]:
    if not found:
        return [Text(say("No line fails."))]
    pages = [_finding(finding, names) for finding in found]
    first, rest = ([block for page in part for block in page] for part in (pages[:_SHOWN], pages[_SHOWN:]))
    return first + _more(len(found) - _SHOWN, rest)


def _finding(finding: Group, names: tuple[str, str]) -> list[Block]:
    place = {"count": f"{finding.count:,}", "file": finding.file, "line": finding.line}
    extent: str = say("Lines: {count}; the smallest is at {file}:{line}.", **place)
    if right := _right(finding, names):
        extent = f"{extent} {say('Who is right: {side}.', side=right)}"
    if finding.also:
        others = ", ".join(f"{where} ({cause})" for where, cause in finding.also)
        extent = f"{extent} {say('Seen together with it: {places}.', places=others)}"
    if finding.extreme:
        extent = f"{extent} {say('It is seen only with extreme magnitudes.')}"
    verdict, *cause = [finding.cause] if finding.cause in FAILING else ["differs", finding.cause]
    return [
        Headline(verdict, [finding.operator, finding.where, *cause]),
        Text(finding.summary),
        Code(clipped(finding.example, 10 * LONGEST_CALL)),
        Text(extent, quiet=True),
    ]


def _right(finding: Group, names: tuple[str, str]) -> str:
    if finding.cause in (*FAILING, UNSTABLE):
        return ""
    side = {"subject": names[0], "reference": names[1]}.get(finding.right, finding.right)
    side = say("the twin") if finding.right == finding.twin else side
    if finding.right == "undecided" or finding.rights[finding.right] == finding.count:
        return side
    return say(
        "{side} ({some} of {total})", side=side, some=finding.rights[finding.right], total=finding.count
    )


def _cells(finding: Group) -> tuple[str, str, str]:
    """The operator, the places and the causes."""
    places, causes = (list(dict.fromkeys(x)) for x in zip(finding.key[1:], *finding.also, strict=True))
    where = ", ".join(places) if len(places) < 3 else f"{places[0]} +{len(places) - 1}"
    return finding.operator, where, ", ".join(causes)


def section(title: str, found: Sequence[Group]) -> list[Block]:
    """One kind of change since a baseline."""
    if not found:
        return []
    header = [say("lines"), say("operator"), say("where"), say("cause"), say("example")]
    rows = [(f"{f.count:,}", *_cells(f), clipped(f.example, LONGEST_CALL // 2)) for f in found]
    return [Headline(title), *_first_rows(header, rows, _IN_SECTION)]


def _first_rows(header: Sequence[str], rows: Sequence[Sequence[str]], most: int) -> list[Block]:
    """A table of findings, each with its count first."""
    table = Table(header, rows[:most], words=range(1, len(header)))
    rest = [Text(say("{count} more", count=f"{len(rows) - most:,}"), quiet=True)] if rows[most:] else []
    return [table, *rest] if rows else []


def gaps(missed: Sequence[NotCompared]) -> list[Block]:
    totals: Counter[str] = Counter()
    for gap in missed:
        totals[gap.verdict] += gap.count
    blocks: list[Block] = []
    header = [say("lines"), "API", say("first at"), say("reason")]
    for verdict, total in totals.most_common():
        rows = [
            (f"{gap.count:,}", gap.api, f"{gap.file}:{gap.line}", clipped(gap.reason.partition("\n")[0], 300))
            for gap in missed
            if gap.verdict == verdict
        ]
        blocks += [
            Headline(verdict, [say("lines: {count}", count=f"{total:,}")]),
            Text(_MEANINGS.get(verdict, "")),
            Fold(say("By API"), [Table(header, rows, words=(1, 2, 3))]),
        ]
    return blocks or [Text(say("Every line was compared."))]


def agreement(apis: Sequence[Agreement]) -> list[Block]:
    header = ["API", say("compared"), say("bit-identical"), say("close"), say("differs"), say("share")]
    rows = [
        (
            api.api,
            *(f"{n:,}" for n in (api.compared, api.identical, api.close, api.differs)),
            _percent(api.share),
        )
        for api in apis
    ]
    first, rest = (Table(header, part, words=(0,)) for part in (rows[:_SHOWN], rows[_SHOWN:]))
    return [first, *_more(len(rest.rows), [rest])] if rows else [Text(say("No results were compared."))]


def agreement_plot(apis: Sequence[Agreement]) -> Figure:
    identical, compared = sum(api.identical for api in apis), sum(api.compared for api in apis)
    shown = sorted(apis, key=lambda api: (api.identical - api.compared, api.api))[:15]
    title = (
        f"{_percent(identical / compared)} of the compared lines are bit-identical"
        if compared
        else "No results were compared"
    )
    figure = style.figure(title, height=1.6 + 0.26 * len(shown))
    axes = figure.subplots()
    left = [0] * len(shown)
    for part, label, colour in (
        ("differs", "differs", style.DIFFERS),
        ("close", "matches, with other bits", "#B4BCC4"),
        ("identical", "bit-identical", style.AGREES),
    ):
        widths = [getattr(api, part) for api in shown]
        axes.barh(
            [api.api.removeprefix("paddle.") for api in shown], widths, left=left, color=colour, label=label
        )
        left = [a + b for a, b in zip(left, widths, strict=True)]
    axes.invert_yaxis()
    axes.locator_params(axis="x", integer=True)
    axes.set_xlabel("lines, for the APIs with the most that are not bit-identical")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def _percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{int(share * 1000 + 1e-9) / 10:g}%"


def _more(count: int, blocks: Sequence[Block]) -> list[Block]:
    return [Fold(say("{count} more", count=f"{count:,}"), blocks)] if count > 0 else []
