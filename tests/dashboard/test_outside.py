"""Every view, and the report, agree on whether a GPU is in use outside the lock."""

import json

import pytest

from gputop_lock.model import GpuProcess
from gputop_lock.records.sample_log import encode_slot
from gputop_lock.render.hosts import free_gpus
from gputop_lock.render.status_json import status_json
from gputop_lock.render.status_text import status_text
from tests.dashboard.machines import gpu, machine, screen_of


@pytest.mark.parametrize(
    ("sizes", "used_mib", "util", "is_used"),
    [
        ([400], 400, 0, False),
        ([400], 400, 2, False),
        ([400], 400, 90, True),
        ([700, 700], 1400, 0, True),
        ([None], 9000, 0, True),
        ([None], 400, 0, False),
        ([None], None, 0, True),
        ([], 9000, 90, True),
        ([], 9000, 0, False),
    ],
)
def test_all_views_agree(sizes, used_mib, util, is_used):
    processes = tuple(GpuProcess(pid, mib, uid=7, user="ml7") for pid, mib in enumerate(sizes, 1))
    snapshot = machine(gpus=(gpu(0)._replace(processes=processes, used_mib=used_mib, util=util),))
    screen = screen_of(snapshot, 160, 50, chart="timeline", colour=False)
    views = {
        "status": "not locked, but in use" in status_text(snapshot),
        "JSON": status_json(snapshot)["gpus"][0]["state"] == "outside",
        "hosts": not free_gpus(snapshot),
        "meter": "○ free" not in screen,
        "timeline": any("no lock" in line.partition("┃")[2] for line in screen.splitlines()),
        "report": bool(json.loads(encode_slot(0, snapshot))["gpus"]["GPU-0"][2]),
    }
    assert views == dict.fromkeys(views, is_used)
