import json
import subprocess
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import opdiff
from opdiff import dtypes

pytestmark = pytest.mark.quick

PROGRAM = """
import json, sys, opdiff
opdiff.compare([1.0, 2.0], [1.0, 3.0]).plot()
print(json.dumps([m.__file__ for name, m in sys.modules.items() if name.partition(".")[0] == "opdiff"]))
"""


def test_comparing_and_plotting_loads_only_a_small_part_of_the_library():
    output = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True).stdout
    files = list(map(Path, json.loads(output)))
    assert {file.parent.name for file in files} == {"opdiff", "text", "comparison", "plots"}
    assert sum(file.read_bytes().count(b"\n") for file in files) <= 2500


@pytest.mark.parametrize(
    ("dtype", "limit"), [("float64", 2**16), ("float32", 32), ("float16", 4), ("bfloat16", 2)]
)
def test_where_the_last_digits_end(dtype, limit):
    def text(steps):
        a, b = (dtypes.cast([1.0, x], dtype) for x in (0, steps * dtypes.eps(dtype)))
        return repr(opdiff.compare({"w": a}, {"w": b}))

    assert text(limit).startswith("0 of 1 arrays differ beyond their last digits")
    assert text(limit + 1).startswith("1 of 1 arrays differ.")


def test_rtol_is_relative_to_the_second_array():
    assert opdiff.compare([1.0], [2.0], rtol=0.6).mismatches == 0
    assert opdiff.compare([2.0], [1.0], rtol=0.6).mask.tolist() == [True]


def test_a_plot_of_many_elements_keeps_a_lone_outlier():
    a = np.linspace(1, 2, 50_000)
    b = a + 1e-3
    b[31_337] = 7
    assert 7 in opdiff.compare(a, b).plot().axes[0].lines[1].get_ydata()


def test_atol_adds_to_the_tolerance():
    found = opdiff.compare([0.4, 0.6, 11.4], [0.0, 0.0, 10.0], rtol=0.1, atol=0.5)
    assert (found.mismatches, found.mask.tolist()) == (1, [False, True, False])


def test_a_function_that_names_the_package_can_be_sent_to_a_worker():
    assert cloudpickle.loads(cloudpickle.dumps(lambda: opdiff.compare))() is opdiff.compare
