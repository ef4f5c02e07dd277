"""How a sweep is shown in a terminal, a notebook or a pull request."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

from opdiff.comparison.plots import style
from opdiff.comparison.tables import share
from opdiff.search.catalogue import who_is_right
from opdiff.sweeps.files import Manifest
from opdiff.sweeps.groups import Agreement, Group, NotCompared, Tally
from opdiff.sweeps.rows import FAILING, PASSING, UNSTABLE
from opdiff.text.blocks import Block, Code, Fold, Heading, Headline, Table, Text, clipped
from opdiff.text.html import rendered
from opdiff.text.markdown import Markdown, as_markdown
from opdiff.text.phrases import joined, say

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LONGEST_CALL = 400
_SHOWN = 20  # rows before the rest are folded away
_IN_SECTION = 60  # so that four sections fit in a pull request
_Item = TypeVar("_Item")

_MEANINGS = {
    "ill-conditioned": say("Rounding the inputs changes a result completely, so it cannot be compared."),
    "no-kernel": say("A side has no kernel for the dtype or the device."),
    "no-twin": say("The table has no torch counterpart for the call."),
    "rejected": say("Both sides refuse the call."),
    "too-large": say("The call needs more memory than the limit."),
    "invalid": say("The line can't be read."),
    "error": say("A fault in opdiff, not in a framework."),
}


class Listing(list[_Item]):
    """A list that a notebook shows as a page."""

    def __init__(self, items: Iterable[_Item], html: Callable[[], str]) -> None:
        super().__init__(items)
        self._repr_html_ = html


def sides(manifest: Manifest) -> str:
    subject, reference = (_build(manifest.signature[side]) for side in ("subject", "reference"))
    text = say("{subject} against {reference}", subject=subject, reference=reference)
    return say("{sides}, with second derivatives", sides=text) if manifest.options.order == 2 else text


def _build(build: dict[str, Any]) -> str:
    details = [build.get("commit", "")[:7], build["device"], build["mode"]]
    details += [f"{name}={value}" for name, value in build.get("flags", {}).items()]
    apis = build.get("patch", {}).get("apis", ())
    details += [say("{api} patched in Python", api=api) for api in apis]
    shown = joined([detail for detail in details if detail not in ("", "eager")])
    return say("{build} ({details})", build=f"{build['framework']} {build['version']}", details=shown)


def counted(counts: Mapping[str, int]) -> list[str]:
    return [say("{count} {verdict}", count=f"{n:,}", verdict=say(name)) for name, n in counts.items()]


def totals(manifest: Manifest, tally: Tally, found: Sequence[Group]) -> list[Block]:
    verdicts = tally.verdicts
    failing, passing = (sum(verdicts[verdict] for verdict in group) for group in (FAILING, PASSING))
    numbers = {"failing": f"{failing:,}", "total": f"{verdicts.total():,}", "findings": f"{len(found):,}"}
    blocks: list[Block] = [
        Headline(
            say("differs") if failing else say("match") if passing else say("nothing compared"),
            [say("failing lines: {failing} of {total}", **numbers), say("findings: {findings}", **numbers)],
        ),
        Text(sides(manifest)),
        Text(joined(counted(dict(verdicts.most_common())))),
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
        blocks.append(Text(say("This sweep is unfinished. Run its command again to resume it.")))
    return blocks


def table(found: Sequence[Group], names: tuple[str, str], *, is_change: bool = False) -> list[Block]:
    """Each finding with who is right; or, as a change since a baseline, with its example."""
    most, rows = _IN_SECTION if is_change else _SHOWN, []
    for finding in found[:most]:
        *cells, who = _described(finding, names)
        last = clipped(finding.example, LONGEST_CALL // 2) if is_change else who
        rows.append((f"{finding.count:,}", *cells, last))
    header = say("lines"), say("operator"), say("where"), say("cause"), say("example") if is_change else ""
    rest = [Text(say("{count} more", count=f"{len(found) - most:,}"), quiet=True)] if found[most:] else []
    return [Table(header, rows, words=range(1, 5)), *rest] if rows else []


def findings(found: Sequence[Group], manifest: Manifest) -> str:
    cells, text_of = partial(_described, names=manifest.names), partial(_text, manifest)
    return rendered("sweeps/findings.html", found=found, cells=cells, text_of=text_of, side=manifest.names[0])


def _text(manifest: Manifest, finding: Group, lang: str = "en") -> Markdown:
    """The bug report of its example. Without one, what the sweep's rows say."""
    if finding.texts:
        return Markdown(finding.texts[lang]).written((), lang, partial(_text, manifest, finding))
    head = Heading(joined(list(filter(None, _described(finding, manifest.names)))))
    example = Code(clipped(finding.example, 10 * LONGEST_CALL))
    return as_markdown([head, Text(finding.summary), example, Text(sides(manifest))], lang)


def _described(finding: Group, names: tuple[str, str]) -> tuple[str, ...]:
    """The operator, the places, the causes, and who is right."""
    places, causes = (list(dict.fromkeys(x)) for x in zip(finding.key[1:], *finding.also, strict=True))
    where = ", ".join(places) if len(places) < 3 else f"{places[0]} +{len(places) - 1}"
    # Without a place, the "cause" is the verdict of a call that is no longer compared.
    why = ", ".join(causes) if where else say(finding.cause)
    right, some = finding.right, finding.rights.get(finding.right)
    who = who_is_right([say("the twin")] * 2 if right == finding.twin else names)[right]
    if right != "undecided" and some != finding.count:
        who = say("{side} ({some} of {total})", side=who, some=some, total=finding.count)
    return finding.operator, where, why, "" if finding.cause in (*FAILING, UNSTABLE) else who


def gaps(missed: Sequence[NotCompared]) -> list[Block]:
    sums = sum((Counter({gap.verdict: gap.count}) for gap in missed), Counter[str]())
    blocks: list[Block] = []
    header = [say("lines"), "API", say("first at"), say("reason")]
    for verdict, total in sums.most_common():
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
    counts = attrgetter("compared", "identical", "close", "differs")
    rows = [(api.api, *(f"{n:,}" for n in counts(api)), share(api.identical, api.compared)) for api in apis]
    first, rest = (Table(header, part, words=(0,)) for part in (rows[:_SHOWN], rows[_SHOWN:]))
    more = [Fold(say("{count} more", count=f"{len(rest.rows):,}"), [rest])] if rest.rows else []
    return [first, *more] if rows else [Text(say("No results were compared."))]


def agreement_plot(apis: Sequence[Agreement]) -> Figure:
    identical, compared = sum(api.identical for api in apis), sum(api.compared for api in apis)
    shown = sorted(apis, key=lambda api: (api.identical - api.compared, api.api))[:15]
    title = "No results were compared"
    if compared:
        title = f"{share(identical, compared)} of the compared lines are bit-identical"
    figure = style.figure(title, height=1.6 + 0.26 * len(shown))
    axes = figure.subplots()
    names, left = [api.api.removeprefix("paddle.") for api in shown], [0] * len(shown)
    for part, label, colour in (
        ("differs", "differs", style.DIFFERS),
        ("close", "matches, but not bit for bit", "#B4BCC4"),
        ("identical", "bit-identical", style.AGREES),
    ):
        widths = [getattr(api, part) for api in shown]
        axes.barh(names, widths, left=left, color=colour, label=label)
        left = [a + b for a, b in zip(left, widths, strict=True)]
    axes.invert_yaxis()
    axes.locator_params(axis="x", integer=True)
    axes.set_xlabel("lines, for the APIs with the most that are not bit-identical")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure
