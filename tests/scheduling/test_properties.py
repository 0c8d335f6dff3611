"""What holds of the scheduler for any queue."""

from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputop_lock.scheduling.admission import decide, decisions, most_starts
from gputop_lock.scheduling.guesses import expected_length, time_left
from gputop_lock.scheduling.likeness import precedes, shape_of
from gputop_lock.scheduling.order import in_order
from gputop_lock.scheduling.placement import room_for, soonest, waits_for
from gputop_lock.scheduling.policy import Policy
from tests.bench.replay import Replay, Row
from tests.scheduling.servers import (
    BACKFILL,
    COLLEAGUE,
    DAY,
    HOUR,
    ME,
    POOL,
    THIRD,
    TOTAL,
    Simulation,
    job,
    machine,
    ran,
)

PASTS = {ME: [ran(100)], COLLEAGUE: [ran(5000)]}


def jobs(**more):
    return st.builds(
        lambda pool, count, **fields: job(gpus=tuple(sorted(pool)), count=min(count, len(pool)), **fields),
        pool=st.just(POOL) | st.sets(st.sampled_from(POOL), min_size=1),
        count=st.sampled_from([1, 1, 2, 3, 4]),
        uid=st.sampled_from([ME, COLLEAGUE, THIRD]),
        shared=st.booleans(),
        need_mib=st.sampled_from([1024, 25_000, 70_000]),
        time_limit=st.sampled_from([None, 60, 300, 9000]),
        **more,
    )


def server(running, waiting, **state):
    """With those of `running` that fit one after another."""
    made = machine(runs=PASTS, **state)
    for at, each in enumerate(running):
        if len(open_gpus := room_for(each, made).open) >= each.count:
            made = made.with_started(each._replace(id=f"r{at}"), tuple(open_gpus[: each.count]))
    return made._replace(queue=[each._replace(id=f"w{at}", turn=(0, at)) for at, each in enumerate(waiting)])


rare = st.sampled_from([False, False, False, True])
anything = jobs(preemptible=rare, stalled=rare, legacy=rare, strict=rare)


@given(st.lists(jobs(preemptible=rare), max_size=3), st.lists(anything, max_size=8), st.sampled_from([None, 2]))
def test_nothing_is_over_granted_and_every_waiter_starts_or_has_a_reason(running, waiting, most):
    state = server(running, waiting, policy=Policy(max_gpus_per_user=most))
    claims = list(state.claims)
    for waiter, verdict in decisions(state):
        assert bool(verdict.reason) != (verdict.gpus is not None)
        assert all(claim.preemptible for claim in state.claims if claim.id in verdict.preempts)
        if verdict.gpus is not None:
            assert len(verdict.gpus) == waiter.count and set(verdict.gpus) <= set(waiter.gpus)
            claims.append(waiter._replace(gpus=verdict.gpus))
    for uuid in POOL:
        here = [claim for claim in claims if uuid in claim.gpus]
        assert len(here) < 2 or (
            all(each.shared for each in here) and sum(each.need_mib for each in here) <= 0.75 * TOTAL
        )


def start_of(waiter, state):
    return soonest(waits_for(waiter, state, lambda each: time_left(each, state.terms)), waiter.count)


@settings(max_examples=300)
@given(st.lists(jobs(), min_size=1, max_size=3), jobs(), jobs())
def test_a_job_passes_a_waiter_if_and_only_if_it_is_not_expected_to_delay_it(running, one, other):
    state = server(running, [one, other])
    (first, its), (second, verdict) = decisions(state)
    if its.gpus is not None or precedes(first, second):
        return
    due, length = start_of(first, state), expected_length(second, state.terms)

    def delays(gpus):
        passer = state.as_holder(second, gpus, ())
        after = state._replace(claims=[*state.claims, passer])
        ends = waits_for(first, after, lambda each: length if each is passer else time_left(each, state.terms))
        return soonest(ends, first.count) > due

    if verdict.gpus is None:
        assert all(map(delays, combinations(room_for(second, state).open, second.count)))
    else:
        assert not delays(verdict.gpus)


@given(st.lists(jobs(), max_size=2), st.lists(jobs(), min_size=1, max_size=3), st.lists(st.integers(0, 2), max_size=12))
def test_the_first_tickets_of_each_shape_decide_as_the_whole_queue_does(running, shapes, picks):
    state = server(running, [shapes[pick % len(shapes)]._replace(shared=False) for pick in picks])
    seen, leading = [], []
    for each in state.queue:
        seen.append(shape_of(each))
        leading += [each] * (seen.count(seen[-1]) <= most_starts(state))
    assert [decide(each, state).gpus for each in leading] == [
        decide(each, state._replace(queue=leading)).gpus for each in leading
    ]


@pytest.mark.parametrize("seed", range(12))
def test_nobody_starves_however_eagerly_the_others_submit(seed):
    sim = Simulation(seed, Policy(max_gpus_per_user=3) if seed % 4 == 3 else Policy())
    sim.pasts[ME].add(ran(1000 * DAY, width=10**6))  # so that fair share alone would not serve it for weeks

    def submit(uid):
        new = sim.submit_any(uid, lengths=(HOUR, 5 * HOUR, DAY))
        sim.waiting[-1] = new._replace(count=min(new.count, 3))

    for uid in [*range(2001, 2003 + seed % 4)] * 2:
        submit(uid)
    sim.admit()
    wide = sim.submit(ME, 100, count=3)
    while wide.id not in sim.started:
        assert sim.now < wide.since + 9 * DAY
        submit(sim.end_next().uid)
        sim.admit()


@pytest.mark.parametrize("seed", range(25))
def test_a_wrong_guess_costs_a_waiter_at_most_the_rest_of_its_borrowers_runs(seed):
    sim, others = Simulation(seed), range(2001, 2006)
    for uid in others:
        sim.pasts[uid].add(ran(60, width=1000))  # they look quick, and stay behind the waiter
    sim.submit(2001, HOUR, time_limit=HOUR)
    sim.admit()
    wide, bound = sim.submit(ME, 100, count=sim.random.choice([3, 4, 4])), None
    while wide.id not in sim.started:
        for uid in sim.random.sample(others, 2) if len(sim.waiting) < 8 else ():
            seconds = sim.random.choice([60, 60, 60, 500, 3 * HOUR, DAY])
            sim.submit(uid, seconds, time_limit=sim.random.choice([None, seconds]), shared=sim.random.random() < 0.3)
        passers = [claim for claim in sim.running if claim.uptime > wide.uptime]
        unhindered = len(POOL) - len({uuid for claim in sim.running if claim not in passers for uuid in claim.gpus})
        if bound is None and unhindered >= wide.count:
            bound = max([sim.now, *map(sim.end_of, passers)]) + BACKFILL
        sim.admit()
        if wide.id not in sim.started:
            sim.end_next()
    assert wide.count == 3 or len(sim.started) > 2, "nothing was lent"
    assert sim.started[wide.id] <= bound + 1


@pytest.mark.parametrize("seed", range(8))
def test_with_backfill_set_a_waiter_loses_no_more_than_that(seed):
    sim = Simulation(seed)
    sim.submit(COLLEAGUE, blocker := sim.random.randint(100, 3000))
    sim.admit()
    wide = sim.submit(ME, 100, count=4, strict=True)
    while wide.id not in sim.started:
        for uid in (2001, 2002) if len(sim.waiting) < 8 else ():
            seconds = sim.random.randint(30, BACKFILL)
            sim.submit(uid, seconds, time_limit=seconds)
            sim.submit(uid, DAY, count=2)
        sim.admit()
        sim.end_next()
    assert len(sim.started) > 2, "nothing was lent"
    assert sim.started[wide.id] - wide.since <= blocker + BACKFILL + 1


def test_users_who_always_wait_get_equal_time_whatever_their_jobs_lengths():
    sim, lengths = Simulation(0), {ME: 2 * HOUR, COLLEAGUE: 720}
    for uid in [*lengths] * 5:
        sim.submit(uid, lengths[uid])
    had = dict.fromkeys(lengths, 0)
    while sum(had.values()) < 3 * DAY:
        sim.admit()
        had[uid := sim.end_next().uid] += lengths[uid]
        sim.submit(uid, lengths[uid])
    assert 0.4 < had[COLLEAGUE] / sum(had.values()) < 0.6


def test_a_colleague_with_like_use_shows_near_the_head_of_200_jobs():
    queue = [*(job(f"m{at}") for at in range(200)), job("theirs", uid=COLLEAGUE)]
    state = machine(queue=queue, runs={ME: [ran(100)], COLLEAGUE: [ran(150)]})
    assert [each.id for each in in_order(state, projected=True)].index("theirs") == 1


def test_wide_and_narrow_jobs_do_not_drain_the_server_again_and_again():
    rows = [*[Row("wide", 0, 4, 1)] * 4, *[Row("narrow", 0, 1, 5)] * 8]
    assert max(start + row.duration_s for start, row in zip(Replay(rows, 4).run(), rows, strict=True)) == 14
