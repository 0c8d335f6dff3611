"""What the sampler adds to a Snapshot, and what it spares itself."""

import os
import subprocess
import sys

from gputop_lock.gpu.source import Reading
from gputop_lock.model import Driver
from gputop_lock.monitor.host_load import HostLoad
from gputop_lock.monitor.rereading import with_readings
from tests.dashboard.machines import NOW, gpu, job, machine, planned_machine
from tests.support import wait_for

WORKER = (
    "import os; data = b'x' * (200 << 20); print(flush=True); parent = os.getppid()\nwhile os.getppid() == parent: pass"
)


def test_a_jobs_cpu_and_ram_include_its_workers():
    command = ["sh", "-c", '"$0" -c "$1" & read line', sys.executable, WORKER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        load = HostLoad()
        snapshot = machine(running=(job("a", pid=shell.pid), job("far", pid=os.getpid(), contained=True)))

        def measured():
            load.look_if_due(snapshot)
            return (found := load.added_to(snapshot)).job_cpu_percent and found

        found = wait_for(measured)
    assert found.job_cpu_percent.keys() == found.job_ram_mib.keys() == {"a"}
    assert 0 < found.job_cpu_percent["a"] < 110 and 200 < found.job_ram_mib["a"] < 260
    assert found.load_average is not None and found.swap_total_mib is not None


def as_the_driver_sees(card):
    processes = tuple(each._replace(job=None, used_mib=7) for each in card.processes)
    return card._replace(util=5, drain=None, processes=processes)


def test_new_readings_keep_what_the_driver_does_not_know():
    before = planned_machine()
    after = with_readings(before, Reading(Driver(), tuple(map(as_the_driver_sees, before.gpus))), NOW + 1)
    assert (after.at, after.gpus[0].util, after.gpus[0].used_by("sft")) == (NOW + 1, 5, 7)
    assert after.gpus[7].drain == "fan broken"


def test_another_process_or_a_silent_driver_calls_for_a_whole_reading():
    before = machine(gpus=(gpu(0),))
    assert with_readings(before, Reading(Driver(), (gpu(0, (None, 100)),)), NOW) is None
    assert with_readings(before, Reading(Driver("stale"), before.gpus), NOW) is None
