"""Moved to `text.phrases`."""

from opdiff.text.phrases import LANGUAGES, catalogue, translated  # noqa: F401
