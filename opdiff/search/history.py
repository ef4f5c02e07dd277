"""One call on several builds: where did its behaviour change?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from opdiff.cases.case import Case
from opdiff.checks import finding
from opdiff.checks.examine import examine, explained
from opdiff.checks.finding import cells, places, view
from opdiff.checks.record import FORMAT, Record
from opdiff.checks.settings import TIMEOUT, Settings
from opdiff.comparison import tables
from opdiff.comparison.plots import style
from opdiff.errors import OpdiffError
from opdiff.keys import Key
from opdiff.results.result import Results
from opdiff.shrink.symptom import signature, symptoms
from opdiff.sides import pool
from opdiff.text.blocks import Block, Code, Fold, Headline, Table, Text
from opdiff.text.phrases import say
from opdiff.text.progress import without_traceback

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STARTED_AT_ONCE = 4  # sides
_MOST_RESULTS = 3
_MOST_ROWS = 8


@without_traceback()
def history(
    line_or_case: str | Case,
    sides: Sequence[str],
    reference: str = "torch",
    seed: int = 0,
    *,
    order: int = 1,
    audit: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    bitwise: bool = False,
    timeout: float = TIMEOUT,
) -> History:
    """Check one call on each of these builds, oldest first, and say where its behaviour changed.

    The keywords are those of `check`.
    """
    if not isinstance(line_or_case, str | Case):
        raise OpdiffError(f"history takes a line or a Case, not a {type(line_or_case).__name__}")
    standard = {"audit": audit, "rtol": rtol, "atol": atol, "bitwise": bitwise}
    builds = build_settings(sides, reference, seed, timeout=timeout, order=order, **standard)
    return History([*map(explained, examine_builds(line_or_case, builds))])


def build_settings(sides: Sequence[str], reference: str, seed: int, **options: Any) -> list[Settings]:
    if isinstance(sides, str) or not (sides := list(sides)):
        raise OpdiffError('give a list of builds, as in ["paddle@3.0.0", "paddle"]')
    return [Settings.of(side, reference, seed, **options) for side in sides]


def examine_builds(case: Case | str, builds: Sequence[Settings]) -> list[Record]:
    """A record for each build. The inputs are the same, since they depend only on the seed and the call."""
    pool.builds(builds[0].reference, *(settings.subject for settings in builds[:_STARTED_AT_ONCE]))
    return [examine(case, settings) for settings in builds]


def labels(records: Sequence[Record]) -> list[str]:
    """The versions, if they tell the builds apart; or else the names of the sides."""
    builds = [record.subject for record in records]
    versions = [build.version for build in builds]
    are_releases = len({(build.framework, build.device, build.mode) for build in builds}) == 1
    is_clear = are_releases and len(set(versions)) == len(builds) and not {"", "0.0.0"} & set(versions)
    is_clear &= not any(build.patch for build in builds)
    return versions if is_clear else [build.name for build in builds]


class History(Results):
    """A Result for each build, in the order given."""

    def __init__(self, records: Sequence[Record]) -> None:
        super().__init__(records)
        self._labels = labels(records)
        groups = groupby(range(len(records)), lambda i: (records[i].verdict, signature(records[i])))
        self._spans = [list(positions) for _, positions in groups]
        """The positions of neighbouring builds that behave alike."""

    @property
    def summary(self) -> str:
        """It names only the builds that ran: `differs on 3.0.0, matches on 3.1.0, 3.3.1`."""
        with_causes = sum(self[span[0]].verdict == "differs" for span in self._spans) > 1
        text = ""
        for span in self._spans:
            extent = say("on {first}", first=", ".join(self._labels[i] for i in span))
            part = say("{behaviour} {extent}", behaviour=_verb(self[span[0]], with_causes), extent=extent)
            text = say("{earlier}, {later}", earlier=text, later=part) if text else part
        return text

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "summary": str(self.summary),
            "changes": [{"from": self._labels[i - 1], "to": self._labels[i]} for i, *_ in self._spans[1:]],
            "results": [result.to_dict() for result in self],
        }

    def plot(self) -> Figure:
        """A row for each result and a column for each build, with a line wherever the behaviour changes."""
        wheres = list(dict.fromkeys(w for r in self for w in (*(d.where for d in r.differences), *r.checked)))
        wheres = sorted(wheres[:_MOST_ROWS], key=lambda where: (Key(where).is_gradient, where)) or ["out"]
        title = f"{self[0].case.api}: {self.summary}" if self[0].case else self.summary
        figure = style.figure(title, max(7.5, 1.5 + 1.5 * len(self)), 1.3 + 0.65 * len(wheres))
        axes = figure.subplots()
        for column, record in enumerate(self):
            for row, where in enumerate(wheres):
                text, colour = _cell(record, where)
                axes.barh(row, 0.92, 0.86, column - 0.46, color=colour, alpha=0.16, linewidth=0)
                axes.text(column, row, text, color=colour, ha="center", va="center", size=9)
        for span in self._spans[1:]:
            axes.axvline(span[0] - 0.5, color=style.INK, linewidth=1.2, linestyle="--")
        axes.set_xticks(range(len(self)), self._labels, parse_math=False)
        axes.set_yticks(range(len(wheres)), wheres, parse_math=False)
        axes.set(xlim=(-0.5, len(self) - 0.5), ylim=(len(wheres) - 0.5, -0.5))
        axes.set_xlabel(f"against {finding.describe(self[0].reference)}", color=style.MUTED, parse_math=False)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        return figure

    def _what_was_checked(self, before: Record) -> Iterator[str]:
        yield say("Across builds, this call {story}.", story=self.summary)

    def _blocks(self) -> list[Block]:
        if (case := self[0].case) is None:
            return finding.statement(self[0])
        builds = list(zip(self._labels, self, strict=True))
        rows = [_row(*build) for build in builds]
        versions = [(name, finding.describe(r.subject), r.subject.commit[:12]) for name, r in builds]
        firsts = [builds[span[0]] for span in self._spans if self[span[0]].verdict != "match"]
        differing = {d.where: record for record in reversed(self) for d in record.differences}
        wheres = list(differing)[:_MOST_RESULTS]
        version_table = Table((say("build"), say("version"), say("commit")), versions, words=range(3))
        return [
            Headline(say("{api}: {story}", api=case.api, story=self.summary)),
            Table((say("build"), say("verdict"), say("cause"), ""), rows, words=range(4)),
            *(Text(say("On {build}: {text}", build=name, text=record.summary)) for name, record in firsts),
            *(table for where in wheres for table in self._values(differing[where], where)),
            Code(finding.line(case)),
            footer(self[0]),
            Fold(say("Builds"), [version_table]),
        ]

    def _values(self, differing: Record, where: str) -> list[Block]:
        """The elements that differ on one build, as every build computes them."""
        if where not in places(differing):
            return []
        at = (shown := view(differing, where)).worst(_MOST_ROWS)
        columns = {name: cells(x.runs[0], shown, at) for name, x in zip(self._labels, self, strict=True)}
        columns[differing.names[1]] = cells(differing.runs[1], shown, at)
        title = Text(say("The elements of {where} on each build:", where=where))
        return [title, *tables.elements(shown, _MOST_ROWS, columns)] if at.size else []


def footer(record: Record) -> Text:
    facts = {"reference": finding.describe(record.reference), "seed": record.seed}
    return Text(say("Each build against {reference}, seed {seed}.", **facts), quiet=True)


def _verb(record: Record, with_causes: bool) -> str:
    if record.verdict == "differs" and with_causes:
        return say("differs ({causes})", causes=", ".join(dict.fromkeys(x.kind for x in symptoms(record))))
    verbs = {"match": say("matches"), "differs": say("differs")}
    verbs |= {"crash": say("crashes"), "timeout": say("hangs")}
    return verbs.get(record.verdict) or say("ends as {verdict}", verdict=record.verdict)


def _row(label: str, record: Record) -> tuple[str, ...]:
    """A build's verdict and causes; and who is right, or how closely the sides agree."""
    causes = ", ".join(dict.fromkeys(f"{x.where} {x.kind}" for x in symptoms(record) if x.difference))
    first = next((d for d in record.differences if not d.follows), None)
    return label, say(record.verdict), causes, next(reversed(finding.headline(record, first).parts), "")


def _cell(record: Record, where: str) -> tuple[str, str]:
    if found := [d for d in record.differences if d.where == where]:
        comparison, count = record.compare(where), sum(d.count for d in found)
        extent = [f"{count:,} of {comparison.size:,}"] if comparison and count else []
        return "\n".join([found[0].cause, *extent]), style.DIFFERS
    if where in record.checked and not record.is_random:
        comparison = record.compare(where)
        return "bit-identical" if comparison and comparison.identical_share == 1 else "matches", style.AGREES
    if record.verdict in ("match", "differs"):
        return "not compared", style.MUTED
    return record.verdict, style.verdict_colour(record.verdict)
