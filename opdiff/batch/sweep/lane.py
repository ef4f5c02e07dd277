"""A lane: one process that keeps its own two sides warm, and works through the shards it is sent."""

from __future__ import annotations

import contextlib
import gc
import os
import select
import signal
import socket
import threading
from typing import Any

from opdiff.batch.sweep.terms import unpack_twins
from opdiff.errors import OpdiffError
from opdiff.sides import pool, wire

CORE = "OPDIFF_LANE_CORE"
_BEAT = 100  # milliseconds between reports; one for each result would cost more than the result


def serve(descriptor: int) -> None:
    """Answer the terms with the builds, and then each shard with lists of its outcomes, in order."""
    channel = socket.socket(fileno=descriptor)
    outbox = _Outbox(channel)
    threading.Thread(target=outbox.keep_reporting, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            _work(channel, outbox)
        except OpdiffError as error:
            outbox.send(error)
    _leave()


def _work(channel: socket.socket, outbox: _Outbox) -> None:
    core = os.environ.pop(CORE, None)  # lanes share an import only if their environments are the same
    terms, twins = wire.receive(channel)
    unpack_twins(twins)
    settings = terms.settings()
    outbox.send(tuple(pool.builds(*settings.sides)))
    if core:
        pool.pin(int(core), *settings.sides)
    gc.freeze()
    # Sides have their timeout. This timer ends the lane if our own code spins on one item.
    own_seconds = 30 + 2 * settings.timeout
    while True:
        job, items = wire.receive(channel)
        signal.setitimer(signal.ITIMER_PROF, own_seconds)
        for outcome in job.outcomes(items, settings):
            outbox.add(outcome)
            signal.setitimer(signal.ITIMER_PROF, own_seconds)
        outbox.flush()


class _Outbox:
    def __init__(self, channel: socket.socket) -> None:
        self.channel, self.lock = channel, threading.RLock()
        self.outcomes: list[Any] = []

    def add(self, outcome: Any) -> None:
        with self.lock:
            self.outcomes.append(outcome)

    def send(self, message: Any) -> None:
        with self.lock:
            wire.send(self.channel, message)

    def flush(self) -> None:
        with self.lock:
            if self.outcomes:
                self.send(self.outcomes)
                self.outcomes = []

    def keep_reporting(self) -> None:
        """Until the sweep hangs up, as it also does when it is killed."""
        watch = select.poll()
        watch.register(self.channel, select.POLLHUP)
        with contextlib.suppress(OSError):
            while not watch.poll(_BEAT):
                self.flush()
        with self.lock:  # held to the end: what the dying sides seem to say must not be reported
            _leave()


def _leave() -> None:
    try:
        pool.close()
    finally:
        os._exit(0)
