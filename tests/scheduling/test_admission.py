"""The scheduler as a pure function, by example."""

import pytest

from gputop_lock.model import GpuProcess, Progress
from gputop_lock.render.reasons import in_words
from gputop_lock.scheduling.admission import decide, decisions, still_fits
from gputop_lock.scheduling.guesses import guess, known_end, time_left
from gputop_lock.scheduling.order import in_order, recent_use
from gputop_lock.scheduling.policy import Policy
from tests.scheduling.servers import COLLEAGUE, DAY, HOUR, ME, NOW, POOL, SERVICE, THIRD, holder, job, machine, ran

OUTSIDER = [GpuProcess(9, 5000, uid=SERVICE + 2000, user="ml9")], 80


def order(*queue, **state):
    return [each.id for each in in_order(machine(queue=queue, **state))]


def verdicts(*queue, **state):
    return {each.id: verdict for each, verdict in decisions(machine(queue=queue, **state))}


@pytest.mark.parametrize(
    ("process", "util", "taken"),
    [
        (GpuProcess(9, 5000, uid=COLLEAGUE), 0, True),
        (GpuProcess(9, 5000, uid=ME), 60, True),
        (GpuProcess(9, 5000, uid=SERVICE), 60, True),
        (GpuProcess(9, 5000), 0, True),
        (GpuProcess(9, 5000, uid=ME), 0, False),
        (GpuProcess(9, 5000, uid=SERVICE), 0, False),
        (GpuProcess(9, 900, uid=COLLEAGUE), 60, False),
        (GpuProcess(9, 5000, compute=False, uid=COLLEAGUE), 60, False),
    ],
)
def test_when_a_process_outside_the_lock_takes_a_gpu(process, util, taken):
    state, only_a = machine(a=([process], util)), job(gpus=("a",))
    assert (decide(only_a, state).gpus is None) == taken
    assert decide(only_a._replace(ignore_busy=True), state).gpus == ("a",)
    assert decide(only_a._replace(shared=True), state).gpus == ("a",)


def test_a_gpu_with_my_idle_notebook_is_chosen_last_and_costs_its_memory():
    state = machine(a=([GpuProcess(9, 50_000, uid=ME)], 0))
    assert decide(job(count=3), state).gpus == ("b", "c", "d")
    assert decide(job(count=4), state).gpus == POOL
    assert "GPU 0 has 29.3G free, needs 39.1G" in in_words(decide(job(count=4, need_mib=40_000), state).reason)


def test_the_strictest_cap_on_a_gpu_counts_and_a_lone_job_has_none():
    sharer = job(gpus=("a",), shared=True, need_mib=30_000, cap_percent=100)
    assert decide(sharer._replace(need_mib=79_000, cap_percent=10), machine()).gpus == ("a",)
    assert decide(sharer, machine([sharer._replace(id="there", cap_percent=75)])).gpus == ("a",)
    assert decide(sharer, machine([sharer._replace(id="there", cap_percent=74)])).gpus is None


def test_a_card_with_uncorrected_errors_is_chosen_last():
    state = machine()
    state.gpus["a"] = state.gpus["a"]._replace(ecc_errors=2)
    assert decide(job(count=3), state).gpus == ("b", "c", "d") and decide(job(count=4), state).gpus == POOL


def test_sharing_jobs_pack_onto_the_fullest_gpu_that_has_room():
    claims = [
        holder(uuid, shared=True, need_mib=need) for uuid, need in zip("bcd", (9000, 59_500, 30_000), strict=True)
    ]
    assert decide(job(shared=True), machine(claims)).gpus == ("d",)
    assert decide(job(shared=True, need_mib=55_000), machine(claims)).gpus == ("a",)


def test_use_fades_by_the_half_life_and_counts_running_jobs_by_their_part():
    assert recent_use(ME, machine(runs={ME: [ran(60, ago=2 * DAY, width=4)]})) == pytest.approx(60, rel=0.001)
    running = [holder("ab", uid=ME, age=100), holder("c", uid=ME, age=100, shared=True, portion=0.25)]
    assert recent_use(ME, machine(running)) == pytest.approx(225, rel=0.001)


def test_the_user_with_less_recent_use_goes_first_and_own_jobs_keep_their_order():
    queue = job("m1", count=2), job("c1", uid=COLLEAGUE), job("m2"), job("c2", uid=COLLEAGUE)
    assert order(*queue) == ["m1", "c1", "m2", "c2"]
    assert order(*queue, runs={ME: [ran(50)], COLLEAGUE: [ran(40)]}) == ["c1", "c2", "m1", "m2"]
    assert order(*queue, runs={ME: [ran(50)], COLLEAGUE: [ran(40)]}, policy=Policy(shares={ME: 2}))[0] == "m1"
    assert order(*queue, runs={ME: [ran(100 * HOUR, ago=12 * DAY)], COLLEAGUE: [ran(HOUR)]})[0] == "m1"
    assert order(*queue, claims=[holder("a", uid=ME, age=5)])[0] == "c1"


def test_what_is_coming_counts_only_between_users_within_a_factor_of_ten():
    queue, long_ago = (job("mine", count=4), job("theirs", uid=COLLEAGUE)), [ran(20 * HOUR, ago=4 * DAY, width=1)]
    assert order(*queue, runs={ME: long_ago, COLLEAGUE: [ran(500)] * 15})[0] == "theirs"
    assert order(*queue, runs={ME: long_ago, COLLEAGUE: [ran(500)] * 100})[0] == "mine"


def test_a_job_that_has_waited_a_week_goes_first_but_not_a_whole_backlog():
    queue, used = (job("old", age=8 * DAY), job("next", age=8 * DAY), job("new", uid=COLLEAGUE)), {ME: [ran(HOUR)]}
    assert order(*queue, runs=used) == ["old", "new", "next"]
    assert order(*queue, runs=used, claims=[holder("a", uid=ME, age=HOUR, waited=8 * DAY)])[0] == "new"


@pytest.mark.parametrize(
    ("fields", "runs", "expected"),
    [
        ({}, [], (float("inf"), None)),
        ({"time_limit": 900}, [], (900, "limit")),
        ({"time_limit": 900}, [ran(100)], (900, "limit")),
        ({}, [ran(100), ran(5000, width=2)], (100, "user")),
        ({"cmd": "x"}, [ran(each, cmd="x") for each in (9999, 100, 400, 200, 300, 500)] + [ran(7)], (400, "history")),
        ({"cmd": "x", "time_limit": 150}, [ran(200, cmd="x")], (150, "limit")),
        ({"cmd": "x", "count": 2}, [ran(200, cmd="x")], (200, "user")),
        ({"cmd": "x", "age": 50, "progress": Progress(ends_at=NOW + 20)}, [ran(200, cmd="x")], (70, "progress")),
        ({"cmd": "x", "kind": "reserve"}, [ran(200, cmd="x")], (float("inf"), None)),
    ],
)
def test_a_length_is_guessed_by_the_best_sign(fields, runs, expected):
    assert guess(job(**fields), machine(runs={ME: runs}).terms) == expected


def test_the_policys_limit_is_no_guess_where_the_user_has_a_past():
    terms = machine(runs={ME: [ran(100)]}, policy=Policy(max_time=DAY)).terms
    assert guess(job(), terms) == (100, "user") and guess(job(uid=THIRD), terms) == (DAY, "limit")


def test_an_end_is_told_only_while_its_guess_holds():
    terms = machine(runs={ME: [ran(1000, cmd="x")]}).terms
    assert known_end(job(cmd="x", age=400), terms) == (NOW + 600, "history")
    assert known_end(job(cmd="x", age=1300), terms) is None and time_left(job(cmd="x", age=1300), terms) == 300
    assert known_end(job(cmd="x", age=1300, time_limit=1400), terms) == (NOW + 100, "limit")
    assert known_end(job(cmd="y", age=400), terms) is None


def test_kept_gpus_are_lent_to_jobs_that_are_expected_to_end_in_time():
    state = machine([holder("a", time_limit=HOUR)], [job("wide", count=4)], {THIRD: [ran(600, cmd="quick")]})
    assert decide(job(uid=THIRD, cmd="quick"), state)[::2][:2] == (("b",), ("wide",))
    assert decide(job(uid=THIRD, cmd="other"), state).gpus == ("b",)
    assert decide(job(uid=SERVICE, time_limit=HOUR - 1), state).gpus == ("b",)
    assert decide(job(uid=SERVICE), state).gpus is None
    assert "lent for only 1h" in in_words(decide(job(uid=THIRD, time_limit=HOUR + 1), state).reason)


def test_a_gpu_that_the_waiter_will_not_need_goes_to_anyone():
    claims, queue = (
        [holder("ab", time_limit=HOUR)],
        [job("wide", count=3), job("one", uid=THIRD), job("two", uid=THIRD)],
    )
    found = verdicts(*queue, claims=claims)
    assert (found["wide"].kept, found["one"].gpus, found["two"].gpus) == (("c", "d"), ("c",), None)


def test_once_only_a_borrower_is_in_the_way_nothing_is_lent_on_a_guess():
    late = holder("a", age=HOUR, passes=("wide",))
    state = machine([late], [job("wide", count=4, age=2 * HOUR)], {THIRD: [ran(60, cmd="quick")]})
    assert decide(job(uid=THIRD, cmd="quick"), state).gpus is None
    assert decide(job(uid=THIRD, time_limit=601), state).gpus is None
    assert decide(job(uid=THIRD, time_limit=600), state).gpus == ("b",)
    assert decide(job(uid=THIRD, cmd="quick"), state._replace(claims=[late._replace(passes=())])).gpus == ("b",)


@pytest.mark.parametrize("kind", [{"strict": True}, {"legacy": True}])
def test_a_waiter_with_backfill_set_lends_only_on_limits_and_while_its_first_blocker_runs(kind):
    state = machine([holder("a", age=10)], [job("wide", count=4, age=5, **kind)], {THIRD: [ran(60, cmd="quick")]})
    assert decide(job(uid=THIRD, cmd="quick"), state).gpus is None
    assert decide(job(uid=THIRD, time_limit=601), state).gpus is None
    assert decide(job(uid=THIRD, time_limit=600), state).gpus == ("b",)
    assert decide(job(uid=THIRD, time_limit=600, strict=True, backfill=0), state).gpus is None
    assert decide(job(uid=THIRD, time_limit=600), state._replace(claims=[holder("a", age=1)])).gpus is None


def test_sharers_leave_a_card_to_run_empty_for_a_job_that_wants_one_alone():
    claims = [holder(uuid, shared=True, time_limit=(at + 1) * HOUR) for at, uuid in enumerate(POOL)]
    state = machine(claims, [job("alone")])
    assert decide(job(uid=THIRD, shared=True), state).gpus == ("b",)
    assert decide(job(uid=THIRD, shared=True, gpus=("a",)), state).gpus is None


def test_a_pinned_waiter_does_not_cost_the_next_wide_one_its_gpus():
    queue = job("pinned", gpus=("a",)), job("wide", count=3, uid=COLLEAGUE), job("narrow", uid=THIRD)
    found = verdicts(*queue, claims=[holder("ab", uid=SERVICE)])
    assert found["wide"].kept == ("c", "d") and found["narrow"].gpus is None


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"a": OUTSIDER}, "GPU 0 in use outside the lock by ml9 (pid 9)"),
        ({"drains": {"a": "fan"}}, "GPU 0 drained (fan)"),
        ({"policy": Policy(max_gpus_per_user=3)}, "the policy now allows a user only 3 GPUs"),
        ({"policy": Policy(short_devices=("0",))}, "GPU 0 kept for jobs with a --time of 30m or less"),
    ],
)
def test_a_blocked_waiter_halts_nobody(state, cause):
    found = verdicts(job("wide", count=4, blocked=True), job("narrow", uid=THIRD), claims=[holder("b")], **state)
    assert found["wide"].blocked and in_words(found["wide"].reason) == cause
    assert found["narrow"].gpus in (("a",), ("c",))


def test_gpus_stay_kept_until_the_waiter_itself_finds_that_it_is_blocked():
    assert verdicts(job("wide", count=4), job("narrow", uid=THIRD), a=OUTSIDER)["narrow"].gpus is None


def test_a_user_at_the_limit_keeps_nothing_and_their_narrow_jobs_do_not_pass_their_wide_one():
    policy, mine = Policy(max_gpus_per_user=2), [holder("a", uid=ME, shared=True)]
    found = verdicts(job("wide", count=2), job("narrow"), job("other", uid=THIRD, age=-1), claims=mine, policy=policy)
    assert [found[name].gpus for name in ("wide", "narrow", "other")] == [None, None, ("b",)]
    assert found["wide"].aside and not found["wide"].blocked
    state = machine([*mine, holder("b", uid=ME)], policy=policy)
    assert decide(job(shared=True), state).gpus == ("a",) and decide(job(preemptible=True), state).gpus == ("c",)
    assert not still_fits(job(), ("c",), state) and still_fits(job(shared=True), ("a",), state)


def test_short_cards_go_first_to_short_and_preemptible_jobs_and_never_to_others():
    state = machine(policy=Policy(short_devices=("3",), short_time=600))
    assert decide(job(time_limit=600), state).gpus == decide(job(preemptible=True), state).gpus == ("d",)
    assert decide(job(time_limit=601), state._replace(claims=[holder("abc")])).gpus is None


def test_a_preemptible_job_takes_a_kept_gpu_but_not_one_that_a_regular_job_is_about_to():
    filler = job("filler", uid=THIRD, preemptible=True)
    assert verdicts(filler, job("wide", count=4), claims=[holder("a")])["filler"].gpus == ("b",)
    assert verdicts(filler, job("wide", count=3), claims=[holder("a")])["filler"].gpus is None


@pytest.mark.parametrize(
    ("held", "count", "victims"),
    [
        (["a", "b", "c"], 1, ()),
        (["a", "b", "c"], 2, ("on-c",)),
        (["ab", "c", "d"], 1, ("on-d",)),
        (["a", "bc", "d"], 3, ("on-bc", "on-d")),
        (["a", "bcd"], 2, ("on-bcd",)),
    ],
)
def test_the_least_that_suffices_is_preempted_and_the_youngest_first(held, count, victims):
    claims = [holder(gpus, preemptible=True, age=100 - at) for at, gpus in enumerate(held)]
    verdict = decide(job(count=count), machine(claims))
    assert verdict.preempts == victims and (verdict.gpus is None) == bool(victims)


def test_nobody_is_preempted_for_a_job_that_could_not_start_anyway():
    assert decide(job(count=4), machine([holder("a"), holder("b", preemptible=True)])).preempts == ()


def test_a_job_that_is_already_making_way_is_the_victim_and_its_memory_is_counted_on():
    claims = [holder("a", preemptible=True, age=99, yielding=True), holder("b", preemptible=True), holder("cd")]
    working = [GpuProcess(9, 70_000, uid=COLLEAGUE, job="on-a")], 100
    assert decide(job(need_mib=60_000), machine(claims, a=working)).preempts == ("on-a",)


def test_jobs_are_reordered_only_between_waiters_of_0_1_0():
    queue = job("m1"), job("c1", uid=COLLEAGUE), job("old", uid=THIRD, legacy=True), job("m2"), job("c2", uid=COLLEAGUE)
    assert order(*queue, runs={ME: [ran(50)], THIRD: [ran(HOUR)]}) == ["c1", "m1", "old", "c2", "m2"]
