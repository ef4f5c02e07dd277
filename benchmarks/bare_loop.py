"""The yardstick for sweeps: one process that parses, makes inputs and runs both frameworks, and no more.

Nothing is copied back or compared. A line can damage the heap and kill a later one; the loop then goes on
in a new fork. It prints the lines that it ran and the seconds that they took, imports included.
"""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import signal
import sys
import time
import warnings
from pathlib import Path
from typing import Any

os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
HANG = 5  # seconds after which a line is given up, and which then don't count
STARTED = time.perf_counter()


def main() -> None:
    import numpy as np
    import paddle
    import torch

    from opdiff import dtypes
    from opdiff.cases.arguments import DType, Place, Slot, walk
    from opdiff.cases.case import Case
    from opdiff.ops.binding import bind
    from opdiff.ops.drawing import draw_inputs
    from opdiff.sides.messages import Packed
    from opdiff.sides.named import resolve
    from opdiff.sides.worker.paddle_adapter import PaddleAdapter
    from opdiff.sides.worker.torch_adapter import TorchAdapter

    def run(adapter: Any, ones_like: Any, function: Any, call: Any, inputs: dict[str, Any]) -> None:
        def fill(value: Any, _: object) -> Any:
            if not isinstance(value, Slot):
                return adapter.constant(value) if isinstance(value, DType | Place) else value
            tensor = adapter.tensor(Packed.of(inputs[value.name]))
            if dtypes.is_inexact(inputs[value.name].dtype):
                adapter.track(tensor)
            return tensor

        with contextlib.suppress(Exception):
            result = function(*walk(call[0], fill), **{key: walk(x, fill) for key, x in call[1].items()})
            outputs = result if isinstance(result, list | tuple) else [result]
            if roots := [x for x in outputs if adapter.is_tensor(x) and adapter.is_tracked(x)]:
                adapter.backward(roots, [ones_like(x) for x in roots])

    warnings.simplefilter("ignore")
    subject, reference = PaddleAdapter(resolve("paddle")), TorchAdapter(resolve("torch"))
    lines = Path(sys.argv[1]).read_text("utf-8").splitlines()
    done = np.frombuffer(mmap.mmap(-1, 8), np.int64)  # shared with the forks
    endings = []
    while done[0] < len(lines):
        if os.fork() == 0:
            for line in lines[done[0] :]:
                done[0] += 1
                signal.alarm(HANG)
                with contextlib.suppress(Exception):
                    binding = bind(case := Case.parse(line))
                    inputs = draw_inputs(binding, 0)
                    run(
                        subject,
                        paddle.ones_like,
                        subject.resolve(case.api),
                        (binding.args, binding.kwargs),
                        inputs,
                    )
                    run(reference, torch.ones_like, binding.op and binding.op.twin, binding.twin_call, inputs)
            os._exit(0)
        endings.append(os.waitstatus_to_exitcode(os.wait()[1]))
    seconds = time.perf_counter() - STARTED - HANG * endings.count(-signal.SIGALRM)
    print("\n" + json.dumps({"lines": len(lines) - sum(map(bool, endings)), "seconds": seconds}))


if __name__ == "__main__":
    main()
