import compileall
import functools
import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import gputop_lock
from tests.support import driver, need
from tests.support.machine import Machine, install_for_everyone, open_folder
from tests.support.released import install_release
from tests.support.terminal import Terminal

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
# A shell ignores these for what it starts in the background, and every process that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def pytest_sessionstart():
    """Under PYTHONDONTWRITEBYTECODE, each of thousands of processes would compile the package anew."""
    compileall.compile_dir(Path(gputop_lock.__file__).parent, quiet=1)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where everything has been installed, as in CI, a skip would only hide a test."""
    report = yield
    if report.skipped and os.environ.get("GPULOCK_TESTS_NEED_ALL"):
        report.outcome, report.longrepr = "failed", f"{report.longrepr[-1]}, but GPULOCK_TESTS_NEED_ALL is set"
    return report


@pytest.fixture(scope="session")
def session_folder():
    folder = open_folder()
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session", autouse=True)
def away_from_the_default_folders(session_folder):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("CUDA_", "GPULOCK_")) and "_TESTS_" not in name]:
            patch.delenv(name)
        for name in ("GPULOCK_DIR", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
            patch.setenv(name, str(session_folder / name))
        yield


@pytest.fixture(scope="session")
def driver_library(session_folder):
    need("cc")
    return driver.build(session_folder / "driver")


@pytest.fixture(scope="session")
def staged(session_folder):
    return functools.cache(lambda: install_for_everyone(session_folder / "everyone"))


@pytest.fixture(scope="session")
def released(session_folder):
    """0.1.0's `gpulock`, for any uid: machine.call(released, "status"), or machine.hold(program=released)."""
    return install_release(session_folder / "released")


@pytest.fixture
def machine(driver_library, staged):
    """Four simulated H100s."""
    machine = Machine(driver_library, staged)
    yield machine
    failures = machine.swallowed_failures()
    machine.close()
    assert not failures, failures


@pytest.fixture
def one_gpu(machine):
    machine.driver.gpus(1)
    return machine


@pytest.fixture
def no_gpu(machine):
    """The driver's library is there, so a real GPU stays out of the test, but it finds no driver loaded."""
    del machine.env["NVML_SIM"]
    return machine


@pytest.fixture
def terminal(machine):
    """Opens terminals on `machine`: terminal(command, columns, rows, env)."""
    opened = []

    def open_one(*arguments, **options):
        opened.append(Terminal(machine, *arguments, **options))
        return opened[-1]

    yield open_one
    for each in opened:
        each.close()
