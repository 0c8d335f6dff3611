import re
import subprocess
import urllib.request
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gputop_lock.cli.metrics import address
from gputop_lock.errors import UsageError
from gputop_lock.model import Alert, Driver, Gpu, Job, Snapshot
from gputop_lock.render.metrics import MOST_USERS, metrics
from tests.support import need, wait_for

HOSTILE = 'a"}1\\n{x="\\訓'
CARD = Gpu(0, "a", "H100", 1024, 2048, 512, 50, 70, 300.5, 700, ecc_errors=2)
MACHINE = Snapshot(1000, "node7", 0, gpus=(CARD, Gpu(1, "b", error="lost")), running=(Job("a", user="ml1"),))


def values(families, name, label="gpu"):
    samples = [each for family in families for each in family.samples if each.name == f"gpulock_{name}"]
    return {each.labels.get(label): each.value for each in samples}


def test_promtool_passes_a_busy_machine_with_hostile_names(machine):
    machine.driver.gpus(f"name={HOSTILE} temp=95", "reserved=480")
    machine.start("run", "--gpus", "all", "--name", f"{HOSTILE}\nup 1", "--", "sleep", "600")
    wait_for(lambda: machine.board().claims())
    machine.hold().queued()
    text = machine.gpulock("metrics").stdout
    checked = subprocess.run([need("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    families = list(text_string_to_metric_families(text))
    assert HOSTILE in values(families, "gpu_info", "name")
    assert values(families, "gpu_holders") == {"0": 1, "1": 1}
    assert values(families, "jobs_waiting") == {None: 1} and values(families, "longest_wait_seconds")[None] > 0
    assert list(values(families, "user_gpus_held", "user").values()) == [2]


def test_readings_are_in_base_units_and_unknown_ones_are_left_out():
    families = metrics(MACHINE)
    assert values(families, "gpu_memory_used_bytes") == {"0": 2**30}
    assert values(families, "gpu_utilization_ratio") == {"0": 0.5}
    assert values(families, "gpu_ecc_errors_total") == {"0": 2}
    assert values(families, "gpu_lost") == {"0": 0, "1": 1}


def test_old_readings_are_left_out_but_the_queue_is_not():
    families = metrics(MACHINE._replace(driver=Driver("stale")))
    assert values(families, "gpu_power_watts") == {} and values(families, "jobs_running") == {None: 1}
    assert values(families, "driver_state", "state") == {"ok": 0, "none": 0, "error": 0, "stale": 1}


def test_series_do_not_grow_with_jobs_users_or_alerts():
    def crowded(count):
        jobs = tuple(Job(f"j{n}", user=f"u{n}", name=f"n{n}", since=n + 1) for n in range(count))
        alerts = tuple(Alert(kind, 90, f"m{n}") for n in range(count) for kind in ("nan", f"kind{n}"))
        return metrics(MACHINE._replace(running=(), waiting=jobs, alerts=alerts))

    assert len({sum(len(family.samples) for family in crowded(count)) for count in (100, 500)}) == 1
    waiting = values(crowded(500), "user_jobs_waiting", "user")
    assert (len(waiting), sum(waiting.values())) == (MOST_USERS + 1, 500)
    assert values(crowded(500), "alerts", "kind")["nan"] == 500
    assert values(crowded(500), "longest_wait_seconds") == {None: 999}


def test_the_manual_lists_every_metric():
    manual = (Path(__file__).parents[2] / "docs/metrics.md").read_text()
    families = metrics(MACHINE._replace(waiting=MACHINE.running))
    assert set(re.findall(r"^\| `(gpulock_\w+)`", manual, re.MULTILINE)) == {each.samples[0].name for each in families}


def test_it_serves_fresh_values_on_loopback_only(one_gpu):
    server = one_gpu.start("metrics", "--listen", "0")
    url = server.stderr.readline().split()[-1]
    (listening,) = [each.laddr for each in psutil.Process(server.pid).net_connections()]
    assert url == f"http://127.0.0.1:{listening.port}/metrics" and listening.ip == "127.0.0.1"
    taken = one_gpu.gpulock("metrics", "--listen", str(listening.port))
    assert taken.returncode == 125 and taken.stderr.endswith("Address already in use\n")

    def temperature():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
            return values(text_string_to_metric_families(answer.read().decode()), "gpu_temperature_celsius")

    one_gpu.driver.gpus("temp=66")
    wait_for(lambda: temperature() == {"0": 66}, "the new temperature")


def test_addresses():
    spelled = ["9847", ":9847", "0.0.0.0:1", "[::1]:80"]
    assert list(map(address, spelled)) == [("127.0.0.1", 9847), ("127.0.0.1", 9847), ("0.0.0.0", 1), ("::1", 80)]
    for wrong in ("node7", "70000", "::1:80", "http://a:80", ""):
        with pytest.raises(UsageError, match="not an address"):
            address(wrong)


def test_every_kind_of_alert_in_the_manual_is_counted():
    manual = (Path(__file__).parents[2] / "docs/autopilot.md").read_text()
    rows = re.findall(r"^\| (`[a-z`, ]+`) \|", manual, re.MULTILINE)
    kinds = set(re.findall("[a-z]+", " ".join(rows)))
    assert "booking" in kinds and kinds <= values(metrics(MACHINE), "alerts", "kind").keys()
