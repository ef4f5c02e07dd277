"""The parts of generated text that need no framework."""

import ast

import numpy as np
import pytest

from opdiff.fix.reproduce.dialects import comment, lines, setup
from opdiff.fix.reproduce.unit_test import _tolerance
from opdiff.fix.source.kernels import Quote
from opdiff.fix.source.side import linked
from opdiff.sides.calls import Build

pytestmark = pytest.mark.quick


def test_a_comment_of_several_lines_stays_a_comment():
    assert ast.parse(comment("one\ntwo()\rthree()")).body == []


def test_indenting_leaves_a_string_as_it_is():
    assert lines(["a = '\u2028'", "", "b = 1"], 4) == "a = '\u2028'\n\n    b = 1"


def test_only_a_name_under_backends_becomes_a_torch_setting():
    flags = {"torch.backends.mkldnn.enabled": False, "backends.x; print(1)": 1}
    assert setup(Build("torch", "torch", "2.13.0", "cpu", flags=flags)) == [
        "torch.backends.mkldnn.enabled = False"
    ]


def test_a_tolerance_is_tight_enough_for_a_small_fault():
    right, present = np.float32([1, 2]), np.float32([1, 2.000004])
    limits = eval(f"dict({_tolerance(right, present, right != present)})")
    assert not np.allclose(present, right, **limits)
    assert np.allclose(np.nextafter(right, np.float32(3)), right, **limits)


@pytest.mark.parametrize(("version", "has_link"), [("3.3.1", True), ("0.0.0", False)])
def test_only_a_release_links_to_github(version, has_link):
    build = Build("paddle", "paddle", version, "cpu", commit="a" * 40)
    assert bool(linked(Quote("f", "paddle/phi/f.h", 1), build).url) == has_link
