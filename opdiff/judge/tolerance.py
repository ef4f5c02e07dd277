"""The old place of `Tolerance`."""

from opdiff.judge.standard import Tolerance as Tolerance
