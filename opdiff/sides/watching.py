"""Watch what a call runs. The worker writes a log as it goes, so a crash loses none of it.

Paddle's own lines go into the log as they are. Each of ours is `MARK`, and then an object in JSON.
"""

from __future__ import annotations

from dataclasses import dataclass

from opdiff.sides.calls import Call

MARK = "opdiff: "


@dataclass(frozen=True)
class Watch:
    """Asks a worker to run the call once more, and to add what it runs to the file `log`."""

    call: Call
    log: str
