"""The numbers that decide a verdict or a cause, each with its reason. None belongs to an operator."""

EPS32, EPS64 = 2.0**-23, 2.0**-52


ACCURATE = 2.0
"""Roundings within which a result is as good as its dtype can be."""

MARGIN = 8.0
"""Errors within this factor are of one size. Estimates of rounding from a few runs are no better than that."""

GROSS = 1 / 16
"""A relative error beyond this leaves about one digit or less."""

VANISHES = 2.0**-10
"""An error that shrinks by this factor is gone, as far as its cause is concerned."""

MOST = 0.9
"""The share of a group of elements that an observation must hold for. A few are always ill-conditioned."""

ENOUGH = 8
"""Distinct values needed before a median says something about a whole tensor."""

ONE_ROUNDING = 0.21
"""The RMS relative error of rounding once, in units of eps."""

BIAS = 0.75
"""A mean error in units of eps. Truncation leaves 0.36, and a constant that is rounded to the dtype up to 0.5."""

POPULATION = 4093
"""The most elements whose errors are averaged. A prime, so that the sample follows no row or column."""


JITTER = 2.0**-30
"""A relative change of the inputs: far above float64's noise, and small enough to act linearly."""

NUDGE = 2.0**-20
"""A relative step to the side of a kink: small, but a near-tie must leave float64 some digits."""

OFF_POLE = 2.0**-12
"""A relative step away from a pole or another singularity. Any closer, and float64 has few digits left."""

HAIR, BESIDE_ZERO = 2.0**-45, 1e-30
"""A relative step, and a step from zero, that leave a point but cross no epsilon that anybody uses."""

SMALL, LARGE = 2.0**-10, 16.0
"""Inputs between these sizes are moderate: usual epsilons lie below, and usual clamps of exponents above."""

HUGE = 1e35
"""It and its square stand in for infinity: beyond any clamp, and with fourth powers that float64 can hold."""

EXTREME = 2.0**26
"""Beyond this size or its inverse, a square is lost beside 1 even in float64, which then proves little."""

SAMPLE = 1 << 16
"""The most elements of one result that are examined. The others go with those that are like them."""

LARGE_TENSOR = 1 << 19
"""With more elements than this, experiments are cut down to the examined ones, or to fewer."""
