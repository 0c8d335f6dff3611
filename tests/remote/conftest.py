import os

import pytest

from gputop_lock.monitor.remote.client import Remotes
from gputop_lock.monitor.remote.link import Timing
from tests.remote.servers import Client, Server
from tests.support import PATIENCE
from tests.support.machine import Machine


@pytest.fixture
def client(tmp_path, monkeypatch):
    client = Client(tmp_path)
    monkeypatch.setenv("PATH", f"{client.bin}:{os.environ['PATH']}")
    return client


@pytest.fixture
def server(client, driver_library, staged):
    """Starts servers that `client` knows: server(name, gpus)."""
    machines, servers = [], []

    def start(name, gpus=2):
        machines.append(Machine(driver_library, staged, gpus))
        servers.append(Server(name, machines[-1], client))
        return servers[-1]

    yield start
    for each in (*servers, *machines):
        each.close()


@pytest.fixture
def here(client):
    """The machine that the user sits at."""
    machine = Machine(None, None)
    yield machine
    machine.close()


@pytest.fixture
def follow(client):
    """Starts a client in this process: follow(*names, **timing)."""
    started = []

    def start(*names, **timing):
        timing = {"slow": PATIENCE, "dead": PATIENCE, "first_retry": 0.05, "last_retry": 0.2} | timing
        started.append(Remotes(names, "gpulock", 0.1, lambda hosts: None, Timing(**timing)))
        started[-1].start()
        return started[-1]

    yield start
    for each in started:
        each.stop()
