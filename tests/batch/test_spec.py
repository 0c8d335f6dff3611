"""Reading a sweep's spec, filling in its values, and reading a trial's result."""

import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gputop_lock.batch.sweep.objective import Metric, Objective
from gputop_lock.batch.sweep.placeholders import fill_command, fill_template
from gputop_lock.batch.sweep.spec import read_spec, spec_warnings
from gputop_lock.batch.sweep.study import Study
from gputop_lock.errors import UsageError
from gputop_lock.render.value_plots import sweep_plot

START = 'command = "run {x}"\n[parameters]\nx = { low = 1, high = 9 }\n'


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "s.toml").write_bytes(text.encode())
        return read_spec(str(tmp_path / "s.toml"))

    return read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('command = "x"', "parameters: is missing"),
        ("\ntrails = 3\n" + START, "line 2: trails: unknown key; did you mean trials?"),
        ("direction = 'up'\n" + START, "line 1: direction: must be"),
        ("# command = 1\n" + START.replace("{x}", "{X}"), "line 2: command: unknown placeholder {X}; did you mean x?"),
        ('setup = "make {x}"\n' + START, "line 1: setup: unknown placeholder {x}"),
        (START + "y = { low = 1, hihg = 2 }", "line 4: parameters.y.hihg: unknown key; did you mean high?"),
        (START + "y = { low = 3, high = 2 }", "line 4: parameters.y: low (3) and high (2) make no range"),
        (START + "y = { low = 0, high = 2, log = true }", "line 4: parameters.y: log = true needs a low above 0"),
        (START + "y = { low = 0, high = inf }", "line 4: parameters.y.high: must be a finite number"),
        (START + "[parameters.y]\n\nchoices = []", "line 6: parameters.y.choices: must be a list"),
        (START + "y = { divisors_of = 'n' }", "line 4: parameters.y.divisors_of: unknown name n"),
        (START + "y = { divisors_of = 0 }", "line 4: parameters.y.divisors_of: must be a whole number"),
        (START + "trials = 3", "line 4: parameters.trials: is not a key"),
        (START + "[derived]\nx = '1'", "line 5: derived.x: that name is taken"),
        (START + "[derived]\na = 'b'\nb = 'a'", "line 5: derived.a: unknown name b"),
        (START + "[derived]\na = 'x.real'", "line 5: derived.a: can't use x.real"),
        (START + "[derived]\na = 'open(x)'", "line 5: derived.a: unknown function open"),
        (START + "[derived]\na = 'x +'", "line 5: derived.a: must be an expression"),
        (START + "[templates]\na = 'absent'", "line 5: templates.a: "),
        (START + "[templates]\n'../a' = 's.toml'", "line 5: templates.../a: must name a file inside"),
        (START + "[metric]\npattern = '('", "line 5: metric.pattern: is not a regular expression"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_is_named_with_its_line_and_field(read, text, message):
    with pytest.raises(UsageError) as refused:
        read(text)
    assert f"s.toml: {message}" in str(refused.value)


def test_a_spec_as_people_save_it_reads_like_a_clean_one(read):
    typed = '\ufeffDirection = "Minimise"\r\n\r\n' + START.replace("\n", "\r\n").replace("low", "LOW")
    assert read(typed) == read(START)


def test_every_kind_of_parameter_stays_within_its_bounds(read):
    study = Study(
        read("""
            command = "x"
            seed = 0
            [constants]
            nodes = 3
            [parameters]
            whole = { low = 32, high = 60, step = 8 }
            tenths = { low = 0.1, high = 0.4, step = 0.1 }
            rate = { low = 1e-6, high = 1.0, log = true }
            mixed = [1, true, "a b"]
            each = { choices = [2, 4] }
            P = { divisors_of = "nodes * each" }
            [derived]
            Q = "nodes * each // P"
            shape = "'tall' if P > Q else 'wide'"
        """),
        0,
    )
    trials = [study.ask(number) for number in range(80)]

    def seen(name):
        return {repr((trial.params | trial.derived)[name]) for trial in trials}

    assert seen("whole") == {"32", "40", "48", "56"}
    assert seen("tenths") == {"0.1", "0.2", "0.3", "0.4"}
    assert seen("mixed") == {"1", "True", "'a b'"}
    assert seen("P") == {"1", "2", "3", "4", "6", "12"}
    assert seen("shape") == {"'tall'", "'wide'"}
    assert 25 < sum(trial.params["rate"] < 1e-3 for trial in trials) < 55
    assert all(trial.params["P"] * trial.derived["Q"] == 3 * trial.params["each"] for trial in trials)
    assert study.ask(80, trials[7].handle.params).params == trials[7].params


@settings(max_examples=40)
@given(st.text(" \t'\"\\$`;&|*~#(){}!é=ax", max_size=12))
@example("$(echo run) `echo run`")
def test_a_value_reaches_the_program_as_it_is_whatever_quotes_it_stands_in(value):
    line = (
        """# it's {v}\nprintf '[%s]' é {v} --a={v} "{v}" '{v}' $'{v}' "$(printf %s {v})" "`printf %s {v}`"\n"""
        "cat <<A\n{v}\nA\ncat <<'B'\n{v}\nB\n"
    )
    printed = subprocess.run(["bash", "-c", fill_command(line, {"v": value})], capture_output=True, text=True).stdout
    assert printed == f"[é][{value}][--a={value}]" + f"[{value}]" * 5 + f"{value}\n" * 2


def test_other_braces_stay():
    values = {"x": True}
    assert fill_command("awk '{{print}} {print $1}' ${x} {a,b} {} {x}", values) == (
        "awk '{print} {print $1}' ${x} {a,b} {} true"
    )
    assert fill_template('{"a": {x}, "b": {y}} ${x}', values) == '{"a": true, "b": {y}} ${x}'


def test_likely_slips_are_pointed_out(read, tmp_path):
    (tmp_path / "in").write_text("{x} {y}")
    spec = "trials = 9\n" + START.replace("run", "sh in {spec_dir}/in out") + "[templates]\nout = 'in'"
    assert list(spec_warnings(read(spec))) == [
        "template out: {y}: no such value, left as it is",
        'each trial runs in a folder of its own: for in, you may want {spec_dir}/in, or cwd = "."',
    ]


@pytest.mark.parametrize(
    ("metric", "output", "result"),
    [
        (Metric(pattern=r"acc (\S+)"), "acc 0.1\racc 0.2\r\n\x1b[1macc 9.5e-1\x1b[0m", 0.95),
        (Metric(pattern=r"(a|b)=(?P<value>\S+)"), "a=1 b=-2.\n", -2),
        (Metric(pattern=r"acc (\S+)"), "acc 1\nacc nan\n", "the result is 'nan', not a finite number"),
        (Metric(pattern=r"acc (\S+)"), "acc 1,234\n", "the result is '1,234', not a finite number"),
        (Metric(pattern=r"acc (\S+)"), "", "no result: the pattern matches no line of the output"),
        (Metric(pattern=r"\d", require="OK"), "1\n", "no result: 'OK' is not in the output"),
        (Metric(), "step 1 loss 2.0\nstep 2 loss 1.5\nval_loss 9\n", 1.5),
        (Metric(), "step 1 loss 2.0\nstep 2 loss nan\n", "loss is NaN at step 2"),
        (Metric(), "step 1 loss 2.0\ntorch.OutOfMemoryError: CUDA out of memory.\n", "out of memory"),
        (Metric(), "hello\n", "no result: no loss in the output"),
    ],
)
def test_the_result(tmp_path, metric, output, result):
    (tmp_path / "log").write_bytes(output.encode())
    objective = Objective(metric, str(tmp_path / "log"), "")
    objective.read_to_the_end()
    assert objective.result(None) == result


def test_trials_that_print_at_different_steps_can_still_be_compared(tmp_path):
    curves = []
    for every in (7, 10):
        (tmp_path / "log").write_text("".join(f"step {n} loss {1 / n}\n" for n in range(every, 9000, every)))
        objective = Objective(Metric(), str(tmp_path / "log"), "")
        objective.read_to_the_end()
        curves.append([step for step in objective.curve if step > 512])
    assert curves[0] == curves[1]
    assert 100 < len(curves[0]) < 140


@pytest.mark.parametrize("values", [(3.0, 1.0, 2.0), (5.0, 5.0, 5.0), (-1e308, 0.0, 1e308), (1e-300, 1.0, 1e300)])
def test_the_plot_shows_each_trial_at_any_scale(values):
    plot = sweep_plot(dict(enumerate(values)), True, 60, colour=False)
    assert plot.count("●") == 3
    assert {len(line) for line in plot.splitlines()} == {60}
    assert f"{min(values):.4g}┤" in plot
