"""Cells that are run one by one, after an earlier one has stopped."""

import pytest
from IPython.utils.capture import capture_output
from notebook_runs import session

from opdiff.notebook.stale import StaleResult

FIRST = """import opdiff
result = opdiff.require(opdiff.check(f'paddle.reciprocal(Tensor([2],"{dtype}"), )'))"""


@pytest.fixture
def run():
    def error_of(source):
        outcome = shell.run_cell(source, store_history=True)
        return outcome.error_before_exec or outcome.error_in_exec

    with session() as shell, capture_output():
        for source in ("dtype, n = 'float32', 1", FIRST, "verdict = result.verdict", "share = 1 / n"):
            assert error_of(source) is None
        yield error_of


def test_no_cell_reads_the_last_run_s_results_until_they_are_renewed(run):
    run("dtype = 'bfloat16'")
    assert "needs values from both sides" in str(run(FIRST))
    assert "sets result stopped early" in str(run("verdict = result.verdict"))
    assert isinstance(run("opdiff.claim(verdict == 'match', 'It matches.')"), StaleResult)
    assert run("[result for result in (lambda verdict: [verdict])(share)]") is None
    assert run("assert globals()['result'].verdict == 'match'") is None
    run("dtype = 'float64'")
    assert [run(source) for source in (FIRST, "verdict = result.verdict", "verdict")] == [None] * 3


def test_any_error_counts_in_a_cell_that_is_run_again(run):
    run("n = 0")
    assert isinstance(run("share = 1 / n"), ZeroDivisionError)
    assert isinstance(run("share"), StaleResult)


@pytest.mark.parametrize("mistake", ["result = reslt", "result = ("])
def test_a_mistake_in_new_code_leaves_the_results_usable(run, mistake):
    assert run(mistake) and run("result") is None
