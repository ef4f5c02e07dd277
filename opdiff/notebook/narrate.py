"""What a notebook shows between its checks: tested sentences, a table of results, and curves."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from IPython.display import display

from opdiff.checks.finding import headline
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Difference
from opdiff.notebook.publish import SECTIONS, conclude
from opdiff.notebook.stale import guard_later_cells
from opdiff.results.result import Result
from opdiff.text.blocks import Block, Table, clipped
from opdiff.text.html import inline, rendered
from opdiff.text.phrases import say
from opdiff.text.viewable import Viewable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class _Claim:
    holds: bool
    text: str
    otherwise: str

    def __repr__(self) -> str:
        return self.text if self.holds else f'Not true in this run: "{self.text}" {self.otherwise}'.rstrip()

    def _repr_html_(self) -> str:
        return rendered("notebook/claim.html", claim=self, inline=inline)


def claim(
    holds: Any,
    text: str,
    otherwise: str | Result | Iterable[Result] | Mapping[str, Result] = "",
    *,
    section: str | None = None,
    zh: str = "",
) -> None:
    """Show a sentence if it is true. If not, show it struck out, and then `otherwise`.

    `holds` is a truth value, or an array or list that must be true throughout and not empty.
    `otherwise` is a text, or the Results that the sentence is about. Texts are plain, apart from `code spans`.
    `section` is the part of the pull request that gets the sentence, and `zh` is the sentence in Chinese.
    """
    guard_later_cells()
    if section not in (None, *SECTIONS):
        raise OpdiffError(f"section must be one of {', '.join(SECTIONS)}, not {section!r}")
    truths = np.asarray(holds, object).ravel()
    if not all(isinstance(truth, bool | np.bool_ | None) for truth in truths):
        raise OpdiffError(f"claim takes true or false first, and then the sentence; not {holds!r:.60}")
    shown = _Claim(bool(truths.size and truths.all()), str(text), _described(otherwise))
    conclude(shown.text, shown.holds, section, str(zh))
    display(shown, metadata={"opdiff-claim": {"holds": shown.holds, "text": shown.text}})


def _described(about: Any) -> str:
    """Each summary with its call, side and place, so that it can't be taken for another's."""
    if isinstance(about, Result):
        parts = [f"`{d.where}`: {d.summary}" for d in about.differences[:3]] or [about.summary]
        return " ".join([f"`{about.case.api if about.case else 'A line'}` on {about.subject.name}:", *parts])
    if isinstance(about, Mapping):
        return " ".join(f"({label}) {_described(result)}" for label, result in about.items())
    is_several = isinstance(about, Iterable) and not isinstance(about, str)
    return " ".join(map(_described, about)) if is_several else str(about)


class Overview(Viewable):
    """Several results side by side."""

    def __init__(self, results: Mapping[str, Result], heading: str) -> None:
        self._results, self._heading = results, heading

    def map(self, x: str, y: str, where: str | None = None) -> Figure:
        """A panel for each result, which shows where the sides differ. The inputs `x` and `y` must form a grid.

        For a gradient, `upstream` counts as an input. The first result names the sides.
        """
        from opdiff.checks.plots import regions  # matplotlib is slow to import

        return regions(self._results, x, y, where)

    def _blocks(self) -> list[Block]:
        header = self._heading, say("verdict"), say("result"), say("cause"), say("extent"), ""
        rows = [
            ("", "", *row) if n else (label, say(result.verdict), *row)
            for label, result in self._results.items()
            for n, row in enumerate(_rows(result))
        ]
        used = [column for column in range(len(header)) if any(row[column] for row in rows)]
        head, *body = ([row[column] for column in used] for row in (header, *rows))
        return [Table(head, body, words=range(len(used)))]


def _rows(result: Result) -> Iterator[tuple[str, str, str, str]]:
    """The result, the cause, the extent and who is right, for each difference; or else how it ended."""
    for difference in result.differences:
        who = headline(result, difference).parts[-1]
        yield difference.where, difference.cause, _extent(result, difference), who
    if not result.differences:
        reason = clipped(result.summary, 100)
        yield "", "", "", next(iter(headline(result).parts), reason)


def _extent(result: Result, difference: Difference) -> str:
    if difference.cause == "missing-gradient":
        return say("refused") if difference.refused else say("silent")
    array = result.runs[0].array(difference.where)
    return f"{difference.count:,} / {array.size:,}" if array is not None and difference.count else ""


def overview(results: Mapping[Any, Result], heading: str = "") -> Overview:
    """A table of results by label, with a row for each difference. `heading` says what the labels are."""
    values = results.values() if isinstance(results, Mapping) else ()
    if not (values and all(isinstance(result, Result) for result in values)):
        raise OpdiffError('overview takes results by label, as in {"float32": opdiff.check(line)}')
    return Overview({str(label): result for label, result in results.items()}, heading)


def curves(title: str, columns: Mapping[str, Any], y: str = "", sides: Sequence[str] = ()) -> Figure:
    """Plot each column against the first. `columns` is a dict or a DataFrame, and `y` labels the axis.

    The columns named by `sides`, usually `result.names`, get the colours of the subject and the reference.
    """
    from opdiff.comparison.plots.values import curves

    try:
        arrays = {str(name): np.asarray(values, np.float64) for name, values in columns.items()}
    except (AttributeError, TypeError, ValueError):
        arrays = {}
    shapes = {array.shape for array in arrays.values()}
    if len(arrays) < 2 or [len(shape) for shape in shapes] != [1]:
        raise OpdiffError(
            'curves takes columns of numbers of equal length, as in {"n": [1, 2], "error": [0, 3]}'
        )
    return curves(title, arrays, y, sides)
