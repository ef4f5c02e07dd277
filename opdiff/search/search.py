"""Search an operator for differences, follow one across builds, and map an operator's accuracy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.record import FORMAT
from opdiff.checks.settings import TIMEOUT, Settings
from opdiff.errors import OpdiffError
from opdiff.results.result import Results
from opdiff.search.accuracy import measure as measuring
from opdiff.search.accuracy.view import accuracy_blocks, plot_accuracy
from opdiff.search.history import builds as following
from opdiff.search.history.view import history_blocks, plot_history
from opdiff.search.probe import search as probing
from opdiff.search.probe.view import probe_blocks
from opdiff.text.blocks import Block
from opdiff.text.progress import progress_bar, until_interrupted, without_traceback
from opdiff.text.viewable import Viewable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Probe(Results):
    """A shrunk Result for each distinct finding, the most worth reading first."""

    def __init__(self, search: probing.Search) -> None:
        super().__init__([example.record for example in search.examples])
        self._search = search

    @property
    def complete(self) -> bool:
        """False if the budget ran out first, or the probe was interrupted."""
        return self._search.complete

    @property
    def interrupted(self) -> bool:
        return self._search.interrupted

    @property
    def verdicts(self) -> set[str]:
        """Those of the findings, and `match` if any call was compared at all."""
        return self._search.verdicts

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "start": self._search.start and self._search.start.to_dict(),
            "complete": self.complete,
            "tried": {group: asdict(tried) for group, tried in self._search.tried.items()},
            "findings": [
                {
                    "kind": x.symptom.kind,
                    "where": x.symptom.where,
                    "right": x.symptom.right,
                    "needs": x.needs,
                    "undocumented_dtype": x.undocumented and x.undocumented[1],
                }
                for x in self._search.examples
            ],
            "results": [result.to_dict() for result in self],
        }

    def _blocks(self) -> list[Block]:
        return probe_blocks(self._search)


class History(Results):
    """A Result for each build, in the order given."""

    @property
    def summary(self) -> str:
        """Where the behaviour changed: `differs on 3.0.0, matches from 3.1.0`."""
        return following.story(self)

    def plot(self) -> Figure:
        return plot_history(self)

    def to_dict(self) -> dict[str, Any]:
        names = following.labels(self)
        return {
            "format": FORMAT,
            "summary": str(self.summary),
            "changes": [{"from": names[i - 1], "to": names[i]} for i, *_ in following.spans(self)[1:]],
            "results": [result.to_dict() for result in self],
        }

    def _blocks(self) -> list[Block]:
        return history_blocks(self)


class AccuracyMap(Viewable):
    """Each side's error against the true value, forward and backward."""

    def __init__(self, accuracy: measuring.Accuracy) -> None:
        self._accuracy = accuracy

    def plot(self) -> Figure:
        return plot_accuracy(self._accuracy)

    def to_frame(self) -> pd.DataFrame:
        """The error in ULP at each value: NaN where there is no true value, inf for a wrong NaN or inf."""
        import pandas as pd

        accuracy = self._accuracy
        columns = {(curve.where, accuracy.names[curve.side]): curve.errors for curve in accuracy.curves}
        return pd.DataFrame(columns, pd.Index(dtypes.widen(accuracy.x), name=accuracy.varied))

    def _blocks(self) -> list[Block]:
        return accuracy_blocks(self._accuracy)


def probe(
    api_or_line: str | Case,
    subject: str = "paddle",
    reference: str = "torch",
    seed: int = 0,
    *,
    order: int = 1,
    budget: float = probing.BUDGET,
    timeout: float = probing.TIMEOUT,
    progress: bool = True,
) -> Probe:
    """Search an operator for differences: special values, dtypes, shapes and optional arguments.

    It starts from the table's example, or from your line. `budget` is seconds for the whole probe,
    and `timeout` for each run. Errors that both sides share are reported too. `order=2` adds second derivatives.
    An interrupt ends the probe, which then returns what it has found.
    """
    settings = Settings.of(subject, reference, seed, timeout=timeout, order=order)
    settings.require_live()
    search = probing.Search(api_or_line, settings, budget)
    with (
        until_interrupted() as ending,
        progress_bar(progress, bar_format="{elapsed} {n} calls{postfix} · {desc}") as bar,
    ):

        def tell(doing: str, found: int) -> None:
            bar.set_description_str(doing, refresh=False)
            bar.set_postfix_str(f"{found} found", refresh=False)
            bar.update()

        search.run(tell)
    search.interrupted = ending.interrupted
    return Probe(search)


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
    if isinstance(sides, str) or not (sides := list(sides)):
        raise OpdiffError('give a list of builds, as in ["paddle@3.0.0", "paddle"]')
    standard = {"audit": audit, "rtol": rtol, "atol": atol, "bitwise": bitwise}
    builds = [Settings.of(side, reference, seed, timeout=timeout, order=order, **standard) for side in sides]
    return History(following.across(line_or_case, builds))


@without_traceback()
def accuracy_map(
    api_or_line: str | Case,
    dtype: str | None = None,
    subject: str = "paddle",
    reference: str = "torch",
    *,
    vary: str | None = None,
    samples: int = measuring.SAMPLES,
    progress: bool = True,
) -> AccuracyMap:
    """Measure an elementwise operator against its true value, across the whole range of a dtype.

    A 16-bit type is tried at every value, the others at about `samples`. The input `vary`, by default
    the first, takes these values; each other tensor stays at its first element.
    """
    case, settings = probing.starting_case(api_or_line), Settings.of(subject, reference)
    with progress_bar(progress, desc="true values") as bar:

        def step(total: int) -> None:
            bar.total = total
            bar.update()

        return AccuracyMap(measuring.measure(case, dtype, vary, samples, settings, step))
