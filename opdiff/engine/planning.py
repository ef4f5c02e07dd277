"""Choose the plan that suits a case and its sides."""

from __future__ import annotations

from opdiff.cases.case import Case
from opdiff.engine.plan import Plan
from opdiff.engine.replay import Replay
from opdiff.engine.settings import Settings
from opdiff.sides.recorded import Recorded


def plan_for(case: Case, settings: Settings) -> Plan:
    is_replay = any(isinstance(side, Recorded) for side in settings.sides)
    return (Replay if is_replay else Plan)(case, settings)
