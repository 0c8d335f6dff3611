"""The hardware rules, on made-up minutes of a machine's life."""

import pytest

from gputop_lock.autopilot.changes import news
from gputop_lock.autopilot.rules import judge, lookback
from gputop_lock.config import AlertSettings
from gputop_lock.model import Gpu, GpuProcess, Job, Obstacle, Progress, Snapshot
from gputop_lock.records.samples import sample_of

HEALTHY = Gpu(0, "a", "H100", 40_000, 80_000, 40_000, 95, 60, 500, 700, 89, 0x4, 3)
JOB = Job("k3f2", 1001, "ml1", cmd="python train.py", gpus=("a",), need_mib=8000)
WAITER = Job("w1", 1002, "ml2", gpus=("a",))


class Life:
    """Takes a sample every two seconds, as the shared history does."""

    def __init__(self, job=JOB, limits=None):
        self.now, self.history, self.job, self.logged = 0, (), job, []
        self.limits, self.waiting, self.stepping = limits or AlertSettings(), (), False

    def after(self, seconds, **readings):
        """The kinds and levels of the alerts once the GPU has read like this for that long."""
        for _ in range(max(1, seconds // 2)):
            self.now += 2
            if self.stepping:
                first = self.job.progress.first_step_at or self.now
                self.job = self.job._replace(
                    progress=Progress(first_step_at=first, stepped_at=self.now, output_at=self.now)
                )
            running = (self.job,) if self.job else ()
            gpus = (HEALTHY._replace(**readings),)
            snapshot = Snapshot(self.now, "", 0, gpus=gpus, running=running, waiting=self.waiting, history=self.history)
            self.snapshot = snapshot._replace(alerts=judge(snapshot, self.limits))
            span = lookback(snapshot, self.limits)
            needed = tuple(each for each in self.history if self.now - each.at <= span)
            assert judge(snapshot._replace(history=needed), self.limits) == self.snapshot.alerts
            self.logged += news(self.snapshot)
            self.history = (*self.history[-300:], sample_of(self.snapshot))
        return [(alert.kind, alert.level) for alert in self.snapshot.alerts]


def test_healthy_work_a_free_gpu_and_unknown_readings_raise_nothing():
    assert Life().after(400) == []
    assert Life(job=None).after(400, util=0, used_mib=0, power_w=70) == []
    unknown = dict.fromkeys(("used_mib", "util", "temp_c", "power_w", "clock_reasons", "ecc_errors"))
    assert Life(JOB._replace(progress=Progress(output_at=0))).after(400, **unknown) == []


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ({"temp_c": 79}, []),
        ({"temp_c": 80}, [("thermal", "notice")]),
        ({"temp_c": 84}, [("thermal", "warning")]),
        ({"temp_c": 90, "slowdown_c": None}, [("thermal", "critical")]),
        ({"clock_reasons": 0x20}, [("thermal", "critical")]),
        ({"clock_reasons": 0x48}, [("thermal", "critical")]),
        ({"clock_reasons": 0x8}, [("fault", "critical")]),
        ({"clock_reasons": 0x80}, [("fault", "critical")]),
        ({"used_mib": 71_999}, []),
        ({"used_mib": 72_000}, [("memory", "notice")]),
        ({"used_mib": 78_000}, [("memory", "notice")]),
        ({"power_w": 664}, []),
        ({"power_w": 665}, [("power", "notice")]),
        ({"ecc_errors": 4}, [("fault", "critical")]),
        ({"error": "lost: it has fallen off the bus"}, [("fault", "critical")]),
        ({"processes": (GpuProcess(5, 10, uid=1002, user="ml2"),)}, [("trespass", "warning")]),
        (
            {
                "processes": (
                    GpuProcess(5, 10, uid=1002, compute=False),
                    GpuProcess(6, 10, uid=1001),
                    GpuProcess(7, 10, uid=0),
                )
            },
            [],
        ),
    ],
)
def test_each_threshold_raises_once_names_the_job_gives_advice_and_clears(readings, expected):
    life = Life()
    life.after(10)
    assert life.after(20, **readings) == expected
    assert len(life.logged) == len(expected)
    for alert in life.logged:
        assert "python train.py (ml1)" in alert.message and alert.advice and (alert.gpu, alert.job) == (0, "k3f2")
    assert life.after(10) == []


def test_a_reading_that_hovers_at_a_threshold_neither_flickers_nor_is_logged_again():
    life = Life()
    assert [life.after(2, temp_c=heat) for heat in (80, 79, 78, 80, 79)] == [[("thermal", "notice")]] * 5
    assert [life.after(2, temp_c=heat) for heat in (77, 79)] == [[], []]
    life.after(2, temp_c=81)
    assert len(life.logged) == 1


def test_thresholds_are_settings():
    assert Life(limits=AlertSettings(thermal_c=55, idle_after=4)).after(8, util=0) == [
        ("thermal", "notice"),
        ("idle", "notice"),
    ]


def test_memory_warns_only_while_it_still_grows():
    life = Life()
    assert [life.after(4, used_mib=mib) for mib in (76_100, 76_300, 76_500)][-1] == [("memory", "warning")]
    assert life.after(70, used_mib=76_500) == [("memory", "notice")]


def test_idle_grows_with_those_who_wait():
    life = Life()
    assert life.after(30, util=0) == []
    assert life.after(400, util=0) == [("idle", "notice")]
    life.waiting = (WAITER._replace(gpus=("elsewhere",)),)
    assert life.after(2, util=0) == [("idle", "notice")]
    life.waiting = (WAITER._replace(since=life.now),)
    assert life.after(298, util=0) == [("idle", "warning")]
    assert life.after(2, util=0) == [("idle", "critical")]
    assert "idle for over 10m" in life.snapshot.alerts[0].message
    assert life.after(2) == []


def test_a_new_job_does_not_inherit_its_gpus_idle_past():
    life = Life(job=None)
    life.after(100, util=0)
    life.job = JOB._replace(since=life.now)
    assert life.after(28, util=0) == []


def test_an_idle_reservation_matters_only_when_someone_waits():
    life = Life(JOB._replace(kind="reserve"))
    assert life.after(100, util=0) == []
    life.waiting = (WAITER._replace(since=life.now),)
    assert life.after(2, util=0) == [("idle", "warning")]


def test_a_job_starves_only_after_a_minute_of_steps():
    life = Life()
    assert life.after(100, util=20) == []
    life.stepping = True
    assert life.after(58, util=20) == []
    assert life.after(6, util=20) == [("starved", "warning")]
    assert "DataLoader" in life.snapshot.alerts[0].advice
    assert life.after(70, util=33) == [("starved", "warning")]
    assert life.after(30, util=90) == []


def test_a_hang_needs_full_use_idle_power_and_silence_for_two_minutes():
    silent = JOB._replace(progress=Progress(output_at=0))
    life = Life(silent)
    assert life.after(118, util=100, power_w=120) == []
    assert life.after(6, util=100, power_w=120) == [("hang", "critical")]
    assert Life(silent).after(200, util=100, power_w=450) == []
    assert Life(JOB).after(200, util=100, power_w=120) == [], "nobody knows whether an unwatched job prints"
    talking = Life()
    talking.stepping = True
    assert talking.after(200, util=100, power_w=120) == []


def test_only_a_sharing_job_can_overuse():
    def using(mib):
        return (GpuProcess(5, mib, uid=1001, job="k3f2"),)

    assert Life(JOB._replace(shared=True)).after(2, processes=using(9500)) == []
    assert Life(JOB._replace(shared=True)).after(2, processes=using(12_000)) == [("overuse", "warning")]
    assert Life().after(2, processes=using(12_000)) == []


def test_an_idle_process_outside_the_lock_is_named_once_it_keeps_someone_waiting():
    life, notebook = Life(job=None), GpuProcess(5, 9000, uid=1003, user="ml3", cmd="/opt/python /x/kernel.py -f a.json")
    assert life.after(60, util=0, processes=(notebook,)) == []
    life.waiting = (WAITER._replace(since=life.now, obstacles=(Obstacle("held", ("0",), ("ml4",)),)),)
    assert life.after(2, util=0, processes=(notebook,)) == []
    life.waiting = (WAITER._replace(since=life.now, obstacles=(Obstacle("outside", ("0",), pid=notebook.pid),)),)
    assert life.after(2, util=0, processes=(notebook,)) == [("idle", "warning")]
    assert life.logged[0].message == "python kernel.py -f … (ml3, pid 5) has left GPU 0 idle for 1m02s while 1 waits"
    assert life.after(300, util=0, processes=(notebook,)) == [("idle", "critical")]
    assert life.after(2, util=50, processes=(notebook,)) == []


def test_a_second_kind_of_fault_on_a_card_is_news():
    life = Life()
    life.after(4)
    life.after(4, error="lost: it has fallen off the bus")
    life.after(4, ecc_errors=5)
    assert [alert.severity for alert in life.logged] == [100, 95]
