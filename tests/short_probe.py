"""A probe with a shorter schedule, for tests of a finding that the first dtype shows."""

from unittest.mock import patch

import opdiff
from opdiff.search.probe import forms, search


def short_probe(*args):
    with (
        patch.object(forms, "DTYPES", ("float32", "int64")),
        patch.object(forms, "LONG_DTYPES", ()),
        patch.object(search, "_MOST_COMBINATIONS", 10),
    ):
        return opdiff.probe(*args, budget=3600, timeout=60, progress=False)
