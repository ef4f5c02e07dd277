"""What it takes to run a record again, also one that was loaded from a stranger's file."""

import os
from dataclasses import replace

from opdiff.cases.case import Case
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.errors import SideError
from opdiff.ops.binding import bind
from opdiff.ops.drawing import draw_inputs
from opdiff.shrink.editing import with_values
from opdiff.sides.named import resolve
from opdiff.sides.side import Side


def settings_for(record: Record, subject: str | None = None, reference: str | None = None) -> Settings:
    old = record.settings
    sides = _side(old.subject, subject, "subject"), _side(old.reference, reference, "reference")
    return replace(old, subject=sides[0], reference=sides[1])


def _side(old: Side, named: str | None, role: str) -> Side:
    """A saved name means what it means on this machine. A saved path would choose a program to run."""
    if named is not None:
        return resolve(named)
    if old.is_resolved:
        return old
    advice = f'name the side to use, as in rerun({role}="{old.framework}")'
    if os.sep in old.name:
        raise SideError(
            f"the file gives the {role} as a path, {old.name!r}, which is not run automatically; {advice}"
        )
    try:
        return resolve(old.name)
    except SideError as error:
        raise SideError(f"{error}; or {advice}") from None


def case_with_its_inputs(record: Record) -> Case | str:
    """The case; with its values written out, if the seed no longer gives them."""
    if record.case is None:
        return record.unreadable[0] if record.unreadable else ""
    if not record.inputs:
        return record.case
    drawn = draw_inputs(bind(record.case), record.seed)
    pairs = zip(record.inputs.values(), drawn.values(), strict=True)
    is_same = all(a.tobytes() == b.tobytes() for a, b in pairs)
    return record.case if is_same else with_values(record.case, record.inputs)
