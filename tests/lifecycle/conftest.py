import pytest

from tests.lifecycle.scenes import STAY, write


@pytest.fixture
def machine(machine):
    """One simulated H100, with `./stay` in the working folder."""
    machine.driver.gpus(1)
    write(machine, "stay", STAY)
    return machine
