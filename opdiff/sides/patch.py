"""Python functions that replace some of a side's APIs."""

from __future__ import annotations

import base64
import hashlib
import pickle
import re
import zlib
from dataclasses import dataclass, field

from opdiff.errors import SideError

PREFIX = "patched "
_MAX_BYTES = 100_000  # it reaches the side in an environment variable


@dataclass(frozen=True)
class Patch:
    source: str
    """The text of the file that defines the functions; or, for `functions`, what is known of theirs."""
    functions: dict[str, bytes] = field(default_factory=dict)
    """By API, as cloudpickle packs them."""
    python: tuple[int, ...] = ()
    """The only version that can unpack them."""

    @property
    def digest(self) -> str:
        """The same for the same code and constants. cloudpickle gives each class a random id."""
        content = b"".join([self.source.encode(), *map(str.encode, self.functions), *self.functions.values()])
        return hashlib.sha256(re.sub(rb"[0-9a-f]{32}", b"", content)).hexdigest()[:8]

    def encoded(self) -> str:
        text = base64.b64encode(zlib.compress(pickle.dumps(self, 5))).decode()
        if len(text) > _MAX_BYTES:
            raise SideError(
                f"the patch and what it refers to take {len(text):,} bytes, and the limit is {_MAX_BYTES:,}; "
                "have it read large arrays from a file"
            )
        return text

    @classmethod
    def decoded(cls, text: str) -> Patch:
        return pickle.loads(zlib.decompress(base64.b64decode(text)))


class Patched(str):
    """A side's name that carries a patch, so it can go wherever a name does: into a sweep's workers too."""

    built: str
    """The side under the patch."""
    patch: str

    @classmethod
    def of(cls, side: str, patch: Patch) -> Patched:
        name = cls(PREFIX + side)
        name.built, name.patch = side, patch.encoded()
        return name
