"""Routine readings spare the driver, and still show what has changed."""

import subprocess
import sys
from collections import Counter

import pytest

READER = """import sys
from gputop_lock.gpu import nvml
from gputop_lock.gpu.watchdog import NvmlSource
nvml.SETTLED_SECONDS, source = 3600, NvmlSource()
for line in sys.stdin:
    read = lambda routine=True: source.read(routine=routine).gpus
    print(repr(eval(line)), flush=True)"""


@pytest.fixture
def ask(machine):
    """Evaluates an expression in a process that has read one GPU in full. `ask.calls` counts what that took."""
    machine.driver.gpus("limit=700")
    (log := machine.root / "calls").touch()
    reader = machine.spawn(sys.executable, "-c", READER, stdin=subprocess.PIPE, env={"NVML_SIM_CALLS": str(log)})

    def ask(expression):
        log.write_text("")
        print(expression, file=reader.stdin, flush=True)
        answer = reader.stdout.readline().strip()
        ask.calls = Counter(log.read_text().split())
        return answer

    ask("read(False)")
    return ask


def test_a_routine_reading_makes_six_calls_a_card_and_has_fresh_meters(machine, ask):
    machine.driver.gpus("temp=71 power=333 throttle=0x20")
    machine.outsider("gpu=0 mem=2048 util=9")
    meters = "[(g.used_mib, g.util, g.temp_c, g.power_w, g.clock_reasons, g.processes[0].cmd) for g in read()]"
    assert ask(meters) == "[(2048, 9, 71, 333.0, 32, 'sleep 600')]"
    assert ask.calls.pop("nvmlDeviceGetCount_v2") == 1 and list(ask.calls.values()) == [1] * 6


def test_what_seldom_changes_is_read_for_a_grant_and_when_it_is_old(machine, ask):
    facts = "[(g.power_limit_w, g.ecc_errors, g.compute_mode, g.recovery) for g in read(%s)]"
    machine.driver.gpus("limit=300 ecc=2 mode=2 recovery=1")
    assert ask(facts % True) == "[(700.0, 0, 'default', None)]"
    assert ask(facts % False) == "[(300.0, 2, 'prohibited', 'reset')]"
    machine.driver.gpus("limit=400")
    ask("setattr(nvml, 'SETTLED_SECONDS', 0)")
    assert ask(facts % True) == "[(400.0, 0, 'default', None)]"


@pytest.mark.parametrize("kind", ["G", "M"])
def test_a_graphics_or_mps_process_shows_at_once_and_goes_at_once(machine, ask, kind):
    process = machine.outsider(f"gpu=0 mem=100 type={kind}")
    pids = "[each.pid for each in read()[0].processes]"
    assert ask(pids) == ask(pids) == f"[{process.pid}]"
    machine.driver.process(process.pid)
    assert ask(pids) == "[]"


def test_mig_mode_and_a_lost_card_show_at_once(machine, ask):
    machine.driver.gpus("limit=700", "parent=0 total=20000")
    assert ask("[g.label for g in read()]") == "['0', '0:0']"
    machine.driver.faults("* 0 error 15")
    assert ask("read()[0].lost") == "True"


def test_a_card_with_more_processes_than_usual_lists_them_all(machine, ask):
    machine.outsider(*(f"gpu=0 mem=10 as={4_000_000 + number}" for number in range(150)))
    assert ask("len(read()[0].processes)") == "150"


TWO_READERS = """import sys
from gputop_lock.base.folders import Folders
from gputop_lock.config import Settings
from gputop_lock.gpu import nvml
from gputop_lock.monitor.monitor import Monitor
nvml.SETTLED_SECONDS = 3600
early, late = (Monitor(Settings(), Folders.locate()) for _ in range(2))
print(early.snapshot().gpus[0].recovery, flush=True)
input()
late.record(late.snapshot())
print(early.snapshot().gpus[0].recovery, flush=True)"""


def test_a_reader_does_not_call_a_card_mended_that_another_has_found_in_need_of_a_reset(machine):
    machine.driver.gpus("limit=700")
    readers = machine.spawn(sys.executable, "-c", TWO_READERS, stdin=subprocess.PIPE)
    assert readers.stdout.readline() == "None\n"
    machine.driver.gpus("recovery=1")
    assert readers.communicate("\n")[0] == "reset\n"
