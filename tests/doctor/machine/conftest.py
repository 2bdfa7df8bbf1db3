from functools import partial

import pytest

from tests.support import examining


@pytest.fixture
def examine(tmp_path):
    return partial(examining.examine, tmp_path)
