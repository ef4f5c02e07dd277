import os
from unittest.mock import patch

import pytest
from IPython.core.interactiveshell import InteractiveShell

from opdiff.cases import allowed
from opdiff.ops import table
from opdiff.sides import forkservers


@pytest.fixture(scope="session", autouse=True)
def shared_imports():
    """The commands and kernels that tests start all fork from one import of each side."""
    with forkservers.sharing() as env, patch.dict(os.environ, env):
        yield


@pytest.fixture(autouse=True)
def own_table(monkeypatch):
    """A twin that a test registers is gone after it."""
    monkeypatch.setattr(table, "_entries", dict(table.entries()))
    monkeypatch.setattr(allowed, "_registered", set(allowed._registered))


@pytest.fixture
def without_mechanisms(monkeypatch):
    """For tests of verdicts and causes alone. The search for a mechanism takes most of a diagnosis."""
    monkeypatch.setattr("opdiff.checks.examine.with_mechanisms", lambda trial, found, vary=None: found)


@pytest.fixture
def shell(tmp_path):
    shell = InteractiveShell.instance(ipython_dir=str(tmp_path))
    shell.run_line_magic("load_ext", "opdiff")
    yield shell
    InteractiveShell.clear_instance()
