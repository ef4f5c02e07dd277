"""What counts as agreement."""

from dataclasses import dataclass

import numpy as np

from opdiff.comparison.measure import distance, same_bits
from opdiff.dtypes import Array
from opdiff.judge.sizes import magnitude


@dataclass(frozen=True)
class Standard:
    """Without `rtol`, `atol` or `bitwise`, the judge tells rounding from faults."""

    rtol: float | None = None
    atol: float | None = None
    bitwise: bool = False
    audit: bool = False
    """Also examine the results that agree, and note the errors that both sides share."""
    diagnose: bool = True
    """Run the experiments that find a cause. Without them, differing values are `unexplained`."""

    @property
    def is_fixed(self) -> bool:
        return self.bitwise or self.rtol is not None or self.atol is not None

    def fails(self, a: Array, b: Array) -> Array:
        """Where the subject's values miss a fixed standard."""
        if self.bitwise:
            return np.asarray(~same_bits(a, b))
        return np.asarray(distance(a, b) > (self.atol or 0) + (self.rtol or 0) * magnitude(b))
