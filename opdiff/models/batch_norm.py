"""Batch norm's running variance, on which every correct port differs."""

from __future__ import annotations

import numpy as np

from opdiff import dtypes
from opdiff.judge.findings import Difference
from opdiff.keys import Key
from opdiff.models.parts import Part
from opdiff.recording.gaps import gap
from opdiff.text.phrases import say

MEAN, VARIANCE = Key.of("after", "running_mean"), Key.of("after", "running_var")
_SLACK = 16  # times the rounding limit: a running statistic is a sum over the whole batch


def by_convention(part: Part) -> tuple[set[Key], Difference | None]:
    """The running statistics on which each side meets its own formula, and the difference that this makes."""
    if part.kinds != {"batchnorm"} or not all(VARIANCE in run.values for run in part.runs):
        return set(), None
    ours, theirs = part.layers
    if theirs.momentum is None:
        return set(), None
    x = np.moveaxis(part.joint.inputs[0].seen[1].value, 1, 0)
    x = dtypes.widen(x).reshape(len(x), -1)
    shares = 1 - float(np.float32(ours._momentum)), theirs.momentum  # Paddle's kernel takes it as float32
    batch = {MEAN: [x.mean(1)] * 2, VARIANCE: [x.var(1), x.var(1, ddof=1)]}

    def meets(where: Key, side: int) -> bool:
        after = part.runs[side].array(where)
        assert after is not None
        before, share = dtypes.widen(part.inputs[where.input]), shares[side]
        expected = (1 - share) * before + share * batch[where][side]
        found = gap(after, dtypes.cast(expected, after.dtype))
        return found.relative <= _SLACK * found.limit

    explained = {
        where for where in batch if where in part.runs[0].values and meets(where, 0) and meets(where, 1)
    }
    if abs(ours._momentum + theirs.momentum - 1) > 1e-12:
        explained.discard(MEAN)
    elif VARIANCE in explained and gap(*(run.array(VARIANCE) for run in part.runs)).is_suspect:
        return explained, _difference(part, x.shape[1])
    return explained, None


def _difference(part: Part, n: int) -> Difference:
    a, b = (run.array(VARIANCE) for run in part.runs)
    summary = say(
        "Paddle updates the running variance with the batch's biased variance, and torch with the unbiased one. "
        "That changes what the model computes in eval mode, not in training."
    )
    evidence = say(
        "Each side has what its formula gives. They divide by n and by n - 1, and n is {n} here.", n=n
    )
    mask = np.asarray(a != b)
    return Difference(
        VARIANCE, "forward-formula", "both", summary, (evidence,), count=int(mask.sum()), mask=mask
    )
