"""Time `Result.plot` on a large result, against drawing every point: `python benchmarks/plots.py [ELEMENTS]`."""

from __future__ import annotations

import argparse
import io
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure

import opdiff
from opdiff.judge.findings import Difference
from opdiff.keys import OUT
from opdiff.sides.calls import Run


def planted(elements: int, share: float) -> opdiff.Result:
    """A real result for sin, with larger arrays in which this share of the elements is off."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (elements // 1000, 1000)).astype(np.float32)
    mask, right = rng.random(x.shape) < share, np.sin(x)
    return replace(
        opdiff.check('paddle.sin(Tensor([2],"float32"), )'),
        verdict="differs",
        inputs={"x": x},
        runs=(Run({OUT: np.where(mask, right * 1.1, right)}), Run({OUT: right})),
        differences=[Difference(OUT, "unexplained", "undecided", "", mask=mask)],
    )


def every_point(result: opdiff.Result) -> Figure:
    figure = Figure()
    axes = figure.subplots()
    for run in result.runs:
        axes.plot(result.inputs["x"].ravel(), run.outputs[OUT].ravel(), ".")
    return figure


def cpu_seconds(draw: Callable[[], Figure]) -> float:
    start = time.process_time()
    draw().savefig(io.BytesIO(), format="png")
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("elements", nargs="?", type=float, default=1e7)
    elements = int(parser.parse_args().elements)
    cpu_seconds(planted(1000, 1).plot)  # imports and fonts
    for share in (0.001, 1):
        result = planted(elements, share)
        baseline = cpu_seconds(partial(every_point, result))
        print(f"{elements:,} elements, {share:.1%} differing; every point: {baseline:.2f} s of CPU")
        for kind in ("values", "heatmap", "ulp"):
            taken = cpu_seconds(partial(result.plot, kind=kind))
            print(f"  {kind:8} {taken:5.2f} s, {taken / baseline:.2f} of that")


if __name__ == "__main__":
    main()
