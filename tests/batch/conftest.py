import pytest

from tests.batch.cluster import Cluster
from tests.batch.runs import Runs


@pytest.fixture
def runs(machine):
    return Runs(machine)


@pytest.fixture
def cluster(machine, request):
    """Its parameter, if any, is the limits of its QOS."""
    cluster = Cluster(machine, getattr(request, "param", ""))
    yield cluster
    cluster.close()
