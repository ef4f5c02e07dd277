import os
from unittest.mock import patch

import pytest

from opdiff.sides import keepers


@pytest.fixture(scope="session", autouse=True)
def shared_imports():
    """The commands and kernels that tests start all fork from one import of each side."""
    with keepers.sharing() as env, patch.dict(os.environ, env):
        yield
