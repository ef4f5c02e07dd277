"""What every generated file is made of: the arrays, and each side's forward and backward."""

import re
from collections.abc import Iterable, Sequence

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.checks.record import Record
from opdiff.dtypes import Array
from opdiff.fix.reproduce import arrays
from opdiff.fix.reproduce.calls import COPY, Forward, variables
from opdiff.fix.reproduce.dialects import macros, setup
from opdiff.keys import Key, Kind
from opdiff.ops.binding import bind
from opdiff.sides.calls import FILL_BYTES, Absent, Upstream, can_lay_out
from opdiff.sides.spelling import literal

_UNKNOWN_SIZE = 64


class Program:
    """One file. `constants` has the statements for each array that the code written so far uses."""

    perturb_byte = FILL_BYTES[0] ^ 0xFF  # glibc fills new memory with its complement

    def __init__(self, record: Record, forward: Forward, may_pack: bool = True) -> None:
        assert record.case is not None
        self.record, self.case, self.forward, self.may_pack = record, record.case, forward, may_pack
        self.binding, self.names = bind(record.case), variables(record.inputs)
        self.specs = dict(zip(record.inputs, record.case.tensors, strict=True))
        self.constants: dict[str, list[str]] = {}
        self._upstreams: dict[object, str] = {}
        for name, array in record.inputs.items():
            self.define(self.names[name].upper(), array, arrays.drawn(self.binding, name, record.seed))

    def keys(self, kind: Kind) -> list[Key]:
        """The results of this kind that either side has."""
        return list(dict.fromkeys(key for run in self.record.runs for key in run.values if key.kind == kind))

    @property
    def needs_filled_memory(self) -> bool:
        """Whether a difference comes from memory that is never written, or shows the bytes that filled it."""
        differences = self.record.differences
        results = (
            x for d in differences for run in self.record.runs if (x := run.array(d.where)) is not None
        )
        is_shown = any(bytes([FILL_BYTES[0]] * max(4, x.itemsize)) in x.tobytes() for x in results)
        return is_shown or any(d.cause == "unset-memory" for d in differences)

    @property
    def modules(self) -> list[str]:
        is_packed = any("b85decode" in lines[0] for lines in self.constants.values())
        return ["base64", "zlib"] * is_packed + ["ctypes"] * self.needs_filled_memory

    def define(self, name: str, array: Array, guesses: Iterable[arrays.Guess] = ()) -> str:
        if name not in self.constants:
            self.constants[name] = arrays.define(name, array, guesses, self.may_pack)
        return name

    def define_upstream(self, where: str, shape: tuple[int, ...], dtype: str, side: int | None = None) -> str:
        """The sides share an upstream gradient, unless `side` had its own because the outputs are not unique."""
        own = None if side is None else (self.record.runs[side].upstream or {}).get(where)
        key, count = (where, shape, dtype, None if own is None else side), len(self._upstreams)
        name = self._upstreams.setdefault(key, f"UPSTREAM_{count}" if count else "UPSTREAM")
        if own is not None:
            return self.define(name, dtypes.cast(own, dtype))
        array = self.record.upstream.get(where)
        if array is None or (array.shape, dtypes.name_of(array.dtype)) != (shape, dtype):
            array = Upstream(self.record.seed, self.case.upstream).at(where, shape, dtype).unpack()
        return self.define(name, array, arrays.seeded_upstream(where, array, self.record.seed))


class SideCode:
    """The statements and expressions of one side."""

    kind: Kind = "grad"

    def __init__(self, program: Program, index: int) -> None:
        self.program, self.record, self.index = program, program.record, index
        self.run, self.other = self.record.runs[index], self.record.runs[1 - index]
        self.build = (self.record.subject, self.record.reference)[index]
        self.framework, self.forward = self.build.framework, program.forward[index]
        self.dialect = macros(self.framework)

    @property
    def imports(self) -> list[str]:
        uses_f = self.framework == "torch" and re.search(r"\bF\.", "\n".join(self.forward))
        return [f"import {self.framework}", *(["import torch.nn.functional as F"] if uses_f else [])]

    @property
    def differentiable(self) -> list[str]:
        """The inputs whose gradients this side gave, or can be asked for without an error."""
        inputs, specs = self.record.inputs, self.program.specs
        if self.run.failure:
            return [name for name, x in inputs.items() if has_gradient(x) and not specs[name].stop_gradient]
        states = {name: self.run.get(Key.of("grad", name)) for name in inputs}
        return [name for name, state in states.items() if state is not None and not raises(state)]

    def results(self, outputs: Iterable[Key], wanted: Sequence[str]) -> list[Key]:
        return [*outputs, *self.program.keys("after"), *(Key.of(self.kind, name) for name in wanted)]

    def body(self, wanted: Sequence[str]) -> list[str]:
        """Make the tensors, compute `out`, and run backward for the `wanted` inputs."""
        leaves = [line for name in self.record.inputs for line in self._leaf(name, name in wanted)]
        return [*setup(self.build), *leaves, *self._forward(), *(self._backward(wanted) if wanted else [])]

    def tensor(self, where: Key) -> str:
        """The expression for a result."""
        if where.is_output:
            return "out" + "".join(f"[{literal(subscript)}]" for subscript in where.subscripts)
        name = self.program.names[where.input]
        return f"{name}.grad" if where.is_gradient else name + COPY * bool(self.program.case.callables)

    def readable(self, where: Key) -> str:
        """The same, in a form that converts to numpy."""
        array, code, is_torch = self.run.array(where), self.tensor(where), self.framework == "torch"
        if array is None:
            return code
        if is_torch and where.is_gradient and self.program.binding.named.get("sparse") is True:
            code += ".to_dense()"
        if dtypes.name_of(array.dtype) in dtypes.CARRIERS:
            return self.dialect.cast(code, f"{self.framework}.float32")
        return f"torch.as_tensor({code}).resolve_conj()" if is_torch and array.dtype.kind == "c" else code

    def _to_tensor(self, constant: str, dtype: str) -> str:
        code = self.dialect.tensor(constant)
        return self.dialect.cast(code, f"{self.framework}.{dtype}") if dtype in dtypes.CARRIERS else code

    def _strided(self, constant: str, array: Array, spec: TensorSpec) -> str:
        """A view of a flat array, which holds the constant at the strides of `spec`."""
        storage, strides = f"{constant}_STORAGE", list(spec.strides or ())
        steps = [n * arrays.carrier(array).itemsize for n in strides]
        self.program.constants[storage] = [
            f"{storage} = np.zeros({spec.storage_size}, {constant}.dtype)",
            f"np.lib.stride_tricks.as_strided({storage}, {constant}.shape, {steps})[...] = {constant}",
        ]
        return f"{self._to_tensor(storage, spec.dtype)}.as_strided({list(spec.shape)}, {strides}).detach()"

    def _leaf(self, name: str, is_wanted: bool) -> list[str]:
        variable, spec = self.program.names[name], self.program.specs[name]
        if spec.strides and spec.size:
            code = self._strided(variable.upper(), self.record.inputs[name], spec)
        elif is_wanted and spec.dtype not in dtypes.CARRIERS:
            return [f"{variable} = {self.dialect.leaf(variable.upper())}"]
        else:
            code = self._to_tensor(variable.upper(), spec.dtype)
        return [f"{variable} = {code}", *([self.dialect.track(variable)] if is_wanted else [])]

    def _forward(self) -> list[str]:
        mode, _, option = self.build.mode.partition(":")
        if mode == "autocast":
            device = self.build.device.replace("gpu", "cuda").partition(":")[0]
            return [macros("steps").autocast(self, device, option)]
        return self.forward if mode == "eager" else [macros("steps").compiled(self, option)]

    def _upstream(self, where: str, output: Array) -> str:
        spec = TensorSpec.of(output, self.program.case.upstream_strides)
        constant = self.program.define_upstream(where, output.shape, spec.dtype, self.index)
        if spec.strides and can_lay_out(self.record.upstream.get(where, output), spec.strides):
            return self._strided(constant, output, spec)
        return self._to_tensor(constant, spec.dtype)

    def _backward(self, wanted: Sequence[str]) -> list[str]:
        if self.run.failure:
            return self._backward_without_outputs()
        steps, gradients = macros("steps"), [Key.of("grad", name) for name in wanted]
        fed = [(self.tensor(k), self._upstream(k, y)) for k, y in self.run.outputs.items() if has_gradient(y)]
        if self.framework == "paddle" and self.program.case.upstream_strides:
            return [steps.hooks(fed), steps.backward(self, fed)]
        if len(fed) == 1:
            ((y, g),) = fed
            if not all(is_none(self.run.get(where)) for where in gradients):
                return [f"{y}.backward({g})"]
            if any(self.other.array(where) is not None for where in gradients):
                return [f"if {self.dialect.is_tracked(y)}:", f"    {y}.backward({g})"]
        return [steps.backward(self, fed)] if fed else []

    def _backward_without_outputs(self) -> list[str]:
        """The side gave no outputs, so their shapes and dtypes are only known when the code runs."""

        def pair(y: str, where: str, size: int, dtype: str) -> tuple[str, str]:
            values = f"np.resize({self.program.define_upstream(where, (size,), dtype)}, tuple({y}.shape))"
            return y, self.dialect.cast(self.dialect.tensor(values), f"{y}.dtype")

        if not self.other.outputs:
            every = "out if isinstance(out, (list, tuple)) else [out]"
            return [macros("steps").backward(self, [pair("y", "out", _UNKNOWN_SIZE, "float64")], every)]
        known = {where: y for where, y in self.other.outputs.items() if has_gradient(y)}
        fed = [pair(self.tensor(k), k, max(y.size, 1), dtypes.name_of(y.dtype)) for k, y in known.items()]
        return [macros("steps").backward(self, fed)] if fed else []


class SecondOrderCode(SideCode):
    """Its bodies differentiate twice. The upstream gradients count as inputs."""

    kind = "grad2"

    def __init__(self, program: Program, index: int) -> None:
        super().__init__(program, index)
        self.inputs = [where.input for where in program.keys("grad2")]
        self.fed = [where for where in map(Key, self.record.upstream) if where.upstream_name in self.inputs]
        upstream = (where.upstream_name for where in self.fed)
        self.names = program.names | {name: re.sub(r"\W+", "_", name).strip("_") for name in upstream}

    @property
    def differentiable(self) -> list[str]:
        """All, unless only some end in an error."""
        return [x for x in self.inputs if not raises(self.run.get(Key.of("grad2", x)))] or self.inputs

    def tensor(self, where: Key) -> str:
        return f"grad2_{self.names[where.input]}" if where.kind == "grad2" else super().tensor(where)

    def _backward(self, wanted: Sequence[str]) -> list[str]:
        lines, inputs = [], [name for name in wanted if name in self.record.inputs]
        for where in self.fed:
            y = self.run.outputs.get(where, self.record.upstream[where])
            variable = self.names[where.upstream_name]
            constant = self.program.define_upstream(where, y.shape, dtype := dtypes.name_of(y.dtype))
            lines.append(f"{variable} = {self._to_tensor(constant, dtype)}")
            lines += [self.dialect.track(variable)] if where.upstream_name in wanted else []
        has_none = any(is_none(self.run.get(Key.of("grad2", name))) for name in wanted)
        twice = macros("steps").second_derivatives(
            self,
            outputs=[self.tensor(where) for where in self.fed],
            inputs=[self.names[name] for name in inputs],
            upstream=[self.names[where.upstream_name] for where in self.fed],
            wanted=[self.names[name] for name in wanted],
            directions=[self._direction(name) for name in inputs],
            is_guarded=has_none or not len(self.fed) == len(inputs) == 1,
        )
        return [*lines, twice]

    def _direction(self, name: str) -> str:
        v = self.record.directions[name]
        guesses = arrays.seeded_upstream(Key.of("grad", name), v, self.record.seed)
        constant = self.program.define(f"V_{self.names[name].upper()}", v, guesses)
        return self._to_tensor(constant, dtypes.name_of(v.dtype))


def raises(state: object) -> bool:
    """Whether asking for this gradient ended in an error."""
    return isinstance(state, Absent) and state.kind != "none"


def is_none(state: object) -> bool:
    return isinstance(state, Absent) and state.kind == "none"


def has_gradient(array: Array) -> bool:
    return dtypes.is_inexact(array.dtype) and array.itemsize > 1
