"""A record, with everything that can be done with it."""

from __future__ import annotations

from dataclasses import fields

from opdiff.engine.record import Record


class Result(Record):
    """What `check` found: the verdict, each difference with its cause, and both sides' arrays."""

    @classmethod
    def _of(cls, record: Record) -> Result:
        return cls(**{field.name: getattr(record, field.name) for field in fields(record)})

    def __repr__(self) -> str:
        lines = [f"{d.where} {d.cause} {d.right}: {d.summary}" for d in self.differences]
        return "\n".join([f"{self.verdict}: {self.summary}", *lines])
