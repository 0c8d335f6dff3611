"""Each job's colour."""

import random
import re

from gputop_lock.model import Event, JobLabel
from gputop_lock.render.dashboard import colours
from gputop_lock.render.dashboard.style import JOB_COLOURS, JOB_TEXTURES, MUTED, UNOWNED_TEXTURE, CellStyle
from gputop_lock.tui.styles import Styles
from tests.dashboard.machines import NOW, gpu, job, machine, sample, screen_of


def moments_of_a_day(names, seed=1):
    """A Snapshot for each time that a job on one of four GPUs ends, and the next one starts."""
    dice, running, events = random.Random(seed), {}, []
    for number, name in enumerate(names):
        at, index = NOW + 60 * number, dice.randrange(4)
        if old := running.get(index):
            seconds = at - old.since
            events.append(Event(at, "ran", old.uid, old.user, old.id, old.name, gpus=(str(index),), seconds=seconds))
        running[index] = job(f"j{number}", index, name=name, since=at)
        yield machine(at=at, gpus=tuple(map(gpu, range(4))), running=tuple(running.values()), events=tuple(events))


def test_a_dashboard_that_opens_later_shows_the_same_colours():
    known = {}
    for snapshot in moments_of_a_day(f"run-{number % 17}" for number in range(60)):
        known = colours.assign(known, snapshot)
        assert colours.assign({}, snapshot) == known
        assert len({known[each.id] for each in snapshot.running}) == len({each.name for each in snapshot.running})


def test_a_job_keeps_its_colour_and_the_long_ended_are_forgotten():
    known = {}
    for newest in range(600):
        running = tuple(job(f"j{each}", 0) for each in range(max(0, newest + 1 - len(JOB_COLOURS)), newest + 1))
        now = colours.assign(known, machine(running=running))
        assert all(now[each] == known[each] for each in now.keys() & known.keys())
        assert len({now[each.id] for each in running}) == len(running)
        known = now
    assert "j500" in known and "j0" not in known


def test_one_persons_jobs_of_one_name_share_a_colour():
    running = [job(f"j{at}", at, uid=1001 + at // 3, name="tasks.jsonl") for at in range(4)]
    places = colours.assign({}, machine(running=tuple(running)))
    assert places["j0"] == places["j1"] == places["j2"] != places["j3"]


def test_past_runs_of_one_name_share_a_colour():
    runs = [sample(500 - 100 * at, **{f"j{at}": 1024}) for at in range(4)]
    titles = ("sft", "eval", "sft", "eval")
    history = tuple(run._replace(jobs={f"j{at}": JobLabel(titles[at], "ml1")}) for at, run in enumerate(runs))
    places = colours.assign({}, machine(gpus=(gpu(0),), history=history, running=(job("now", 0, name="sft"),)))
    assert places["now"] == places["j0"] == places["j2"] != places["j1"] == places["j3"]


def test_among_sixteen_colours_no_job_looks_like_another_or_like_nobodys():
    styles = Styles(True, "standard")
    codes = [styles.written([(0, -1, "", style)]) for style in (*map(CellStyle, JOB_COLOURS), MUTED)]
    assert len(set(codes)) == len(codes)
    assert all(re.match(r"\x1b\[0;[39][2-6]m", code) for code in codes[:-1])


def test_without_colour_jobs_differ_by_texture():
    snapshot = machine(gpus=(gpu(0, ("a", 20480), ("b", 20480), used_mib=60000),), running=(job("a", 0), job("b", 0)))
    bar = screen_of(snapshot, colour=False).splitlines()[2].split()[3]
    assert len(set(bar) & set(JOB_TEXTURES)) == 2 and UNOWNED_TEXTURE in bar
