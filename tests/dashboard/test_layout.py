"""Whatever the size and whatever the snapshot holds, the screen is filled exactly and nothing spills."""

from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputop_lock.base.text import clean
from gputop_lock.model import (
    Alert,
    Basis,
    Booking,
    Driver,
    Event,
    EventKind,
    Finding,
    Gpu,
    GpuProcess,
    Job,
    Obstacle,
    ObstacleKind,
    Progress,
)
from gputop_lock.monitor.details import Details, ProcessFacts, TaskFacts
from gputop_lock.monitor.remote.host import Host
from gputop_lock.render.dashboard import colours
from gputop_lock.render.dashboard.pages.hosts import draw_hosts
from gputop_lock.render.dashboard.patches import Patcher
from gputop_lock.render.dashboard.process_table import SORTS
from gputop_lock.render.dashboard.questions import SIGNALS
from gputop_lock.render.dashboard.rows import row_text, row_width
from gputop_lock.render.dashboard.scene import Extras, Memo
from gputop_lock.render.dashboard.screen import draw
from gputop_lock.render.dashboard.targets import process_key, uses_of
from gputop_lock.render.dashboard.view import CHARTS, Page, Question, View
from tests.dashboard.machines import ME, NOW, busy_machine, frame_of, machine, planned_machine, screen_of

texts = st.one_of(
    st.text(max_size=30),
    st.sampled_from(
        ["ls [/data] x", "jax[cuda]", "\x1b[2J", "訓練" * 40, "e\u0301" * 9, "👩‍🔬 x.py", "x" * 900, "-m", " "]
    ),
).map(clean)
readings = st.none() | st.integers(0, 200_000)
ids = st.sampled_from(["a", "b", "c"])
uuids = st.sampled_from(["GPU-0", "GPU-1", "GPU-gone"])


moments = st.none() | st.floats(0, 2**33) | st.floats(NOW - 9000, NOW + 9000)


def built(kind, /, *values, **named):
    """st.builds would make up the other fields of a named tuple too, with text that was never cleaned."""
    return st.builds(lambda *values, **named: kind(*values, **named), *values, **named)


processes = built(GpuProcess, st.integers(1, 5), readings, st.booleans(), user=texts, cmd=texts, job=st.none() | ids)
gpus = built(
    Gpu, st.integers(0, 15), uuids, texts, readings, readings, readings, readings, readings, readings, readings,
    error=st.none() | texts, processes=st.lists(processes, max_size=3).map(tuple),
    instance=st.none() | st.integers(0, 6), split=st.booleans(), unified=st.booleans(),
    drain=st.none() | texts,
)  # fmt: skip
progress = built(
    Progress, st.none() | st.integers(0, 10**15), st.none() | st.floats(), note=texts,
    curve=st.lists(st.floats(), max_size=20).map(tuple),
    findings=st.lists(built(Finding, texts, texts), max_size=1).map(tuple),
    fraction=st.none() | st.floats(0, 9), ends_at=moments, tasks_done=readings, tasks_total=readings,
)  # fmt: skip
jobs = built(
    Job, ids | texts, st.sampled_from([ME, 7, None]), texts, cmd=texts, name=texts, session=texts, reason=texts,
    since=st.floats(0, 2 * NOW), gpus=st.lists(uuids, max_size=2).map(tuple), count=st.integers(0, 99),
    shared=st.booleans(), cap_percent=st.integers(0, 100), lingering=st.booleans(), stalled=st.booleans(),
    time_limit=st.none() | st.floats(0, 1e8), progress=progress,
    kind=st.sampled_from(["run", "reserve", "flock", "plugin"]), batch=st.sampled_from(["", "b"]),
    starts_at=moments, starts_on=st.lists(uuids, max_size=2).map(tuple), length=moments, blocked=st.booleans(),
    length_by=st.sampled_from([None, *get_args(Basis)]), preemptible=st.booleans(),
    delay=st.none() | st.just(Obstacle("on_hold")), priority=st.integers(-9, 9), stored=st.booleans(),
    obstacles=st.lists(built(Obstacle, st.sampled_from(get_args(ObstacleKind))), max_size=2).map(tuple),
)  # fmt: skip
alerts = built(Alert, texts, st.integers(0, 100), texts, texts, st.none() | st.just(0), st.none() | ids)
events = built(
    Event, st.floats(0, 2 * NOW), st.sampled_from(get_args(EventKind)), gpus=st.just(("0",)), job=ids,
    user=texts, name=texts, cmd=texts, cause=texts, seconds=readings, unlocked=st.booleans(),
)  # fmt: skip


def some(strategy, most=4):
    return st.lists(strategy, max_size=most).map(tuple)


snapshots = built(
    machine, host=texts, gpus=some(gpus), running=some(jobs), waiting=some(jobs), alerts=some(alerts),
    events=some(events), problems=some(texts, 1), enabled=st.booleans(), simulated=st.booleans(),
    driver=built(Driver, st.sampled_from(["ok", "none", "error", "stale"]), texts, texts, st.just(NOW - 99)),
    history=st.sampled_from([(), busy_machine().history]), free_at=moments,
    more_waiting=st.dictionaries(texts, st.integers(1, 20_000), max_size=2), without_gpu=some(jobs, 1),
    bookings=some(built(Booking, ids, user=texts, at=moments.filter(bool), gpus=some(uuids)), 2),
)  # fmt: skip
views = st.fixed_dictionaries(
    {"mine_only": st.booleans(), "colour": st.booleans(), "focus": st.sampled_from(["queue", "gpus", "alerts"])}
    | {"chart": st.sampled_from(CHARTS)}
)


def assert_fills(frame, width, height):
    assert len(frame.rows) == height
    for row in frame.rows:
        assert row_width(row) == width, row_text(row)
        assert "\x1b" not in row_text(row)


@settings(max_examples=60)
@given(snapshots, views, st.integers(1, 220), st.integers(1, 70))
def test_any_snapshot_fills_any_screen_exactly(snapshot, view, width, height):
    for size in ((width, height), (24, 8), (44, 40), (120, 36)):
        assert_fills(frame_of(snapshot, *size, **view), *size)


facts = built(
    ProcessFacts, st.integers(1, 5), st.just(9), st.integers(1, 5), st.just(ME), texts, texts, texts, st.just(NOW),
    st.just(3), readings, st.integers(0, 10**7),
)  # fmt: skip
tasks = built(TaskFacts, texts, st.sampled_from(["done", "failed", "running"]) | texts, cause=texts, seconds=readings)
details = built(
    Details, some(facts), texts, texts, st.none() | some(st.tuples(texts, texts)), st.none() | some(texts), some(tasks),
    texts,
)  # fmt: skip
menu = dict.fromkeys(["h", "f", "l", "p", "e", "enter"], "put it first of yours")
questions = built(Question, st.just(Page()), texts, some(texts, 2), st.sampled_from([SIGNALS, menu]), texts, texts)


@settings(max_examples=30)
@given(snapshots, st.none() | details, st.none() | questions, st.sampled_from(list(SORTS)), st.data())
def test_every_other_page_fills_any_screen_exactly(snapshot, details, question, sort, data):
    keys = [*uses_of(snapshot), *map(process_key, details.processes if details else ()), "pid 1 "]
    pages = [Page("processes"), Page("history"), Page("gpu", "GPU-0"), Page("process", keys[0]), Page("job", "")]
    pages += [Page("job", job.id) for job in (*snapshot.running[:1], *snapshot.waiting[:1])]
    pages += [Page("batch", f"{uid} b") for uid in (ME, 7)]
    states = st.sampled_from(["ok", "slow", "dead", "connecting"])
    hosts = [
        Host(name, data.draw(states), snapshot.host, data.draw(st.sampled_from([snapshot, None]))) for name in "ab"
    ]
    extras = Extras(None, details, lambda *_: None)
    for size in (data.draw(st.tuples(st.integers(1, 220), st.integers(1, 70))), (20, 5), (44, 40), (120, 36)):
        for page in pages:
            assert_fills(frame_of(snapshot, *size, extras, page=page, question=question, sort=sort), *size)
        view = View(page=Page("hosts"), typing=bool(question), filter=question.title if question else "")
        assert_fills(draw_hosts(hosts, view, NOW, "1.0", *size), *size)


@pytest.mark.parametrize("size", [(24, 8), (44, 40), (80, 24), (120, 36)])
def test_plots_fill_their_panes_exactly(size):
    for page in (Page("history"), Page("gpu", "GPU-0"), Page("job", "k0f0")):
        assert_fills(frame_of(busy_machine(8), *size, page=page), *size)
    plots = screen_of(busy_machine(8), *size, page=Page("history"))
    assert size == (24, 8) or all(name in plots for name in ("Memory", "Utilisation", "Power", "Temperature", "80G"))


@pytest.mark.parametrize("count", [1, 3, 8, 16])
def test_every_size_shows_a_meter_a_job_the_warning_and_that_it_is_simulated(count):
    snapshot = busy_machine(count)._replace(simulated=True, history=busy_machine(count).history[::20])
    for width in (24, 31, 44, 57, 72, 80, 101, 120, 200):
        for height in (8, 9, 12, 13, 17, 24, 31, 36, 60):
            frame = frame_of(snapshot, width, height)
            assert_fills(frame, width, height)
            assert {"gpus", "queue", "alerts"} <= {pane.name for pane in frame.panes}, (width, height)
            assert "SIMULATED" in row_text(frame.rows[0])
            assert_fills(frame_of(snapshot, width, height, page=Page("help")), width, height)


@pytest.mark.parametrize(("count", "width", "height"), [(8, 80, 24), (16, 80, 24), (16, 44, 40), (16, 120, 36)])
def test_all_meters_and_charts_fit_with_the_queue_and_warnings(count, width, height):
    panes = {pane.name: pane for pane in frame_of(busy_machine(count), width, height).panes}
    assert panes["gpus"].height * panes["gpus"].columns == count
    assert panes["charts"].lines <= panes["charts"].height
    screen = screen_of(busy_machine(count), width, height)
    assert "#1" in screen and "needs 1 more GPU" in screen and "▲ llama-sft" in screen


def test_charts_shrink_before_six_jobs_are_cut_short():
    whole = busy_machine(8)
    screen = screen_of(whole._replace(running=whole.running[:4]), 80, 24)
    assert "not shown" not in screen and "Memory by job" in screen


def test_the_header_keeps_every_alarm_at_the_smallest_size():
    snapshot = busy_machine()._replace(
        simulated=True,
        enabled=False,
        driver=Driver("stale", "no answer", None, NOW - 42),
        alerts=(Alert("nan", 95, "loss is NaN"),),
    )
    assert screen_of(snapshot, 24, 8).splitlines()[0].split() == ["SIMULATED", "◆1", "42s", "off"]


def cells_of(rows):
    return [[(glyph, style) for text, style in row for glyph in text] for row in rows]


@pytest.mark.parametrize(
    ("whole", "chart", "size"),
    [(busy_machine(), "charts", (120, 36)), (planned_machine(), "timeline", (160, 50))],
    ids=["memory", "timeline"],
)
def test_a_kept_memo_changes_nothing_and_patches_rebuild_each_frame(whole, chart, size):
    memo, view, patcher = Memo(), View(chart=chart), Patcher()
    shown = None
    for at in range(int(NOW) - 330, int(NOW) - 290):
        snapshot = whole._replace(at=at, history=tuple(each for each in whole.history if each.at <= at))
        view = view._replace(job_colours=colours.assign(view.job_colours, snapshot))
        rows = draw(snapshot, view, *size, memo).rows
        assert rows == draw(snapshot, view, *size).rows
        cells = cells_of(shown or rows)
        for y, x, text, style in patcher.patches(shown or rows, rows, range(len(rows))):
            cells[y][x : x + len(text)] = [(glyph, style) for glyph in text]
        assert cells == cells_of(rows)
        shown = rows


def test_a_second_on_a_steady_machine_repaints_only_the_clocks():
    before = busy_machine()
    old, new = (frame_of(snapshot).rows for snapshot in (before, before._replace(at=NOW + 1)))
    written = [text for _, _, text, _ in Patcher().patches(old, new, range(len(new)))]
    assert written and all(text.isdigit() for text in written)
