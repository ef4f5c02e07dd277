"""Check many small cases. Sending each side a batch at a time avoids most of the switching between processes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

from opdiff.cases.case import Case
from opdiff.checks.examine import Started, estimate, examine
from opdiff.checks.plan import Plan
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.ops.drawing import draw_inputs
from opdiff.sides import pool

_BATCH = 32
_SMALL_BYTES = 1 << 23
_TIME_LIMIT = 2.0  # seconds for a whole batch


def examine_all(lines: Sequence[str], settings: Settings) -> Iterator[Record]:
    """The same records as `examine` gives. Lines that a batch can't finish are run one at a time."""
    sides = settings.sides
    can_batch = sides[0] != sides[1] and all(side.is_plain_cpu for side in sides)
    for start in range(0, len(lines), _BATCH):
        batch = lines[start : start + _BATCH]
        started = _run_together(batch, settings) if can_batch else {}
        yield from (examine(started.pop(i, line), settings) for i, line in enumerate(batch))


def _looks_small(case: Case, memory: int) -> bool:
    """A list of integers may be the shape of the result."""
    lists = [x for x in (*case.args, *case.kwargs.values()) if isinstance(x, list | tuple)]
    sizes = [math.prod(abs(n) for n in x if isinstance(n, int)) for x in lists]
    return max(estimate(case), 8 * max(sizes, default=0)) <= min(_SMALL_BYTES, memory)


def _run_together(lines: Sequence[str], settings: Settings) -> dict[int, Started | str]:
    prepared = {}
    for i, line in enumerate(lines):
        with contextlib.suppress(Exception):  # `examine` gets the same error, and gives it a verdict
            if "  # " not in line and _looks_small(case := Case.parse(line), settings.memory):
                plan = Plan(case, settings)
                prepared[i] = plan, draw_inputs(plan.binding, settings.seed)
    if not prepared:
        return {}
    builds = pool.builds(*settings.sides)
    calls = zip(*(plan.calls_with(inputs) for plan, inputs in prepared.values()), strict=True)
    batches = list(zip(settings.sides, map(list, calls), strict=True))
    subject, reference = pool.run_batches(batches, min(_TIME_LIMIT, settings.timeout))
    return {
        i: Started(plan, builds, inputs, (a, b))
        for (i, (plan, inputs)), a, b in zip(prepared.items(), subject, reference, strict=True)
        if a and b
    }
