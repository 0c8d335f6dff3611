"""Short runs of the chaos benchmark, and its verdict on records made for the purpose."""

import math

import pytest

from tests.bench.chaos.records import Ask, Records, violations
from tests.bench.chaos.run import Chaos, Plan

CALM = Plan(grants=20, repeats=4, in_flight=8, kill_every=math.inf, stop_every=math.inf, wipe_every=math.inf)
ALONE, BIG, SMALL = Ask(1, False, 1000), Ask(1, True, 40_000), Ask(1, True, 20_000)
GUEST = Ask(1, False, 1000, "run in run", host=0)


def test_every_way_of_holding_is_safe_under_kills_stops_and_wipes(machine):
    machine.driver.gpus(8)
    plan = Plan(grants=75, seed=3, repeats=8, in_flight=8, kill_every=8, stop_every=12, wipe_every=25)
    result = Chaos(machine, plan).run()
    assert not result["faults"], "\n".join(
        f"{fault}: {case}" for fault, cases in result["faults"].items() for case in cases
    )
    assert result["grants"] >= 75 and len(result["by_kind"]) >= 12
    assert result["kills"] >= 9 and result["stops"] >= 6 and result["wipes"] == 3


def test_the_check_fails_when_admission_is_broken(one_gpu):
    assert "double grant" in Chaos(one_gpu, CALM._replace(break_admission=True)).run()["faults"]


def test_the_check_sees_a_stuck_queue_and_a_swallowed_failure(one_gpu):
    one_gpu.hold(name="squatter").running()
    (log := one_gpu.work / "state-2002/gpulock/failures.log").parent.mkdir(parents=True)
    log.write_text("KeyError\n")
    faults = Chaos(one_gpu, CALM._replace(in_flight=1, stuck_after=1)).run()["faults"]
    log.unlink()
    assert "squatter" in faults["stuck queue"][0] and "KeyError" in faults["swallowed failure"][0]


def test_the_check_sees_a_dropped_waiter(one_gpu):
    one_gpu.driver.gpus("total=2000")  # too small for every request
    assert "dropped" in Chaos(one_gpu, CALM._replace(in_flight=1, seconds=1)).run()["faults"]


@pytest.mark.parametrize(
    ("asks", "records", "grants", "faults"),
    [
        ([ALONE, ALONE], "0 1 0 a; 0 2 0 a; 1 3 0 b", 2, []),
        ([ALONE, ALONE], "0 1 0 a; 1 2 1 b; 0 3 0 a", 2, []),
        ([ALONE, SMALL], "0 1 0 a; 1 2 0 b; 0 3 0 a", 2, ["double grant"]),
        ([ALONE], "0 1 0 a; 0 2 0 b; 0 3 0 a", 2, ["double grant"]),
        ([ALONE, ALONE], "0 1 0 a.1; 1 2 0 b.1; 0 3 0 a.2", 3, []),
        ([ALONE, ALONE], "0 1 0 a.2; 1 2 0 b.1; 0 3 0 a.2", 2, ["double grant"]),
        ([BIG, SMALL], "0 1 0 a; 1 2 0 b; 0 3 0 a", 2, []),
        ([BIG, BIG], "0 1 0 a; 1 2 0 b; 0 3 0 a", 2, ["cap exceeded"]),
        ([ALONE], "0 1 0 a; 0 2 0 a done; 0 3 0 a; 0 4 0 a done", 1, []),
        ([ALONE], "0 1 0,1 a", 1, ["wrong GPUs"]),
        ([ALONE, GUEST], "0 1 0 a; 1 2 0 a; 0 3 0 a", 1, []),
        ([ALONE, GUEST], "0 1 0 a; 1 2 1 a", 1, ["wrong GPUs"]),
        ([ALONE, GUEST], "0 1 0 a; 1 2 0 b; 0 3 0 a", 2, ["double grant"]),
        ([ALONE, GUEST, ALONE], "0 1 0 a; 2 2 0 b; 1 3 0 a", 2, ["double grant"]),
    ],
)
def test_the_verdict(asks, records, grants, faults):
    counted, found = violations(asks, records.split("; "))
    assert (counted, list(found)) == (grants, faults)


def test_a_reservation_counts_only_while_it_is_certain():
    records = Records([ALONE, ALONE])
    records.uncertain_from[0] = 1.5
    records.read(["0 1 0 a", "1 2 0 b", "0 3 0 a"])
    assert (len(records.grants), records.faults()) == (2, {})
