import pytest

from tests.batch.runs import Runs


@pytest.fixture
def runs(machine):
    return Runs(machine)
