"""These recipes are in `opdiff.ops.inputs`."""

from opdiff.ops.inputs import repeating, spanning, usually, with_zeros  # noqa: F401
