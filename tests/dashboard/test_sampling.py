"""What the sampler adds to a Snapshot."""

import os
import subprocess
import sys

from gputop_lock.monitor.host_load import HostLoad
from tests.dashboard.machines import job, machine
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


def test_importlib_is_loaded_before_the_sampler_and_the_screen_can_race_for_it():
    check = "import sys, gputop_lock.base.threads; sys.exit('importlib' not in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
