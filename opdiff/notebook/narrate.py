"""What an investigation needs between its checks: sentences that are tested, a table of results, curves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from IPython.display import display

from opdiff.errors import OpdiffError
from opdiff.notebook.narration import CheckedSentence, overview_blocks
from opdiff.results.result import Result
from opdiff.text.blocks import Block
from opdiff.text.viewable import Viewable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def claim(holds: Any, text: str, otherwise: str = "") -> None:
    """Show a sentence if it is true. If not, show it struck out, and then `otherwise`.

    `holds` is a truth value, or an array or list that must be true throughout and not empty.
    Both texts are plain, apart from `code spans`.
    """
    truths = np.asarray(holds, object).ravel()
    if not all(isinstance(truth, bool | np.bool_ | None) for truth in truths):
        raise OpdiffError(f"claim takes true or false first, and then the sentence; not {holds!r:.60}")
    shown = CheckedSentence(bool(truths.size and truths.all()), str(text), str(otherwise))
    display(shown, metadata={"opdiff-claim": {"holds": shown.holds, "text": shown.text}})


class Overview(Viewable):
    """Several results side by side."""

    def __init__(self, results: Mapping[str, Result], heading: str) -> None:
        self._results, self._heading = results, heading

    def map(self, x: str, y: str, where: str | None = None) -> Figure:
        """A panel for each result, of where its sides part. The inputs `x` and `y` must form a grid.

        For a gradient, `upstream` counts as an input. The first result names the sides.
        """
        from opdiff.checks.plots.regions import regions  # matplotlib is slow to import

        return regions(self._results, x, y, where)

    def _blocks(self) -> list[Block]:
        return overview_blocks(self._results, self._heading)


def overview(results: Mapping[Any, Result], heading: str = "") -> Overview:
    """A table of results by label, with a row for each difference. `heading` says what the labels are."""
    if not (
        isinstance(results, Mapping) and results and all(isinstance(r, Result) for r in results.values())
    ):
        raise OpdiffError('overview takes results by label, as in {"float32": opdiff.check(line)}')
    return Overview({str(label): result for label, result in results.items()}, heading)


def curves(title: str, columns: Mapping[str, Any], y: str = "", sides: Sequence[str] = ()) -> Figure:
    """Plot each column against the first. `columns` is a dict or a DataFrame, and `y` labels the axis.

    The columns named by `sides`, usually `result.names`, get the subject's and the reference's looks.
    """
    from opdiff.comparison.plots.curves import curves

    try:
        arrays = {str(name): np.asarray(values, np.float64) for name, values in columns.items()}
    except (AttributeError, TypeError, ValueError):
        arrays = {}
    if (
        len(arrays) < 2
        or len({a.shape for a in arrays.values()}) > 1
        or next(iter(arrays.values())).ndim != 1
    ):
        raise OpdiffError(
            'curves takes columns of numbers, all as long, as in {"n": [1, 2], "error": [0, 3]}'
        )
    return curves(title, arrays, y, sides)
