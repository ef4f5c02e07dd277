"""A record, with everything that can be done with it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np

from opdiff import dtypes
from opdiff.arithmetic.arithmetic import Arithmetic
from opdiff.arithmetic.formulas import variables
from opdiff.cases.case import Case
from opdiff.checks.examine import examine, explained
from opdiff.checks.finding import choose, finding, view
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.comparison import tables
from opdiff.comparison.compare import Comparison
from opdiff.comparison.measure import same_bits, ulps
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.fix.reproduce import calls
from opdiff.fix.reproduce.script import script
from opdiff.fix.reproduce.unit_test import unit_test, wrong_side
from opdiff.fix.source.kernels import Quote
from opdiff.fix.source.source import Source
from opdiff.fix.write_up import FIXABLE, PullRequest, WriteUp
from opdiff.judge.findings import SIDES
from opdiff.ops.binding import bind
from opdiff.ops.drawing import draw_inputs
from opdiff.ops.facts import Formula, evaluate, needs
from opdiff.results import saving
from opdiff.shrink.editing import with_values
from opdiff.shrink.shrink import shrink
from opdiff.text.blocks import Block
from opdiff.text.html import as_html
from opdiff.text.markdown import Copyable, Markdown
from opdiff.text.phrases import say
from opdiff.text.progress import without_traceback
from opdiff.text.terminal import as_text
from opdiff.text.viewable import Viewable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

R = TypeVar("R", bound="Result")


class Result(Record):
    """What `check` found: the verdict, each difference with its cause, and both sides' arrays.

    `where` names one of its results: `out`, `out[1]`, `grad:x`. By default it is the first that differs.
    """

    @classmethod
    def _of(cls: type[R], record: Record, **more: Any) -> R:
        """The same data, with the methods of this class."""
        result = cls.__new__(cls)
        vars(result).update(vars(record), **more)
        return result

    def assert_match(self) -> None:
        """Raise `AssertionError` with the whole finding, unless the verdict is `match`."""
        __tracebackhide__ = True  # pytest then points at the test's own line
        if self.verdict != "match":
            raise AssertionError(repr(self))

    def __bool__(self) -> bool:
        advice = "A Result is always true, whatever its verdict: use assert_match() or compare its verdict."
        warnings.warn(advice, stacklevel=2)
        return True

    # Look at it

    def __repr__(self) -> str:
        return as_text(finding(self, detailed=False))

    def _repr_html_(self) -> str:
        return as_html(finding(self))

    def values(self, where: str | None = None) -> tuple[Array | None, Array | None]:
        """The subject's array and the reference's; None for a side that gave none."""
        was_asked_for = any(where in run.values for run in self.runs)
        return view(self, where if where and was_asked_for else choose(self, where)).results

    def compare(self, where: str | None = None) -> Comparison | None:
        """Measurements of one result; None unless both sides have it in the same shape."""
        return super().compare(choose(self, None) if where is None else where)

    def to_frame(self, where: str | None = None) -> pd.DataFrame:
        """A row for each element: its inputs, both sides' values, the errors, and whether it `differs`."""
        return tables.frame(view(self, choose(self, where)))

    def plot(
        self,
        where: str | None = None,
        kind: str | None = None,
        *,
        against: str | None = None,
        index: int | Sequence[int] = (),
    ) -> Figure:
        """The picture that fits, or this `kind`: `values`, `heatmap`, `ulp`, `gradients` or `summary`.

        `against` is the input on the x axis of `values`, or "index". `index` fixes the leading axes.
        """
        from opdiff.checks.plots import plot  # matplotlib is slow to import

        return plot(self, where, kind, against, index)

    def explore(self) -> Any:
        """Widgets that choose a result, a slice, the dtype, the seed and the sides. Static when headless."""
        from opdiff.results.explorer import LiveView, StaticView

        return StaticView(self) if os.environ.get("OPDIFF_HEADLESS") == "1" else LiveView(self, self._again)

    # Investigate further

    @without_traceback()
    def rerun(self, subject: str | None = None, reference: str | None = None) -> Result:
        """Check the same call with the same inputs again, on other sides if they are named."""
        return self._again(self.settings.on_sides(subject, reference))

    def _again(self, settings: Settings, change: Callable[[Any], Any] | None = None) -> Result:
        """`change` gets each argument. With another seed, the inputs are drawn again."""
        case = self.case if self.case and settings.seed != self.seed else case_with_its_inputs(self)
        case = case.map(change) if change and isinstance(case, Case) else case
        return Result._of(explained(examine(case, settings)))

    @without_traceback()
    def shrink(self, budget: float = 30.0) -> Result:
        """The smallest case with the same difference and cause that `budget` seconds can find."""
        return Result._of(explained(shrink(self if self.settings.is_resolved else self.rerun(), budget)))

    def hypotheses(self, formulas: Mapping[str, Formula], where: str | None = None) -> pd.DataFrame:
        """Which of these numpy formulas each side matches bit for bit.

        A formula names what it needs: the call's parameters, `out` for that side's own output, and `g` for the
        upstream gradient; at order 2 also `v`. Arrays keep their dtype, so numpy rounds as a kernel would.
        """
        import pandas as pd

        if not (isinstance(formulas, Mapping) and formulas and all(map(callable, formulas.values()))):
            raise OpdiffError('give the formulas by name, as in {"-g / x / x": lambda g, x: -g / x / x}')
        where = where or next((d.where for d in self.differences), next(iter(self.checked), "out"))
        matches, errors, second = {}, {}, {"v": self.directions} if self.directions else {}
        for side, run in zip(self.names, self.runs, strict=True):
            if (actual := run.array(where)) is not None:
                known = variables(self, self.inputs, out=run.outputs, g=self.upstream, **second)
                guesses = [_guess(name, formula, known, actual) for name, formula in formulas.items()]
                matches[side] = [bool(same_bits(guess, actual).all()) for guess in guesses]
                steps = [float(ulps(guess, actual).max(initial=0)) for guess in guesses]
                errors[f"ULP from {side}"] = np.array([int(n) if n < np.inf else n for n in steps], object)
        if not matches:
            there = ", ".join(self.checked) or f"none, since the verdict is {self.verdict}"
            raise OpdiffError(f"neither side has a result {where}; the results are {there}")
        return pd.DataFrame(matches | errors, list(formulas)).rename_axis(columns=where)

    @without_traceback()
    def arithmetic(self, where: str | None = None) -> Arithmetic:
        """Each side's formula for a result, exact to the bit, and how the two differ."""
        return Arithmetic(self, where)

    @cached_property
    def _last_bits(self) -> list[Block]:
        """What a finding adds if `bitwise` is the standard."""
        places = [d.where for d in self.differences if d.cause == "rounding"][:3]
        return [b for x in places if self.settings.standard.bitwise for b in self.arithmetic(x)._blocks()]

    def source(self, checkout: str | os.PathLike[str] | None = None) -> Source:
        """The kernels that run on each side, and their source. A `checkout` of Paddle adds what the wheel lacks."""
        return Source(self, checkout)

    # Share it

    def to_markdown(self, lang: str = "en", template: bool = False) -> Markdown:
        """The text for an issue, in `en` or `zh`. `template` wraps it in Paddle's PR template."""
        return self._write_up().report(lang, template)

    def to_pull_request(
        self,
        after: Result | str | None = None,
        checked: Sequence[Any] = (),
        *,
        lang: str = "en",
        template: bool = False,
        checkout: str | os.PathLike[str] | None = None,
    ) -> PullRequest:
        """A title and a body: the problem, its root in the source, the change, and the results before and after.

        `after` is a side with the fix, built or `patched`, or this call's Result on one. `checked` lists
        further Results, probes, histories, and `sweep.since(baseline)`. TODO marks what only you can add.
        """
        if not isinstance(after, Result | str | None):
            raise OpdiffError(f"after is a side or a Result, not a {type(after).__name__}")
        if self.verdict not in FIXABLE:
            raise OpdiffError(f"a pull request needs something to fix, and the verdict is {self.verdict}")
        after = self.rerun(subject=after) if isinstance(after, str) else after
        if after is not None and _call(after) != _call(self):
            raise OpdiffError(
                "`after` must be the same call on the same inputs; make it with rerun(subject=...)"
            )
        side = int(after is not None and self.subject == after.subject and self.reference != after.reference)
        sentences = []
        for check in checked if isinstance(checked, list | tuple) else [checked]:
            if not hasattr(check, "_what_was_checked"):
                kinds = "Results, probes, histories and sweep.since(...)"
                raise OpdiffError(f"`checked` takes {kinds}, not a {type(check).__name__}")
            sentences += check._what_was_checked(self)
        text = replace(self._write_up(side, checkout), after=after, checks=sentences)
        return text.pull_request(lang, template)

    def _what_was_checked(self, before: Record) -> list[str]:
        facts = {"call": self.case.brief() if self.case else "", "build": self.subject.name}
        return [say("{call} on {build}: {summary}", **facts, summary=self.summary)]

    def _write_up(self, side: int | None = None, checkout: str | os.PathLike[str] | None = None) -> WriteUp:
        side, reproducer, test = wrong_side(self) if side is None else side, None, None
        with suppress(OpdiffError):  # the finding is still useful without them
            reproducer = script(self, self._forward, may_pack=False)
            test = unit_test(self, self._forward, side) if self.verdict in FIXABLE else None
        is_new = self.settings.is_resolved and (checkout or side != wrong_side(self))
        quotes = self.source(checkout)._excerpts(side) if is_new else self._quotes
        return WriteUp(self, side, quotes, reproducer, test)

    @cached_property
    def _quotes(self) -> list[Quote]:
        """The source for the text. `load` sets it from the file. A hang is not waited for a second time."""
        with suppress(OpdiffError):
            return self.source()._excerpts(wrong_side(self)) if self.verdict in ("differs", "crash") else []
        return []

    def to_script(self) -> Copyable:
        """A reproducer that needs only numpy and the frameworks."""
        return Copyable(script(self, self._forward))

    def to_test(self, side: str | None = None, *, op_test: bool = False) -> Copyable:
        """A unittest that fails until the wrong side is fixed. `side` is "subject" or "reference".

        `op_test` adds a class in the form of Paddle's OpTest, for a call that is one kernel.
        """
        if side is not None and side not in (*SIDES, *self.names):
            raise OpdiffError(f'side must be "subject" or "reference", not {side!r}')
        index = wrong_side(self) if side is None else (*SIDES, *self.names).index(side) % 2
        return Copyable(unit_test(self, self._forward, index, op_test))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the finding, its arrays and its environment to one file, for `opdiff.load`."""
        forward = None
        with suppress(OpdiffError):
            forward = self._forward
        return saving.save(self, forward, self._quotes, path)

    @cached_property
    def _forward(self) -> calls.Forward:
        """Each side's statements. `load` sets them from the file, since it may have no side to trace them."""
        if self.case and not self.settings.is_resolved:
            raise OpdiffError("this result was saved without a reproducer; rerun() it first")
        return calls.forward(self)


def _call(record: Record) -> object:
    return record.case and record.case.brief(), record.seed, [x.tobytes() for x in record.inputs.values()]


class Results(Viewable, Sequence[Result]):
    """A list of Results that can be shown as a whole."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._results = [Result._of(record) for record in records]

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | list[Result]:
        return self._results[index]

    def __len__(self) -> int:
        return len(self._results)


def case_with_its_inputs(record: Record) -> Case | str:
    """The case; with its values written out, if the seed no longer gives them."""
    if record.case is None:
        return record.unreadable[0] if record.unreadable else ""
    if not record.inputs:
        return record.case
    drawn = draw_inputs(bind(record.case), record.seed)
    pairs = zip(record.inputs.values(), drawn.values(), strict=True)
    is_same = all(a.tobytes() == b.tobytes() for a, b in pairs)
    return record.case if is_same else with_values(record.case, record.inputs)


def _guess(name: str, formula: Formula, known: dict[str, Any], actual: Array) -> Array:
    if unknown := [parameter for parameter in needs(formula) if parameter not in known]:
        raise OpdiffError(f"the formula {name!r} asks for {unknown[0]}; it can have {', '.join(known)}")
    with np.errstate(all="ignore"):  # on copies, so that no formula can change the record
        guess = dtypes.cast(evaluate(formula, deepcopy(known)), actual.dtype)
    try:
        return np.broadcast_to(guess, actual.shape).copy()
    except ValueError:
        shapes = f"{list(guess.shape)}, but the result has {list(actual.shape)}"
        raise OpdiffError(f"the formula {name!r} gives the shape {shapes}") from None
