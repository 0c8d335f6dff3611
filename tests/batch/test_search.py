"""Which points a sweep tries, and when it gives up. The runner's part is played here."""

import itertools
from collections import Counter
from pathlib import Path

import pytest

from gputop_lock.batch.sweep.search import Search
from gputop_lock.batch.sweep.spec import read_spec, spec_warnings
from gputop_lock.batch.tasks import Needs, Outcome
from gputop_lock.errors import UsageError

FIFTEEN = 'parameters.x = { low = 0.1, high = 0.55, step = 0.1 }\nparameters.y = [1, true, "a"]\n'
POINTS = Counter(map(repr, itertools.product([0.1, 0.2, 0.3, 0.4, 0.5], [1, True, "a"])))
SEARCHES = "tpe", "grid", "random"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "s.toml").write_text(text if "command" in text else f'command = "run"\n{text}')
        return read_spec(str(tmp_path / "s.toml"))

    return read


@pytest.fixture
def begin(read, tmp_path):
    return lambda text: Search(read(text), str(tmp_path), "")


def end(search, task, failure=""):
    """The lower its x, the better a trial does, which draws TPE back to the same points."""
    trial = search.trials[int(task.id.removeprefix("trial-"))]
    Path(task.log).write_text(failure.format(**trial.params) or f"step 1 loss {trial.params['x']}\n")
    search.finished(task, Outcome("failed", "exit status 1", 1, 0, 1) if failure else Outcome("done", "", 0, 0, 1))


def run(search, at_once=1, failure=""):
    while tasks := list(filter(None, (search.take(Needs()) for _ in range(at_once)))):
        for task in tasks:
            end(search, task, failure)
    return search.trials


def points(trials):
    return Counter(repr(tuple(trial.params.values())) for trial in trials)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("at_once", [1, 4, 15])
def test_fifteen_trials_try_fifteen_points_once_each(begin, search, at_once):
    assert points(run(begin(f'search = "{search}"\ntrials = 15\n{FIFTEEN}'), at_once)) == POINTS


@pytest.mark.parametrize("search", SEARCHES)
def test_a_resumed_sweep_knows_its_points_and_repeats_them_evenly(begin, search):
    run(begin(f"trials = 7\n{FIFTEEN}"))
    assert points(run(begin(f'search = "{search}"\ntrials = 15\n{FIFTEEN}'))) == POINTS
    assert points(run(begin(f'search = "{search}"\ntrials = 30\n{FIFTEEN}'))) == POINTS + POINTS


@pytest.mark.parametrize("search", SEARCHES)
def test_points_that_depend_on_others_or_fail_are_tried_once(begin, search):
    space = 'parameters.x = [0, 4, 6]\nparameters.p = { divisors_of = "x" }\n'
    trials = run(begin(f'search = "{search}"\ntrials = 8\n{space}'))
    assert points(trials) == Counter(map(repr, [(0,), (4, 1), (4, 2), (4, 4), (6, 1), (6, 2), (6, 3), (6, 6)]))


def test_tpe_stays_near_its_best_points_once_it_has_tried_them(begin):
    trials = run(begin("trials = 40\nseed = 1\nparameters.x = { low = 1, high = 200 }"))
    assert len(points(trials)) == 40
    assert sum(trial.params["x"] <= 50 for trial in trials[20:]) >= 15


def test_a_grid_has_a_trial_for_each_point_and_spare_trials_get_a_notice(read):
    assert read(f'search = "Grid"\n{FIFTEEN}').trials == 15
    assert list(spec_warnings(read(f"trials = 15\n{FIFTEEN}"))) == []
    assert next(spec_warnings(read(FIFTEEN))).startswith("20 trials for 15 points")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('search = "best"\nparameters.x = [1]', "line 2: search: must be"),
        ('search = "grid"\n[parameters]\nx = { low = 0.0, high = 1.0 }', "line 4: parameters.x: a grid needs"),
        ('search = "grid"\nparameters.x = { low = 0, high = 1000000000000 }', "line 2: search: .* limit of 100,000"),
        ('cwd = "absent"\nparameters.x = [1]', "line 2: cwd: there is no folder"),
        ('cwd = "{x}"\nparameters.x = [1]', "line 2: cwd: unknown placeholder"),
    ],
)
def test_a_fault_is_named_with_its_line(read, text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


def test_a_cwd_is_part_of_what_makes_trials_comparable(begin, read):
    run(begin(f"trials = 1\n{FIFTEEN}"))
    with pytest.raises(UsageError, match="the spec has changed"):
        begin(f'cwd = "."\n{FIFTEEN}')
    assert "use {trial_dir}" in next(spec_warnings(read(f'cwd = "."\ntrials = 1\nmetric.file = "out"\n{FIFTEEN}')))


@pytest.mark.parametrize("mended", ["", 'command = "other"\n'])
@pytest.mark.parametrize("failure", ["a module is missing", "no option --x={x} --y={y}", "{y} is" + " long" * 50])
def test_a_broken_sweep_stops_and_loses_no_point(begin, tmp_path, failure, mended):
    assert len(run(begin(f"trials = 15\n{FIFTEEN}"), failure=failure)) == 5
    trials = run(begin(f"{mended}trials = 15\n{FIFTEEN}"))
    assert (points(trials), {trial.state for trial in trials}) == (POINTS, {"complete"})
    assert (tmp_path / "trials/0004.stopped-1/trial.log").exists()
    assert not begin(f"{mended}trials = 15\n{FIFTEEN}").wanted()


@pytest.mark.parametrize(("key", "failure"), [("give_up_after = 0", "broken"), ("", "loss is nan")])
def test_failures_that_are_put_down_to_the_parameters_stop_nothing(begin, key, failure):
    assert len(run(begin(f"{key}\ntrials = 8\n{FIFTEEN}"), failure=failure)) == 8


def test_quick_failures_stop_nothing_while_a_first_trial_runs(begin):
    search = begin(FIFTEEN)
    first, *others, last = (search.take(Needs()) for _ in range(8))
    for task in others:
        end(search, task, "out of memory")
    assert search.wanted()
    end(search, first, "out of memory")
    assert not search.wanted()
    end(search, last, "something else")
    assert search.wanted()


def test_a_sweep_in_the_projects_folder_says_why_it_stopped_and_resumes(runs):
    runs.spec("""
        command = "cat score.txt >{trial_dir}/out"
        cwd = "."
        search = "grid"
        parallel = 1
        give_up_after = 2
        parameters.x = [1, 2, 3]
        metric = { file = "out", pattern = '.+' }
    """)
    report = runs.run(status=1)
    assert (len(report["trials"]), "score.txt" in report["shared_failure"]) == (2, True)
    assert f"failed the same way: {report['shared_failure']}" in runs.stderr
    (runs.work / "score.txt").write_text("7\n")
    assert [trial["value"] for trial in runs.run()["trials"]] == [7, 7, 7]


def test_a_sweep_that_the_first_release_began_goes_on_to_the_untried_points(runs, machine, released):
    spec = 'command = "echo loss={x}"\ngpus = 0\nseed = 1\nparameters.x = { low = 1, high = 4 }\n'
    runs.spec(f"trials = 1\n{spec}")
    assert machine.call(released, "sweep", "sweep.toml").returncode == 0
    begun = (runs.state / "trials/0000/trial.json").read_text()
    assert sorted(trial["value"] for trial in runs.spec(f"trials = 4\n{spec}").run()["trials"]) == [1, 2, 3, 4]
    assert (runs.state / "trials/0000/trial.json").read_text() == begun
