"""A unit test for the repository of the side that is wrong. It fails until that side gives the right values."""

from __future__ import annotations

import re

import numpy as np

from opdiff import dtypes
from opdiff.checks.record import Record
from opdiff.comparison.measure import distance
from opdiff.comparison.view import View, pick, view
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.fix.reproduce.arrays import carrier, written_out
from opdiff.fix.reproduce.calls import Forward
from opdiff.fix.reproduce.dialects import indented
from opdiff.fix.reproduce.op_test import op_test_body
from opdiff.fix.reproduce.program import Program, comment, provenance, raises
from opdiff.fix.reproduce.second_order import TwiceProgram
from opdiff.judge.findings import SIDES, Difference
from opdiff.keys import Key, Kind
from opdiff.sides.spelling import literal
from opdiff.sides.watching import Operator

_WHOLE = 32  # larger results are checked at some of their elements only
_USUAL_RTOL = {8: 1e-9, 4: 1e-5, 2: 2e-2, 1: 0.25}  # by the bytes of a real number
_IN_DYNAMIC_MODE = [
    "if not paddle.in_dynamic_mode():",
    "    paddle.disable_static()",
    "    self.addCleanup(paddle.enable_static)",
]


def wrong_side(record: Record) -> int:
    """The side that died or that the judge ruled against; without such a side, the subject."""
    for side, run in enumerate(record.runs):
        if run.failure and run.failure.kind in ("crash", "timeout"):
            return side
    return next((1 - SIDES.index(d.right) for d in record.differences if d.right in SIDES), 0)


def unit_test(record: Record, forward: Forward, side: int, operator: Operator | None = None) -> str:
    """With an `operator`, an OpTest follows the plain test, whose tolerance is sure to catch the fault."""
    assert record.case is not None
    if record.verdict not in ("differs", "match", "crash", "timeout"):
        raise OpdiffError(f"there are no right values to test for, because the verdict is {record.verdict}")
    if record.is_random and any(d.cause not in ("dtype", "shape") for d in record.differences):
        raise OpdiffError("the values are random, so a test can't expect any one set; use to_script()")
    if record.agreement == "equivalent":
        raise OpdiffError("the result is not unique, so a test can't expect any one set of values")
    program = Program(record, forward)
    bodies = _set_up(program, side) | _methods(program, side)
    methods = [line for name, body in bodies.items() for line in ["", f"def {name}(self):", *indented(body)]]
    words = re.findall(r"[A-Za-z0-9]+", record.case.api.rpartition(".")[2])
    title = "Test" + "".join(word.capitalize() for word in words)
    op_test = indented(op_test_body(program, side, operator)) if operator else []
    helpers = "OpTest" + ", convert_float_to_uint16" * any("_to_uint16" in line for line in op_test)
    lines = [
        *provenance(record),
        *program.standard_imports([side], "unittest"),
        *([f"from op_test import {helpers}"] if op_test else []),
        *program.imports(side),
        *["", *program.constants, "", "", *program.helpers, "", ""],
        f"class {title}(unittest.TestCase):",
        *indented(methods[1:]),
        *(["", "", f"class {title}Op(OpTest):", *op_test] if op_test else []),
        *["", "", 'if __name__ == "__main__":', "    unittest.main()"],
    ]
    return "\n".join(lines) + "\n"


def _set_up(program: Program, side: int) -> dict[str, list[str]]:
    """Most of Paddle's test files turn static mode on."""
    lines = _IN_DYNAMIC_MODE if program.builds[side].framework == "paddle" else []
    if program.needs_filled_memory:
        lines = [*lines, "fill_new_memory()", "self.addCleanup(fill_new_memory, False)"]
    return {"setUp": lines} if lines else {}


def _methods(program: Program, side: int) -> dict[str, list[str]]:
    """One for each result in which this side has to change. For a match or a crash, one for all results."""
    record = program.record
    if record.verdict != "differs":
        twice = TwiceProgram(program)
        second = {"test_second_derivatives": _all_results(twice, side, "grad2")} if twice.keys else {}
        return {"test_results": _all_results(program, side), **second}
    against = [d for d in record.differences if d.right in (SIDES[1 - side], "neither")]
    chosen = against or [d for d in record.differences if d.right != SIDES[side]]
    if not chosen:
        raise OpdiffError(f"{record.names[side]} is right, so the test belongs to {record.names[1 - side]}")
    methods = {}
    for where in dict.fromkeys(d.where for d in chosen):
        differences = [d for d in chosen if d.where == where]
        notes = [comment(d.summary) for d in differences]
        if not against:
            notes.append(
                comment(f"This aligns with {record.names[1 - side]}; it is not shown to be a fault.")
            )
        name = "test_" + "_".join(re.findall(r"[A-Za-z0-9]+", where))
        methods[name] = notes + (_second_derivative if where.kind == "grad2" else _one_result)(
            program, side, differences
        )
    return methods


def _all_results(program: Program, side: int, kind: Kind = "grad") -> list[str]:
    record, wanted = program.record, program.differentiable(side)
    other = record.runs[1 - side]
    if other.failure and other.failure.kind == "raises":
        return [comment(record.summary), *_must_raise(program.body(side, wanted))]
    lines = [comment(record.summary), *program.body(side, wanted)]
    for where in [*other.outputs, *program.changed, *(Key.of(kind, name) for name in wanted)]:
        if (right := other.array(where)) is not None and (
            kind == "grad" or right.any()
        ):  # None is a zero too
            lines += _assertions(program, side, view(record, where), None)
    return lines


def _one_result(program: Program, side: int, differences: list[Difference]) -> list[str]:
    record, where = program.record, differences[0].where
    other = record.runs[1 - side]
    wanted = [where.input] if where.is_gradient else []
    if wanted and not any(raises(run.values.get(where)) for run in record.runs):
        wanted = program.differentiable(side)  # as in the check: a kernel may take another path for fewer
    body = program.body(side, wanted)
    if other.failure or raises(other.values.get(where)):
        return _must_raise(body)
    if record.runs[side].failure:
        return body + [
            line for w in other.outputs for line in _assertions(program, side, view(record, w), None)
        ]
    if other.array(where) is None:
        if wanted:
            return [*body, f"self.assertIsNone({program.tensor(where)})"]
        return [
            *body,
            f"self.assertEqual(len(out) if isinstance(out, (list, tuple)) else 1, {len(other.outputs)})",
        ]
    lines = [*body, f"self.assertIsNotNone({program.tensor(where)})"] if wanted else body
    for difference in differences:
        lines += _assertions(program, side, view(record, where, difference), difference)
    return lines


def _second_derivative(program: Program, side: int, differences: list[Difference]) -> list[str]:
    twice, where = TwiceProgram(program), differences[0].where
    other, result = program.record.runs[1 - side], twice.tensor(where)
    wanted = twice.differentiable(side)
    body = twice.body(side, wanted if where.input in wanted else [key.input for key in twice.keys])
    if raises(other.get(where)):
        return _must_raise(body)
    if (right := other.array(where)) is None or not (right.any() or differences[0].right == "neither"):
        return [
            *body,
            f"self.assertTrue({result} is None or not to_numpy({twice.readable(side, where)}).any())",
        ]
    checks = (_assertions(twice, side, view(program.record, where, d), d) for d in differences)
    return [*body, f"self.assertIsNotNone({result})", *(line for lines in checks for line in lines)]


def _must_raise(body: list[str]) -> list[str]:
    return ["with self.assertRaises(Exception):", *indented(body)]


def _assertions(program: Program, side: int, seen: View, difference: Difference | None) -> list[str]:
    actual, right = seen.results[side], seen.results[1 - side]
    assert right is not None
    lines = []
    if difference and difference.cause == "dtype":
        dtype = f"{program.builds[side].framework}.{dtypes.name_of(right.dtype)}"
        lines.append(f"self.assertEqual({program.tensor(seen.where)}.dtype, {dtype})")
    lines.append(f"actual = to_numpy({program.readable(side, seen.where)})")
    if actual is None or actual.shape != right.shape:
        lines.append(f"self.assertEqual(actual.shape, {literal(right.shape)})")
    at, expected = _expected(program.record, seen, right, difference)
    present = pick(actual, at) if actual is not None and seen.pair else None
    faulty = pick(seen.mask, at) if seen.mask is not None else np.zeros(at.size, bool)
    tolerance = _tolerance(expected, present, faulty, right.dtype)
    if at.size == right.size:
        lines += written_out("expected", expected.reshape(right.shape))
    else:
        lines += [f"actual = actual.flat[{at.tolist()}]", *written_out("expected", expected)]
    check = (
        f"assert_allclose(actual, expected, {tolerance})"
        if tolerance
        else "assert_array_equal(actual, expected)"
    )
    return [*lines, f"np.testing.{check}"]


def _expected(record: Record, seen: View, right: Array, difference: Difference | None) -> tuple[Array, Array]:
    """Flat positions, and their right values. Elements that differ in another way are left out."""
    if difference and difference.right == "neither":
        truth = np.ma.masked_all(seen.shape) if seen.truth is None else seen.truth
        at = seen.suspects[~pick(np.ma.getmaskarray(truth), seen.suspects)][:_WHOLE]
        if not at.size:
            raise OpdiffError(f"neither side is right about {seen.where}, and the true values are not known")
        return at, dtypes.cast(pick(np.ma.getdata(truth), at), right.dtype)
    is_alone = sum(d.where == seen.where and d.mask is not None for d in record.differences) <= 1
    at = np.arange(right.size) if right.size <= _WHOLE and is_alone else seen.worst(8)
    return at, pick(right, at)


@np.errstate(all="ignore")
def _tolerance(expected: Array, present: Array | None, faulty: Array, dtype: np.dtype) -> str | None:
    """As loose as is usual for the dtype, but tight enough to fail on the present fault."""
    if not dtypes.is_inexact(dtype):
        return None
    rtol = _USUAL_RTOL[dtype.itemsize // (2 if dtype.kind == "c" else 1)]
    size = np.nan_to_num(np.abs(dtypes.widen(carrier(expected))), nan=0, posinf=0)
    atol = rtol * float(size.max(initial=0)) / 10
    if present is not None:
        gap = distance(present, expected)
        rounding = gap[~faulty & np.isfinite(gap)]
        atol = max(atol, 4 * float(rounding.max(initial=0)))
        if (
            faulty.any()
            and (margin := float((gap / np.maximum(atol + rtol * size, 5e-324))[faulty].max())) < 4
        ):
            rtol, atol = rtol * margin / 4, atol * margin / 4
    return f"rtol={rtol:.0e}, atol={atol:.0e}" if atol else f"rtol={rtol:.0e}"
