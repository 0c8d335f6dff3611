import random

import pytest

from gputop_lock.autopilot.training.trend import Trend
from tests.training import corpus, curves

LABELLED = corpus.labelled()


@pytest.mark.parametrize("name", LABELLED)
def test_a_labelled_log_gets_its_verdict_and_figures(name):
    truth, log = LABELLED[name]
    got = corpus.outcome(corpus.watched(log))
    assert got == {key: truth[key] for key in got}


@pytest.mark.parametrize("name", [name for name, (truth, _) in LABELLED.items() if truth["expect"] == "healthy"])
def test_no_prefix_of_a_healthy_log_raises_a_finding(name):
    assert corpus.verdicts_on_the_way(LABELLED[name][1]) == {"healthy"}


@pytest.mark.parametrize("name", corpus.FORMATS)
def test_another_format_is_read(name):
    for scenario in corpus.SCENARIOS:
        truth, log = corpus.imitated(name, scenario)
        assert corpus.outcome(corpus.watched(log)) == truth


@pytest.mark.parametrize(("kind", "text"), corpus.MESSAGES, ids=lambda value: value[:40])
def test_a_message_gets_its_verdict_and_no_other(kind, text):
    assert corpus.verdicts_on_the_way(corpus.after_training(text)) == {"healthy", kind}
    assert corpus.watched(corpus.after_training(text)).progress().verdict == kind


def alarms(shape, count, runs, sparse=False):
    return sum(curves.ever_diverges(Trend(), shape(random.Random(seed), count), sparse) for seed in range(runs))


# Chance can draw a climb from noise, or hide one in it, so short curves are held to a rate.
@pytest.mark.parametrize("name", curves.HEALTHY)
def test_a_healthy_curve_does_not_diverge(name):
    assert alarms(curves.HEALTHY[name], 150, runs=100) <= 1
    assert alarms(curves.HEALTHY[name], 3000, runs=2) == 0


@pytest.mark.parametrize("name", curves.SMOOTHED)
def test_smoothed_noise_does_not_diverge(name):
    assert alarms(curves.SMOOTHED[name], 200, runs=100) <= 1
    assert alarms(curves.SMOOTHED[name], 40, runs=100, sparse=True) <= 1


@pytest.mark.parametrize("name", curves.DIVERGING)
def test_a_growing_curve_diverges(name):
    assert alarms(curves.DIVERGING[name], 150, runs=100) >= 97
    assert alarms(curves.DIVERGING[name], 3000, runs=2) == 2


def test_a_loss_that_is_back_at_its_start_after_a_deep_fall_diverges_however_unevenly_it_rose():
    rng = random.Random(0)
    fall = [0.7] * 25 + [0.7 * 0.9**at for at in range(20)]
    rise = [0.085 * 1.07**at * rng.lognormvariate(0, 0.5 * (at > 8)) for at in range(30)]
    assert curves.ever_diverges(Trend(), fall + rise + [0.72 * 1.01**at for at in range(25)])
