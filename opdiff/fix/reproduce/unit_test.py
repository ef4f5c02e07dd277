"""A unit test for the repository of the side that is wrong. It fails until that side gives the right values."""

import re
from collections.abc import Iterator

import numpy as np

from opdiff import dtypes
from opdiff.checks.finding import view
from opdiff.checks.record import Record
from opdiff.comparison.measure import distance, pick
from opdiff.comparison.tables import View
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.fix.reproduce.arrays import carrier, has_infinity, written_out
from opdiff.fix.reproduce.calls import Forward
from opdiff.fix.reproduce.dialects import comment, lines, render
from opdiff.fix.reproduce.op_test import legacy_operator, op_test_body
from opdiff.fix.reproduce.program import Program, SecondOrderCode, SideCode, raises
from opdiff.judge.findings import SIDES, Difference
from opdiff.keys import Key
from opdiff.sides.spelling import literal

_WHOLE = 32  # larger results are checked at some of their elements only
_USUAL_RTOL = {8: 1e-9, 4: 1e-5, 2: 2e-2, 1: 0.25}  # by the bytes of a real number


def wrong_side(record: Record) -> int:
    """The side that crashed, hung or was judged wrong. If there is none, the subject."""
    for side, run in enumerate(record.runs):
        if run.failure and run.failure.kind in ("crash", "timeout"):
            return side
    return next((1 - SIDES.index(d.right) for d in record.differences if d.right in SIDES), 0)


def unit_test(record: Record, forward: Forward, side: int, op_test: bool = False) -> str:
    """The OpTest is left out unless it too can catch the fault."""
    operator = legacy_operator(record, side) if op_test else None
    if record.verdict not in ("differs", "match", "crash", "timeout"):
        raise OpdiffError(f"there are no right values to test for, because the verdict is {record.verdict}")
    if record.is_random and any(d.cause not in ("dtype", "shape") for d in record.differences):
        raise OpdiffError("the values are random, so a test can't expect any one set; use to_script()")
    if record.agreement == "equivalent":
        raise OpdiffError("the result is not unique, so a test can't expect any one set of values")
    program = Program(record, forward)
    code, words = SideCode(program, side), re.findall(r"[A-Za-z0-9]+", program.case.api.rpartition(".")[2])
    return render(
        "test",
        program=program,
        side=code,
        title="".join(word.capitalize() for word in words),
        methods=_methods(code),
        op_test=operator and op_test_body(code, operator),
    )


def _methods(side: SideCode) -> dict[str, list[str]]:
    """One for each result in which this side has to change. For a match or a crash, one for all results."""
    record, index, second = side.record, side.index, SecondOrderCode(side.program, side.index)
    if record.verdict != "differs":
        derivatives = {"second_derivatives": _all_results(second)} if second.inputs else {}
        return {"results": _all_results(side), **derivatives}
    faults = [d for d in record.differences if d.right in (SIDES[1 - index], "neither")]
    chosen = faults or [d for d in record.differences if d.right != SIDES[index]]
    other = record.names[1 - index]
    if not chosen:
        raise OpdiffError(f"{record.names[index]} is right, so the test belongs to {other}")
    caveat = [] if faults else [f"This aligns with {other}; it is not shown to be a fault."]
    methods = {}
    for where in dict.fromkeys(d.where for d in chosen):
        own = [d for d in chosen if d.where == where]
        notes = map(comment, [*(d.summary for d in own), *caveat])
        body = _second_derivative(second, own) if where.kind == "grad2" else _one_result(side, own)
        methods["_".join(re.findall(r"[A-Za-z0-9]+", where))] = [*notes, *body]
    return methods


def _all_results(side: SideCode) -> list[str]:
    other, note, body = side.other, comment(side.record.summary), side.body(side.differentiable)
    if other.failure and other.failure.kind == "raises":
        return [note, *_must_raise(body)]
    for where in side.results(other.outputs, side.differentiable):
        right = other.array(where)
        if right is not None and (side.kind == "grad" or right.any()):  # a zero second derivative may be None
            body += _assertions(side, where)
    return [note, *body]


def _one_result(side: SideCode, differences: list[Difference]) -> list[str]:
    where, other = differences[0].where, side.other
    wanted = [where.input] if where.is_gradient else []
    if wanted and not any(raises(run.get(where)) for run in side.record.runs):
        wanted = side.differentiable  # as in the check: a kernel may take another path for fewer
    body = side.body(wanted)
    if other.failure or raises(other.get(where)):
        return _must_raise(body)
    if side.run.failure:
        return body + [line for output in other.outputs for line in _assertions(side, output)]
    if other.array(where) is None:
        count = f"self.assertEqual(len(out) if isinstance(out, (list, tuple)) else 1, {len(other.outputs)})"
        return [*body, f"self.assertIsNone({side.tensor(where)})" if wanted else count]
    body += [f"self.assertIsNotNone({side.tensor(where)})"] if wanted else []
    return body + [line for d in differences for line in _assertions(side, where, d)]


def _second_derivative(side: SecondOrderCode, differences: list[Difference]) -> list[str]:
    where, result = differences[0].where, side.tensor(differences[0].where)
    body = side.body(side.differentiable if where.input in side.differentiable else side.inputs)
    if raises(side.other.get(where)):
        return _must_raise(body)
    if (right := side.other.array(where)) is None or not (right.any() or differences[0].right == "neither"):
        return [*body, f"self.assertTrue({result} is None or not to_numpy({side.readable(where)}).any())"]
    checks = [line for d in differences for line in _assertions(side, where, d)]
    return [*body, f"self.assertIsNotNone({result})", *checks]


def _must_raise(body: list[str]) -> list[str]:
    return ["with self.assertRaises(Exception):", f"    {lines(body, 4)}"]


def _assertions(side: SideCode, where: Key, difference: Difference | None = None) -> Iterator[str]:
    values = view(side.record, where, difference)
    actual, right = values.results[side.index], values.results[1 - side.index]
    assert right is not None
    if difference and difference.cause == "dtype":
        yield f"self.assertEqual({side.tensor(where)}.dtype, {side.framework}.{dtypes.name_of(right.dtype)})"
    yield f"actual = to_numpy({side.readable(where)})"
    if actual is None or actual.shape != right.shape:
        yield f"self.assertEqual(actual.shape, {literal(right.shape)})"
    at, expected = _expected(side, values, right, difference)
    if at.size != right.size:
        yield f"actual = actual.flat[{at.tolist()}]"
    yield from written_out("expected", expected.reshape(right.shape) if at.size == right.size else expected)
    present = pick(actual, at) if actual is not None and values.pair else None
    faulty = pick(values.mask, at) if values.mask is not None else np.zeros(at.size, bool)
    is_limit = difference and difference.right == "neither" and has_infinity(side.record.inputs.values())
    if is_limit and present is not None and np.isnan(pick(right, at)).all() and not np.isnan(present).any():
        yield "actual = np.where(np.isnan(actual), expected, actual)  # at an infinite input, NaN is right too"
    if difference and difference.cause == "signed-zero" and right.dtype.kind != "c":
        yield "np.testing.assert_array_equal(np.signbit(actual)[expected == 0], np.signbit(expected)[expected == 0])"
    if dtypes.is_inexact(right.dtype):
        yield f"np.testing.assert_allclose(actual, expected, {_tolerance(expected, present, faulty)})"
    else:
        yield "np.testing.assert_array_equal(actual, expected)"


def _expected(side: SideCode, values: View, right: Array, own: Difference | None) -> tuple[Array, Array]:
    """Flat positions, and their right values. Elements that differ in another way are left out."""
    if own and own.right == "neither":
        truth = np.ma.masked_all(values.shape) if values.truth is None else values.truth
        at = values.suspects[~pick(np.ma.getmaskarray(truth), values.suspects)][:_WHOLE]
        if not at.size:
            raise OpdiffError(f"neither side is right about {values.where}, and its true values are unknown")
        return at, dtypes.cast(pick(np.ma.getdata(truth), at), right.dtype)
    is_alone = sum(d.where == values.where and d.mask is not None for d in side.record.differences) <= 1
    at = np.arange(right.size) if right.size <= _WHOLE and is_alone else values.worst(8)
    return at, pick(right, at)


@np.errstate(all="ignore")
def _tolerance(expected: Array, present: Array | None, faulty: Array) -> str:
    """As loose as is usual for the dtype, but tight enough to fail on the present fault."""
    rtol = _USUAL_RTOL[expected.itemsize // (2 if expected.dtype.kind == "c" else 1)]
    size = np.nan_to_num(np.abs(dtypes.widen(carrier(expected))), nan=0, posinf=0)
    atol = rtol * float(size.max(initial=0)) / 10
    if present is not None:
        gap = distance(present, expected)
        rounding = gap[~faulty & np.isfinite(gap)]
        atol = max(atol, 4 * float(rounding.max(initial=0)))
        margin = float((gap / np.maximum(atol + rtol * size, 5e-324))[faulty].max(initial=0))
        if faulty.any() and margin < 4:
            rtol, atol = rtol * margin / 4, atol * margin / 4
    return f"rtol={rtol:.0e}, atol={atol:.0e}" if atol else f"rtol={rtol:.0e}"
