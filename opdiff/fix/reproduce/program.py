"""The parts that a script and a test have in common: the arrays, and one side's forward and backward."""

from __future__ import annotations

import re
from collections.abc import Sequence

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.checks.finding import describe
from opdiff.checks.record import Record
from opdiff.dtypes import Array
from opdiff.fix.reproduce import arrays
from opdiff.fix.reproduce.calls import COPY, Forward, variables
from opdiff.fix.reproduce.dialects import DIALECTS, environment, in_mode, indented, setup
from opdiff.keys import Key
from opdiff.ops.binding import bind
from opdiff.sides.calls import FILL_BYTES, Absent, Upstream, can_lay_out
from opdiff.sides.redaction import HIDDEN
from opdiff.sides.spelling import literal
from opdiff.text.blocks import clipped, printable

_TO_NUMPY = [
    "def to_numpy(value):",
    '    return value.detach().cpu().numpy() if hasattr(value, "detach") else np.asarray(value)',
]
_DIRTY = [
    "def fill_new_memory(on=True):",
    '    """Have glibc fill what it allocates, so that elements that are never written can\'t pass for zeros."""',
    f"    ctypes.CDLL(None).mallopt(-6, {FILL_BYTES[0] ^ 0xFF:#x} if on else 0)  # M_PERTURB",
]
_UNKNOWN_SIZE = 64


def comment(text: str) -> str:
    return f"# {clipped(printable(text), 400)}"


def provenance(record: Record) -> list[str]:
    """Comments that say where the finding was seen, and what it takes to see it again."""
    lines = [f"Seen with {describe(record.subject)} against {describe(record.reference)}."]
    if any(run.failure and run.failure.signal == "SIGABRT" for run in record.runs):
        lines.append("Heap damage may only show under LD_PRELOAD=libc_malloc_debug.so.0 MALLOC_CHECK_=3.")
    if record.subject.patch or record.reference.patch:
        lines.append("The patch is not in this file, which calls the built kernels.")
    return [comment(line) for line in lines]


class Program:
    """`constants` gathers the arrays that the bodies written so far refer to."""

    def __init__(self, record: Record, forward: Forward, may_pack: bool = True) -> None:
        assert record.case is not None
        self.record, self.forward, self.may_pack = record, forward, may_pack
        self.builds = record.subject, record.reference
        self.binding, self.names = bind(record.case), variables(record.inputs)
        self.specs = dict(zip(record.inputs, record.case.tensors, strict=True))
        self.recipe = Upstream(record.seed, record.case.upstream)
        self.constants: list[str] = []
        self._upstreams: dict[tuple[str, tuple[int, ...], str], str] = {}
        for name, array in record.inputs.items():
            self._define_input(name, array)

    @property
    def changed(self) -> list[Key]:
        """The inputs that a side has written to."""
        return list(
            dict.fromkeys(key for run in self.record.runs for key in run.values if key.kind == "after")
        )

    @property
    def needs_filled_memory(self) -> bool:
        """Whether a difference comes from memory that is never written, or at least shows what it was filled with."""
        return any(
            difference.cause == "unset-memory"
            or any(_is_dirty(run.array(difference.where)) for run in self.record.runs)
            for difference in self.record.differences
        )

    @property
    def helpers(self) -> list[str]:
        return [*_TO_NUMPY, "", "", *_DIRTY] if self.needs_filled_memory else _TO_NUMPY

    def differentiable(self, side: int) -> list[str]:
        """The inputs whose gradients this side gave, or can be asked for without an error."""
        run = self.record.runs[side]
        if run.failure:
            return [
                name
                for name, x in self.record.inputs.items()
                if _has_gradient(x) and not self.specs[name].stop_gradient
            ]
        states = {name: run.values.get(Key.of("grad", name)) for name in self.record.inputs}
        return [name for name, state in states.items() if state is not None and not raises(state)]

    def body(self, side: int, wanted: Sequence[str]) -> list[str]:
        """Make the tensors, compute `out`, and run backward for the `wanted` inputs."""
        build = self.builds[side]
        lines = setup(build)
        for name in self.record.inputs:
            lines += self._leaf(side, name, name in wanted)
        lines += in_mode(build, self.forward[side], self.names.values())
        return lines + self._backward(side, wanted) if wanted else lines

    def imports(self, side: int) -> list[str]:
        lines = [f"import {self.builds[side].framework}"]
        uses_f = self.builds[side].framework == "torch" and re.search(r"\bF\.", "\n".join(self.forward[side]))
        return [*lines, "import torch.nn.functional as F"] if uses_f else lines

    def standard_imports(self, sides: Sequence[int], *others: str) -> list[str]:
        """The top of the file. Environment variables must be set before a framework is imported."""
        env = environment([self.builds[side] for side in sides])
        packed = any("b85decode" in line for line in self.constants)
        needed = {"base64": packed, "zlib": packed, "os": env, "ctypes": self.needs_filled_memory}
        modules = sorted([*others, *filter(needed.get, needed)])
        lines = [
            *(f"import {module}" for module in modules),
            *([""] if modules else []),
            "import numpy as np",
        ]
        settings = [item for i in sides for item in (self.builds[i].flags | self.builds[i].env).items()]
        if hidden := ", ".join(dict.fromkeys(name for name, value in settings if value == HIDDEN)):
            lines += ["", comment(f"Set these yourself, since their values are not shared: {hidden}")]
        return [*lines, "", f"os.environ.update({literal(env)})"] if env else lines

    def tensor(self, where: Key) -> str:
        """The expression for a result."""
        if where.kind == "after" and self.record.case and self.record.case.callables:
            return self.names[where.input] + COPY
        if where.input:
            return self.names[where.input] + (".grad" if where.is_gradient else "")
        return "out" + "".join(f"[{literal(subscript)}]" for subscript in where.subscripts)

    def readable(self, side: int, where: Key) -> str:
        """The same, in a form that converts to numpy."""
        array, framework = self.record.runs[side].array(where), self.builds[side].framework
        code = self.tensor(where)
        if array is None:
            return code
        if framework == "torch" and where.is_gradient and self.binding.named.get("sparse") is True:
            code += ".to_dense()"
        if dtypes.name_of(array.dtype) in dtypes.CARRIERS:
            return DIALECTS[framework].cast.format(code, f"{framework}.float32")
        return (
            f"torch.as_tensor({code}).resolve_conj()"
            if framework == "torch" and array.dtype.kind == "c"
            else code
        )

    def _define_input(self, name: str, array: Array) -> None:
        constant, spec = self.names[name].upper(), self.specs[name]
        self.constants += arrays.define(
            constant, array, lambda: arrays.drawn(self.binding, name, self.record.seed), self.may_pack
        )
        if spec.strides and spec.size:
            self._define_storage(constant, array, spec)

    def _define_storage(self, constant: str, array: Array, spec: TensorSpec) -> None:
        steps = [n * arrays.carrier(array).itemsize for n in spec.strides or ()]
        lines = [
            f"{constant}_STORAGE = np.zeros({spec.storage_size}, {constant}.dtype)",
            f"np.lib.stride_tricks.as_strided({constant}_STORAGE, {constant}.shape, {steps})[...] = {constant}",
        ]
        self.constants += [line for line in lines if line not in self.constants]

    def _strided(self, side: int, constant: str, spec: TensorSpec) -> str:
        code = self._to_tensor(side, f"{constant}_STORAGE", spec.dtype)
        return f"{code}.as_strided({list(spec.shape)}, {list(spec.strides or ())}).detach()"

    def _upstream_tensor(self, side: int, where: str, output: Array) -> str:
        constant, array = self._fed(side, where, output), self.record.upstream.get(where, output)
        spec = TensorSpec.of(output, self.record.case.upstream_strides if self.record.case else None)
        if not (spec.strides and can_lay_out(array, spec.strides)):
            return self._to_tensor(side, constant, spec.dtype)
        self._define_storage(constant, output, spec)
        return self._strided(side, constant, spec)

    def _to_tensor(self, side: int, source: str, dtype: str) -> str:
        framework = self.builds[side].framework
        code = DIALECTS[framework].tensor.format(source)
        return (
            DIALECTS[framework].cast.format(code, f"{framework}.{dtype}")
            if dtype in dtypes.CARRIERS
            else code
        )

    def _leaf(self, side: int, name: str, is_wanted: bool) -> list[str]:
        dialect, variable = DIALECTS[self.builds[side].framework], self.names[name]
        spec, constant = self.specs[name], variable.upper()
        if spec.strides and spec.size:
            code = self._strided(side, constant, spec)
        elif is_wanted and spec.dtype not in dtypes.CARRIERS:
            return [f"{variable} = {dialect.leaf.format(constant)}"]
        else:
            code = self._to_tensor(side, constant, spec.dtype)
        return [f"{variable} = {code}", *([dialect.track.format(variable)] if is_wanted else [])]

    def _upstream(self, where: str, shape: tuple[int, ...], dtype: str) -> str:
        key = where, shape, dtype
        if key not in self._upstreams:
            name = self._upstreams[key] = "UPSTREAM" + f"_{len(self._upstreams)}" * bool(self._upstreams)
            array = self.record.upstream.get(where)
            if array is None or (array.shape, dtypes.name_of(array.dtype)) != (shape, dtype):
                array = self.recipe.at(*key).unpack()
            self.constants += arrays.define(
                name, array, lambda: arrays.seeded_upstream(where, shape, self.record.seed), self.may_pack
            )
        return self._upstreams[key]

    def _fed(self, side: int, where: str, output: Array) -> str:
        """Where outputs are not unique, each side has an upstream gradient that follows its own."""
        dtype, own = dtypes.name_of(output.dtype), self.record.runs[side].upstream
        if own is None or where not in own:
            return self._upstream(where, output.shape, dtype)
        if (key := (f"{side} {where}", output.shape, dtype)) not in self._upstreams:
            name = self._upstreams[key] = f"UPSTREAM_{len(self._upstreams)}"
            self.constants += arrays.define(
                name, dtypes.cast(own[where], dtype), lambda: iter(()), self.may_pack
            )
        return self._upstreams[key]

    def _backward(self, side: int, wanted: Sequence[str]) -> list[str]:
        run = self.record.runs[side]
        if run.failure:
            return self._blind_backward(side)
        fed = [
            (self.tensor(where), self._upstream_tensor(side, where, y))
            for where, y in run.outputs.items()
            if _has_gradient(y)
        ]
        if self.builds[side].framework == "paddle" and self.record.case and self.record.case.upstream_strides:
            hooks = [f"if not {y}.stop_gradient: {y}.register_hook(lambda _: {g})" for y, g in fed]
            why = comment(
                "Paddle makes a contiguous copy of what backward is fed, but not of what a hook returns."
            )
            return [why, *hooks, *self._backward_of(side, f"[{', '.join(f'({y}, {g})' for y, g in fed)}]")]
        states = [run.values.get(Key.of("grad", name)) for name in wanted]
        if len(fed) == 1 and not all(isinstance(s, Absent) and s.kind == "none" for s in states):
            return ["{}.backward({})".format(*fed[0])]
        other = self.record.runs[1 - side]
        if len(fed) == 1 and any(other.array(Key.of("grad", name)) is not None for name in wanted):
            is_tracked = DIALECTS[self.builds[side].framework].is_tracked.format(fed[0][0])
            return [f"if {is_tracked}:", "    {}.backward({})".format(*fed[0])]
        return self._backward_of(side, f"[{', '.join(f'({y}, {g})' for y, g in fed)}]") if fed else []

    def _blind_backward(self, side: int) -> list[str]:
        """The side gave no outputs, so their shapes and dtypes are only known when the code runs."""
        dialect = DIALECTS[self.builds[side].framework]
        known = {where: y for where, y in self.record.runs[1 - side].outputs.items() if _has_gradient(y)}
        if self.record.runs[1 - side].outputs and not known:
            return []

        def pair(output: str, where: str, size: int, dtype: str) -> str:
            values = f"np.resize({self._upstream(where, (size,), dtype)}, tuple({output}.shape))"
            return f"({output}, {dialect.cast.format(dialect.tensor.format(values), f'{output}.dtype')})"

        if known:
            pairs = (
                pair(self.tensor(w), w, max(y.size, 1), dtypes.name_of(y.dtype)) for w, y in known.items()
            )
            return self._backward_of(side, f"[{', '.join(pairs)}]")
        outputs = "out if isinstance(out, (list, tuple)) else [out]"
        return self._backward_of(side, f"[{pair('y', 'out', _UNKNOWN_SIZE, 'float64')} for y in ({outputs})]")

    def _backward_of(self, side: int, pairs: str) -> list[str]:
        """Outputs that depend on no tracked input take no gradient."""
        framework = self.builds[side].framework
        is_tracked = DIALECTS[framework].is_tracked.format("y")
        return [
            f"fed = {pairs}",
            f'fed = [(y, g) for y, g in fed if hasattr(y, "grad") and {is_tracked}]',
            "if fed:",
            *indented([f"{framework}.autograd.backward([y for y, _ in fed], [g for _, g in fed])"]),
        ]


def raises(state: object) -> bool:
    """Whether asking for this gradient ended in an error."""
    return isinstance(state, Absent) and state.kind != "none"


def _is_dirty(array: Array | None) -> bool:
    return array is not None and bytes([FILL_BYTES[0]] * max(4, array.itemsize)) in array.tobytes()


def _has_gradient(array: Array) -> bool:
    return dtypes.is_inexact(array.dtype) and array.itemsize > 1
