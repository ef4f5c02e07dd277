"""The kernels behind a result."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from opdiff.checks.record import Record
from opdiff.errors import OpdiffError
from opdiff.fix.source.checkout import Checkout
from opdiff.fix.source.find import find_source
from opdiff.fix.source.kernels import Kernel
from opdiff.fix.source.view import source_blocks
from opdiff.results.saving import is_resolved
from opdiff.text.blocks import Block
from opdiff.text.terminal import as_text
from opdiff.text.viewable import Viewable


class Source(Viewable):
    """The kernels that ran on each side, in order, with their source where it was found."""

    def __init__(self, record: Record, checkout: str | os.PathLike[str] | None = None) -> None:
        if not all(map(is_resolved, record.settings.sides)):
            raise OpdiffError("source is read from the installed builds; rerun() a loaded result first")
        self._record = record
        self._sides = find_source(record, None if checkout is None else Checkout(Path(checkout).expanduser()))

    @property
    def subject(self) -> list[Kernel]:
        return self._sides[0].kernels

    @property
    def reference(self) -> list[Kernel]:
        return self._sides[1].kernels

    def to_dict(self) -> dict[str, list[dict[str, Any]]]:
        return {
            side: [kernel.to_dict() for kernel in getattr(self, side)] for side in ("subject", "reference")
        }

    def __repr__(self) -> str:
        return as_text(self._blocks(), unfold=True)

    def _blocks(self) -> list[Block]:
        return source_blocks(self._record, self._sides)
