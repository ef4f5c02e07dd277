"""Run the classes of `to_test(op_test=True)` under Paddle's real `op_test.py`.

    python benchmarks/op_tests.py CHECKOUT

A class for a correct call has to pass. A class for a fault of Paddle 3.0.0 has to fail there, and to pass on
the installed Paddle if the call matches on that.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import opdiff
from opdiff.sides.named import resolve

OLD, F = "paddle@3.0.0", "nn.functional."
X, Y, IDS = 'Tensor([3,4],"float32")', 'Tensor([4,2],"float32")', 'Tensor([2],"int64",values=[2,0])'


def given(*values: object, dtype: str = "float32") -> str:
    return f'Tensor([{len(values)}],"{dtype}",values=[{",".join(map(str, values))}])'


CORRECT = [
    *(
        f"{name}({X})"
        for name in ("tanh", "exp", "abs", "sign", "argsort", "isnan", f"{F}softmax", f"{F}gelu")
    ),
    *(f"{name}({X}, {X})" for name in ("add", "divide", "maximum", "atan2", "kron", "less_than")),
    *(f"{name}({X}, axis=1)" for name in ("max", "sum", "cumsum", "logsumexp", "sort", "argmax")),
    f"matmul({X}, {Y})",
    f'addmm(Tensor([3,2],"float32"), {X}, {Y})',
    f"gather({X}, {IDS})",
    f"index_select({X}, {IDS})",
    f"{F}embedding({IDS}, {X})",
    f"{F}layer_norm({X}, [4], {given(1, 2, 3, 4)}, {given(4, 3, 2, 1)})",
    f"unsqueeze({X}, 0)",
    f"mode({X})",
    f"cummax({X}, axis=1)",
    f"topk({X}, 2)",
    f"kthvalue({X}, 2)",
    f"concat([{X}, {X}])",
    f"stack([{X}, {X}])",
    f'where(Tensor([3,4],"bool"), {X}, {X})',
    f"lerp({X}, {X}, {X})",
    f"transpose({X}, list[1,0])",
    f"reshape({X}, list[2,6])",
    f"Tensor.__rsub__({X}, 3.0)",
    f'{F}conv2d(Tensor([1,2,4,4],"float32"), Tensor([3,2,2,2],"float32"))',
    f'{F}prelu({X}, Tensor([1],"float32"))',
    'sin(Tensor([5],"float64"))',
    'log1p(Tensor([],"float64"))',
    'conj(Tensor([3],"complex64"))',
    'transpose(Tensor([3,2],"bfloat16"), list[1,0])',
]
FAULTS = [
    f"logit({given(-0.5, 0.3, 1.5)})",
    f"angle({given('nan', -1)})",
    f"gammaln({given(-0.5, -1.5, 2)})",
    f"divide({given('1+0j', dtype='complex128')}, {given('inf', dtype='complex128')})",
    f"matmul({given(16777217, 3, dtype='int64')}, {given(1, 0, dtype='int64')})",
    f"max({given(4, 1, 4)})",
    f"maximum({given(1, 2)}, {given(1, 3)})",
    f"cumsum({given(2000000000, 2000000000, dtype='int32')}, axis=0)",
    f"prod({given(0, 2, 3)})",
    f"sign({given('nan', 2)})",
    f"{F}relu({given('nan', 2)})",
    f"{F}softplus({given(-20, 1)})",
    f"{F}hardtanh({given(1, 0.5)})",
    f"reciprocal({given(1e-20, 0.5)}) upstream=[1e-05,1]",
]
RUNNER = """
import importlib, json, sys, unittest
from op_test import OpTest
outcomes = {}
for name in sys.argv[2:]:
    (found,) = [x for x in vars(importlib.import_module(name)).values() if OpTest in getattr(x, "__bases__", ())]
    unittest.defaultTestLoader.loadTestsFromTestCase(found).run(result := unittest.TestResult())
    outcomes[name] = [trace.strip()[-300:] for _, trace in result.errors + result.failures]
json.dump(outcomes, open(sys.argv[1], "w"))
"""


def failures(side: str, names: Iterable[str], folder: Path, checkout: Path) -> dict[str, list[str]]:
    """What each class failed with on this side."""
    path = os.pathsep.join(map(str, (folder, checkout / "test/legacy_test", checkout / "test")))
    command = [resolve(side).python, "-B", "-c", RUNNER, str(folder / "outcomes.json"), *names]
    subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, cwd=folder, check=True, capture_output=True
    )
    return json.loads((folder / "outcomes.json").read_text())


def main(checkout: Path, folder: Path) -> int:
    expected: dict[str, dict[str, bool]] = {"paddle": {}, OLD: {}}
    lines = {}
    for number, call in enumerate([*CORRECT, *FAULTS]):
        name, side = f"case_{number}", "paddle" if call in CORRECT else OLD
        result = opdiff.check(f"paddle.{call}", side)
        try:
            text: str = result.to_test("subject", op_test=True)
        except opdiff.OpdiffError:
            text = ""
        if "(OpTest)" not in text:
            print(f"only the plain test: {call}")
            continue
        (folder / f"{name}.py").write_text(text)
        lines[name], expected[side][name] = call, result.verdict != "match"
        if side == OLD and result.rerun("paddle").verdict == "match":
            expected["paddle"][name] = False
    wrong = 0
    for side, must_fail in expected.items():
        found = failures(side, must_fail, folder, checkout)
        for name in (name for name in must_fail if must_fail[name] != bool(found[name])):
            wrong += 1
            print(f"WRONG on {side}: {lines[name]}: {found[name] or 'it passes'}")
        print(f"{side}: {len(must_fail)} classes, of which {sum(must_fail.values())} have to fail")
    print(f"{wrong} wrong")
    return int(wrong > 0)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(sys.argv[1]).resolve(), Path(temporary)))
