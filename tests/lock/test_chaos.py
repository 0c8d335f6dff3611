"""Short runs of the chaos benchmark."""

from tests.bench.chaos import Ask, run_chaos, violations


def test_kills_and_stops_never_lead_to_a_double_grant(machine):
    machine.driver.gpus(8)
    result = run_chaos(machine, grants=50, seed=3, in_flight=14, mischief=0.4)
    assert result["faults"] == {}
    assert result["grants"] >= 50 and result["kills"] + result["stops"] > 5


def test_the_check_fails_when_admission_is_broken(machine):
    result = run_chaos(machine, grants=24, seed=3, mischief=0, break_admission=True)
    assert result["faults"]["double grants"] > 0


def test_the_check_sees_an_exceeded_cap():
    asks = [Ask(1, True, 40_000), Ask(1, True, 40_000), Ask(1, False, 1)]
    assert violations(asks, ["0 1.0 0", "1 2.0 0", "0 3.0 0", "2 4.0 0"]) == (3, {"caps exceeded": 1})
