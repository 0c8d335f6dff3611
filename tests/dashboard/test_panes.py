"""What each pane says."""

import re

import pytest

from gputop_lock.base.titles import short_command
from gputop_lock.model import Alert, Driver, Event, Finding, GpuProcess, Obstacle, Progress
from gputop_lock.monitor.remote.host import Host
from gputop_lock.render.dashboard.changes import news
from gputop_lock.render.dashboard.clock import clock
from gputop_lock.render.dashboard.pages.hosts import draw_hosts
from gputop_lock.render.dashboard.rows import row_text
from gputop_lock.render.dashboard.style import BAD, MUTED, PLAIN, WARN
from gputop_lock.render.dashboard.view import Page, View
from gputop_lock.render.status_text import status_text
from gputop_lock.render.wording import loss_figure, short_model
from tests.dashboard.machines import ME, NOW, busy_machine, frame_of, gpu, job, line_with, machine, screen_of
from tests.dashboard.made_up_servers import SERVERS, server


def words(line):
    return " ".join(word for word in line.lstrip("│▸").split() if word.strip("│▆▁━─╎"))


def test_a_meter_gives_the_readings_and_the_holder():
    assert words(screen_of(busy_machine()).splitlines()[2]) == "0 H100 62.4/80.0G 96% 71° 612/700W ● you llama-sft"


def test_a_meter_is_split_by_job_in_the_colours_of_the_queue():
    snapshot = machine(
        gpus=(gpu(0, ("a", 20480), ("b", 10240), used_mib=40960),),
        running=(job("a", 0, shared=True, cap_percent=75), job("b", 0, shared=True)),
    )
    rows = frame_of(snapshot).rows
    bar = [(len(text), style.colour) for text, style in rows[2] if "▆" in text]
    marks = [style.colour for row in rows[4:] for text, style in row if "◐" in text]
    assert [colour for _, colour in bar] == [*marks, MUTED.colour, marks[0]]  # the last is utilisation
    assert bar[0][0] == pytest.approx(2 * bar[1][0], abs=2)
    assert "╎" in row_text(rows[2])


@pytest.mark.parametrize(
    ("width", "owners", "shown"),
    [
        (120, (1002, ME), "◐ ml2 j0.py + you j1.py"),
        (80, (1002, ME), "◐ ml2 + you"),
        (44, (1002, ME), "◐ ml2+you"),
        (44, (1002, ME, 1003), "◐ ml2 +2"),
        (120, (1002, 1002), "◐ ml2 j0.py, j1.py"),
        (80, (1002,) * 4, "◐ ml2 · 4 jobs"),
        (44, (1002,) * 4, "◐ ml2"),
    ],
)
def test_a_shared_gpu_names_its_owners(width, owners, shown):
    running = tuple(job(f"j{at}", 0, uid=uid, shared=True) for at, uid in enumerate(owners))
    assert words(screen_of(machine(gpus=(gpu(0),), running=running), width).splitlines()[2]).endswith(shown)


def test_odd_hardware():
    unknown = dict.fromkeys(("used_mib", "total_mib", "util", "temp_c", "power_w"))
    instance = gpu(2, name="NVIDIA H100 MIG 1g.10gb", total_mib=10240)._replace(instance=0, uuid="MIG-0")
    gpus = (
        gpu(0, **unknown),
        gpu(1, error="lost: it has fallen off the bus"),
        gpu(2, split=True, util=None),
        instance,
        gpu(3, name="NVIDIA GB10", unified=True, used_mib=2048, total_mib=None),
    )
    lines = [words(line) for line in screen_of(machine(gpus=gpus)).splitlines()[2:7]]
    assert lines == [
        "0 H100 – – – – ○ free",
        "1 H100 ✗ lost: it has fallen off the bus",
        "2 H100 MIG · 1 instance – 31° 70/700W",
        "2:0 1g.10gb 0.0/10.0G 0% 31° 70/700W ○ free",
        "3 GB10 unified memory 2.0G 0% 31° 70/700W ○ free",
    ]


def test_without_a_gpu_it_says_why_and_the_queue_is_one_slot():
    screen = screen_of(machine(driver=Driver("none", "No NVIDIA driver is installed."), running=(job("a"),)), 80, 24)
    assert "No NVIDIA driver is installed." in screen and "--demo" in screen
    assert "slot held" in screen and "python a.py" in screen


def test_a_stale_driver_and_own_problems_are_shown():
    stale = Driver("stale", "The driver does not answer.", None, NOW - 75)
    screen = screen_of(busy_machine()._replace(driver=stale, problems=("The state folder is read-only.",)))
    assert "readings 1m15s old" in screen.splitlines()[0]
    assert "▲ The driver does not answer." in screen and "▲ The state folder is read-only." in screen


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({"progress": Progress(4210, 0.8124, 3, (3, 2, 1))}, "step 4,210 loss 0.812 ▇▄▁"),
        ({"progress": Progress(410, 0.8, findings=(Finding("nan", "loss is NaN"),))}, "step 410 ◆ loss NaN"),
        ({"progress": Progress(note="task 12 of 400")}, "task 12 of 400"),
        ({"stalled": True}, "▲ stopped"),
        ({"lingering": True}, "△ lingering"),
        ({"kind": "reserve", "time_limit": 3600}, f"limit {clock(NOW + 3525, NOW)} reserved"),
        ({"kind": "flock"}, "plain flock"),
    ],
)
def test_a_holder_says_how_it_is_doing(fields, shown):
    screen = screen_of(machine(gpus=(gpu(0, ("k3f2", 2048)),), running=(job("k3f2", 0, **fields),)))
    assert words(line_with(screen, "1m15s")) == f"● k3f2 you 0 2.0G 1m15s python k3f2.py {shown}"


@pytest.mark.parametrize(("key", "shown"), [("trespass:0:1002", "▲ trespassed on"), ("trespass:1:a", "▲ off its GPUs")])
def test_the_victim_of_a_trespass_is_told_from_the_trespasser(key, shown):
    snapshot = machine(gpus=(gpu(0),), running=(job("a", 0),), alerts=(Alert("trespass", 60, "", job="a", key=key),))
    assert words(line_with(screen_of(snapshot), "1m15s")).endswith(shown)


def test_waiters_and_outsiders():
    outsider = GpuProcess(4242, 30720, uid=1002, user="ml2", cmd="python notebook.py")
    waiting = (job("w1", 0, 1, uid=1003, reason="GPU 0 is busy"), job("w2", 1, stalled=True))
    screen = screen_of(machine(gpus=(gpu(0, processes=(outsider,), used_mib=30720), gpu(1)), waiting=waiting))
    assert words(line_with(screen, "w1.py")) == "#1 w1 ml3 1× 1m15s python w1.py GPU 0 is busy"
    assert "stopped" in line_with(screen, "w2.py")
    assert words(line_with(screen, "notebook")) == "◇ ml2 0 30.0G python notebook.py outside the lock · pid 4242"
    assert "◇ ml2 · outside the lock" in screen.splitlines()[2]


def test_sessions_are_named_only_where_one_person_has_several():
    running = (job("a", 0, session="ab12"), job("b", 0, session="cd34"), job("c", 0, uid=1002, session="ef56"))
    screen = screen_of(machine(gpus=(gpu(0),), running=running))
    assert "you·ab12" in screen and "you·cd34" in screen and "ef56" not in screen


def test_my_place_stays_in_sight_in_a_long_queue():
    waiting = tuple(job(f"w{place}", 0, uid=ME if place == 400 else 1002) for place in range(1, 501))
    screen = screen_of(busy_machine(8)._replace(waiting=waiting), 80, 24)
    assert (
        "w1.py" in screen
        and "#400" in line_with(screen, "w400.py")
        and re.search(r"500 waiting · \d+ not shown", screen)
    )


def test_the_log_is_newest_first_and_can_be_only_mine():
    alerts = (
        Event(NOW - 60, "alert", 1002, "ml2", cause="a hangs", severity=90, owner_uid=ME),
        Event(NOW - 5, "alert", ME, "ml1", cause="b hangs", severity=90, owner_uid=1002),
    )
    snapshot = machine(events=(*busy_machine().events, *alerts))
    lines = [words(line) for line in screen_of(snapshot, 80, 24).splitlines()]
    first = lines.index("◆ b hangs now")
    assert lines[first + 1 : first + 5] == [
        "◆ a hangs 1m ago",
        "✓ you python prep.py · 3m12s 2m ago",
        "✗ ml2 python big.py · out of memory · 41s 9m ago",
        "⊘ you pytest -m gpu · GPU 0 is held by ml2 14m ago",
    ]
    mine = screen_of(snapshot, 80, 24, mine_only=True)
    assert "a hangs" in mine and "prep.py" in mine and "b hangs" not in mine and "big.py" not in mine


def test_warnings_carry_advice_and_notices_are_quiet():
    assert "Try more DataLoader workers" in screen_of(busy_machine())
    spans = [span for row in frame_of(busy_machine()).rows for span in row]
    assert ("GPU 0 is at 84°C", MUTED) in spans


def test_one_notice_about_several_gpus_is_given_once():
    alerts = tuple(
        Alert("memory", 25, f"GPU {at} memory is {91 + at // 3}% full · a (ml1)", "Lower the batch.", at, "a")
        for at in range(4)
    )
    snapshot = machine(gpus=tuple(map(gpu, range(4))), running=(job("a", 0, 1, 2, 3),), alerts=alerts)
    for page in (Page(), Page("job", "a")):
        screen = screen_of(snapshot, page=page)
        assert "GPU 0-2 memory is 91% full · a (you)" in screen and "GPU 3 memory is 92%" in screen
        assert screen.count("memory is") == 2


def test_only_new_critical_alerts_and_my_own_refusals_are_news():
    warning = Alert("idle", 60, "idle for 1m", key="idle:0")
    critical = warning._replace(severity=85, message="idle for 5m")
    refusals = (
        Event(NOW, "refused", ME, "ml1", "a", cause="held by ml1"),
        Event(NOW, "refused", 1002, job="b", cause="theirs"),
    )
    before, after = machine(alerts=(warning,)), machine(alerts=(critical,), events=refusals)
    assert [toast.message for toast in news(before, after)] == ["idle for 5m", "held by you"]
    assert news(after, after._replace(alerts=(critical._replace(message="idle for 6m"),))) == []
    assert "◆ idle for 5m" in screen_of(after).splitlines()[0]


def test_a_side_pane_shows_all_my_waiters_before_more_of_the_others():
    waiting = tuple(
        job(f"w{place}", 0, uid=ME if place in (9, 12, 15) else 1002, obstacles=(Obstacle("behind", place=1),))
        for place in range(1, 21)
    )
    screen = screen_of(busy_machine()._replace(waiting=waiting), 44, 42)
    assert "not shown" in screen and all("behind" in line_with(screen, f"w{place}.py") for place in (9, 12, 15))


def test_a_silent_or_faulty_card_does_not_pass_for_free():
    silent = gpu(0).without_readings()
    snapshot = machine(gpus=(silent, gpu(1), gpu(2)), driver=Driver("stale"), alerts=(Alert("fault", 95, "x", gpu=1),))
    rows = [line for line in screen_of(snapshot).splitlines() if "H100" in line]
    assert ["not answering" in rows[0], "faulty" in rows[1], "○ free  " in rows[2]] == [True] * 3
    states = [line.split("  ")[-1] for line in status_text(snapshot).splitlines() if "H100" in line]
    assert states == ["not locked, and not answering", "free, but faulty", "free"]


@pytest.mark.parametrize(
    ("room", "shown"),
    [
        (50, "torchrun --nproc_per_node 2 train.py --lr 3e-4"),
        (30, "torchrun … train.py --lr 3e-4"),
        (22, "torchrun … train.py …"),
        (9, "train.py"),
        (5, "trai…"),
    ],
)
def test_a_command_gives_way_but_keeps_its_script(room, shown):
    assert short_command("/opt/bin/torchrun --nproc_per_node 2 /home/ml1/train.py --lr 3e-4", room) == shown


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("GPU 0,1 held by ml2, ml1; GPU 2 shared by ml1", "GPU 0,1 held by ml2, you; GPU 2 shared by you"),
        ("behind #1, a job of ml1 (GPU 0 held by ml10)", "behind #1, a job of yours (GPU 0 held by ml10)"),
        ("in use outside the lock by ml1 (pid 7)", "in use outside the lock by you (pid 7)"),
        ("ml1-sft (ml1) hangs; /home/ml1/a.py (ml1, pid 7)", "ml1-sft (you) hangs; /home/ml1/a.py (you, pid 7)"),
        ("made by ml1 (ml1.b) is held by ml1-x", "made by ml1 (ml1.b) is held by ml1-x"),
    ],
)
def test_my_login_becomes_you_and_nothing_else_does(said, shown):
    assert shown in screen_of(machine(gpus=(gpu(0),), waiting=(job("w1", 0, reason=said),)), 180, 30)


def test_a_gpu_in_detail():
    readings = {"fan_percent": 61, "core_mhz": 1200, "core_max_mhz": 1980, "clock_reasons": 0x24, "ecc_errors": 2}
    instance = gpu(0, ("a", 2048), name="NVIDIA H100 MIG 1g.10gb", total_mib=10240)._replace(instance=0, uuid="MIG-0")
    snapshot = machine(gpus=(gpu(0, split=True, **readings), instance), running=(job("a", gpus=("MIG-0",)),))
    for size in ((120, 36), (80, 24), (44, 40)):
        screen = screen_of(snapshot, *size, page=Page("gpu", "GPU-0"), focus="processes")
        for fact in ("61%", "1200 MHz of 1980", "▲ heat", "power cap", "2 uncorrected errors", "1g.10gb · 2.0G/10.0G"):
            assert fact in screen, screen
        assert "0:0" in line_with(screen, "▸100")


def test_a_need_that_nobody_declared_is_never_shown():
    default = {"need_mib": 1024, "declared": False}
    snapshot = machine(
        gpus=(gpu(0, ("alone", 61000)), gpu(1, ("sharer", 9000))),
        running=(job("alone", 0, **default), job("sharer", 1, shared=True, **default)),
        waiting=(job("waiter", 0, **default),),
        events=(Event(NOW, "ran", job="ended", need_mib=1024, peak_mib=61000),),
    )
    for page in (Page(), *(Page("job", name) for name in ("alone", "sharer", "waiter", "ended"))):
        assert "1.0G" not in screen_of(snapshot, page=page)


def test_a_job_that_has_its_gpu_alone_may_fill_it():
    snapshot = machine(gpus=(gpu(0, ("a", 12288)),), running=(job("a", 0, need_mib=8192),))
    rows = frame_of(snapshot, page=Page("job", "a")).rows
    assert not {style for row in rows for _, style in row} & {BAD, WARN}
    assert "12.0G · 8.0G declared" in line_with("\n".join(map(row_text, rows)), "Memory  ")


def test_a_stopped_holder_says_so_everywhere():
    snapshot = machine(gpus=(gpu(0),), running=(job("a", 0, stalled=True),))
    assert "● you stopped" in screen_of(snapshot).splitlines()[2]
    assert "▲ stopped" in screen_of(snapshot, 44, 40)
    details = screen_of(snapshot, page=Page("job", "a"))
    assert "stopped" in line_with(details, "State") and "keeps its GPUs" in details and "passed over" not in details


def test_a_job_that_hid_its_failure_gets_no_tick():
    snapshot = machine(events=(Event(NOW, "ran", job="a", name="sft", cause="loss is NaN", exit_status=0),))
    assert words(line_with(screen_of(snapshot, 80, 24), "sft")).startswith("▲ ? sft · loss is NaN")
    assert "▲ ran" in screen_of(snapshot, page=Page("job", "a"))


def test_routine_events_in_a_row_share_a_line_except_under_a_filter():
    kinds = ["ran"] * 3 + ["failed"] * 2 + ["ran"] * 12
    snapshot = machine(events=tuple(Event(NOW - 30 + at, kind, name="sweep") for at, kind in enumerate(kinds)))
    lines = [words(line) for line in screen_of(snapshot, 80, 40).splitlines() if "sweep" in line]
    assert lines == ["✓ ? sweep · 12 times now", *["✗ ? sweep · failed now"] * 2, "✓ ? sweep · 3 times now"]
    assert screen_of(snapshot, 80, 40, filter="sweep").count("✓ ? sweep") == 15


@pytest.mark.parametrize("width", [60, 80, 100, 128, 200])
def test_the_queue_has_headings_above_its_columns(width):
    screen = screen_of(busy_machine(), width, 40)
    heading, row = line_with(screen, "Queue"), line_with(screen, "4m10s")
    assert heading.index("GPU") == row.index("2×") and heading.index("time") + 4 == row.index("4m10s") + 5
    assert width < 80 or heading.index("memory") + 6 == row.index("40.0G") + 5
    assert width < 100 or heading.index("user") == row.index("ml3")


def test_a_narrow_header_still_uses_words():
    assert "on  2 waiting " in screen_of(busy_machine()._replace(simulated=True), 44, 40).splitlines()[0]


def test_step_loss_and_curve_line_up_at_every_width():
    shapes = (Progress(7, 12.5, 13, (3, 1)), Progress(123456, 0.5, 3, (3, 2, 1) * 9), Progress(None, 1234, 2, (2, 1)))
    running = tuple(job(f"j{at}", 0, progress=shape) for at, shape in enumerate((*shapes, shapes[0])))
    snapshot = machine(gpus=(gpu(0),), running=running, alerts=(Alert("starved", 55, "slow", job="j3"),))
    for width in range(74, 200, 3):
        rows = [line for line in screen_of(snapshot, width, 30).splitlines() if "1m15s" in line]
        for part, least in ((r"step", 0), (r"12\.50|0\.500|1234 ", 3), (r"[▁-▇]", 0)):
            starts = [found.start() for row in rows if (found := re.search(part, row))]
            assert len(set(starts)) <= 1 and len(starts) >= least, "\n".join(rows)
        assert "▲ starved" in rows[3]
    assert "step 7 loss 12.50 ▲ starved" in words(line_with(screen_of(snapshot, 80, 24), "▲ starved"))


def test_memory_over_what_was_declared_stands_out():
    snapshot = machine(gpus=(gpu(0, ("a", 12288)),), running=(job("a", 0, need_mib=8192, shared=True),))
    spans = [span for row in frame_of(snapshot, page=Page("job", "a")).rows for span in row]
    assert {("12.0G", BAD), (" of 8.0G declared", PLAIN), ("150%", BAD)} <= set(spans)


def test_each_server_shows_its_free_gpus_or_its_trouble():
    live = server(*SERVERS["node3"])
    hosts = [
        Host("near", "ok", "", live, NOW, "9.9"),
        Host("slow", "slow", "", live, NOW - 7),
        Host("old", "other version", "upgrade it [there]"),
        Host("new"),
    ]
    screen = "\n".join(map(row_text, draw_hosts(hosts, View(page=Page("hosts")), NOW, "1.0", 120, 36).rows))
    assert "3 of 4 GPUs free · 3 not answering" in screen
    assert [words(line) for line in screen.splitlines()[3:7]] == [
        "near 3/4 now ● ○ ○ ○ A100 80.0G 24% 1 0 gpulock 9.9",
        "slow ▲ slow · last heard 7s ago",
        "old ✗ other version · upgrade it [there]",
        "new … connecting",
    ]


def test_short_forms():
    names = ("NVIDIA A100-SXM4-80GB", "NVIDIA GeForce RTX 4090", "Tesla V100-PCIE-16GB", "NVIDIA H200 NVL")
    assert [short_model(name) for name in names] == ["A100", "RTX 4090", "V100", "H200"]
    losses = (0.8126, 2.0, 11.256, 9.99996, 1234.5, 0.00031, -1.234, 4e9)
    assert " ".join(map(loss_figure, losses)) == "0.813 2.000 11.26 10.00 1234 0.00031 -1.23 4e+09"
