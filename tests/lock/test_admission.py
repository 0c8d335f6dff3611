"""Admission and turns, as pure functions: examples, and seeded simulations of whole queues."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop_lock.model import Gpu, GpuProcess, Job
from gputop_lock.render.reasons import in_words
from gputop_lock.scheduling.admission import Machine, decide, in_the_way, plan
from gputop_lock.scheduling.turns import Started, take_seat

ME, COLLEAGUE, SERVICE = 1001, 1002, 120
POOL = ("a", "b", "c", "d")
TOTAL, BACKFILL = 80_000, 600


def machine(claims=(), **readings):
    """Each keyword is a GPU with its processes and utilisation."""
    gpus = {}
    for index, uuid in enumerate(POOL):
        processes, util = readings.get(uuid, ((), 0))
        used = sum(process.used_mib or 0 for process in processes)
        gpus[uuid] = Gpu(index, uuid, "", used, TOTAL, TOTAL - used, util, processes=tuple(processes))
    return Machine(gpus, list(claims), 1024)


def job(name="j", **fields):
    return Job(name, **{"uid": ME, "gpus": POOL, "need_mib": 1024, "cap_percent": 75, "backfill": BACKFILL} | fields)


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
    assert (decide(only_a, [], state).gpus is None) == taken
    assert decide(only_a._replace(ignore_busy=True), [], state).gpus == ("a",)
    assert decide(only_a._replace(shared=True), [], state).gpus == ("a",)


def test_a_gpu_with_my_idle_notebook_is_chosen_last_and_costs_its_memory():
    state = machine(a=([GpuProcess(9, 50_000, uid=ME)], 0))
    assert decide(job(count=3), [], state).gpus == ("b", "c", "d")
    assert decide(job(count=4), [], state).gpus == POOL
    assert "GPU 0 has 29.3G free, needs 39.1G" in in_words(decide(job(count=4, need_mib=40_000), [], state).reason)


def test_a_sharing_job_goes_to_the_least_committed_gpu():
    claims = [
        job(uuid, gpus=(uuid,), shared=True, need_mib=need) for uuid, need in zip(POOL, (9, 3, 5, 7), strict=True)
    ]
    assert decide(job(shared=True), [], machine(claims)).gpus == ("b",)


def test_the_strictest_cap_on_a_gpu_counts_and_a_lone_job_has_none():
    sharer = job(gpus=("a",), shared=True, need_mib=30_000, cap_percent=100)
    assert decide(sharer._replace(need_mib=79_000, cap_percent=10), [], machine()).gpus == ("a",)
    assert decide(sharer, [], machine([sharer._replace(id="there", cap_percent=75)])).gpus == ("a",)
    assert decide(sharer, [], machine([sharer._replace(id="there", cap_percent=74)])).gpus is None


def test_a_waiter_behind_a_blocked_one_lends_too():
    running = job("old", gpus=("a",), uptime=1)
    earlier = [job("large", count=4, uptime=2), job("small", uptime=3)]
    short = job(time_limit=300, uptime=4)
    assert decide(short, earlier, machine([running])).gpus == ("b",)
    assert decide(short, earlier, machine([running._replace(uptime=2.5)])).gpus is None


jobs = st.builds(
    lambda pool, count, **fields: job(gpus=tuple(sorted(pool)), count=min(count, len(pool)), **fields),
    pool=st.sets(st.sampled_from(POOL), min_size=1),
    count=st.integers(1, 4),
    shared=st.booleans(),
    need_mib=st.sampled_from([1024, 25_000, 70_000]),
    time_limit=st.sampled_from([None, 60, 300, 9000]),
    stalled=st.sampled_from([False, False, False, True]),
    uptime=st.integers(0, 9),
)


@given(jobs, st.lists(jobs, max_size=6), st.lists(jobs, max_size=3))
def test_the_shortcut_through_the_queue_agrees_with_the_full_decision(me, earlier, claims):
    me = me._replace(time_limit=None)
    blockers = in_the_way(me, reversed(earlier))
    reason = in_words(decide(me, earlier, machine(claims)).reason)
    assert bool(blockers) == reason.startswith("behind")


@given(st.lists(jobs, max_size=8))
def test_every_waiter_starts_or_has_a_reason(queue):
    for waiter, verdict in zip(queue, plan(queue, machine()), strict=True):
        assert bool(verdict.reason) != (verdict.gpus is not None)
        assert verdict.gpus is None or (len(verdict.gpus) == waiter.count and set(verdict.gpus) <= set(waiter.gpus))


class Simulation:
    """A queue in which waiters wake in any order, as real ones do."""

    def __init__(self, seed):
        self.random, self.now, self.serial = random.Random(seed), 0.0, 0
        self.waiting, self.running, self.started = [], [], {}  # (seat, job, seconds), (end, job), id: time

        self.arrivals = {}

    def submit(self, uid, seconds, **fields):
        self.serial += 1
        self.now += 0.001
        new = job(f"j{self.serial}", uid=uid, uptime=self.now, **fields)
        running = [Started(self.arrivals[claim.id], claim.gpus) for _, claim in self.running]
        seat = take_seat(uid, new.gpus, int(self.now * 1e9), [each[0] for each in self.waiting], running)
        self.arrivals[new.id] = seat.turn.arrival_ns
        self.waiting.append((seat, new, seconds))
        self.waiting.sort(key=lambda each: each[0].turn)
        return new

    def submit_any(self, uid):
        pool = POOL if self.random.random() < 0.7 else tuple(self.random.sample(POOL, self.random.randint(1, 3)))
        seconds = self.random.choice([20, 200, 500, 2000])
        return self.submit(
            uid,
            seconds,
            gpus=pool,
            count=min(len(pool), self.random.choice([1, 1, 1, 2, 4])),
            shared=self.random.random() < 0.4,
            need_mib=self.random.choice([1024, 20_000, 35_000, 70_000]),
            time_limit=self.random.choice([None, seconds]),
        )

    def admit(self):
        for entry in self.random.sample(self.waiting, len(self.waiting)):
            _, waiter, seconds = entry
            earlier = [each[1] for each in self.waiting[: self.waiting.index(entry)]]
            if in_the_way(waiter, reversed(earlier)):
                continue
            if gpus := decide(waiter, earlier, machine(claim for _, claim in self.running)).gpus:
                passed = [each for each in earlier if set(each.gpus) & set(gpus)]
                assert not passed or waiter.time_limit <= BACKFILL
                self.now += 0.001
                self.waiting.remove(entry)
                self.running.append((self.now + seconds, waiter._replace(gpus=gpus, uptime=self.now)))
                self.started[waiter.id] = self.now
                self.check()
                return self.admit()
        assert self.running or not self.waiting, "the queue is stuck"
        return None

    def check(self):
        for uuid in POOL:
            here = [claim for _, claim in self.running if uuid in claim.gpus]
            assert len(here) < 2 or all(claim.shared for claim in here)
            assert len(here) < 2 or sum(claim.need_mib for claim in here) <= 0.75 * TOTAL

    def end_next(self):
        self.running.sort(key=lambda each: each[0])
        end, ended = self.running.pop(0)
        self.now = max(self.now, end)
        self.admit()
        return ended


@pytest.mark.parametrize("seed", range(25))
def test_nobody_starves_however_eagerly_the_others_submit(seed):
    sim = Simulation(seed)
    users = range(2001, 2002 + seed % 6)
    for uid in users:
        for _ in range(sim.random.randint(1, 4)):
            sim.submit_any(uid)
    patient = [sim.submit_any(ME) for _ in range(4)] + [sim.submit(ME, 100, count=4)]
    sim.admit()
    for _ in range(3000):
        if all(each.id in sim.started for each in patient):
            return
        if (ended := sim.end_next()).uid != ME:
            sim.submit_any(ended.uid)
            sim.admit()
    pytest.fail("a job never started")


def test_users_who_come_back_as_their_job_ends_do_not_keep_a_round_open():
    sim = Simulation(0)
    for uid in (2001, 2002, 2003, 2004, ME):
        sim.submit(uid, 10, count=4)
    second = sim.submit(ME, 10, count=4)
    sim.admit()
    for _ in range(10):
        if (ended := sim.end_next()).uid != ME:
            sim.submit(ended.uid, 10, count=4)
    assert second.id in sim.started


@pytest.mark.parametrize("seed", range(20))
def test_a_head_that_is_stuck_on_another_gpu_does_not_let_newcomers_pass_for_ever(seed):
    sim = Simulation(seed)
    sim.submit(COLLEAGUE, 10**9, gpus=("d",))
    sim.admit()
    sim.submit(ME, 10, gpus=("d",))
    users = [2001, 2001, 2002, 2003, 2004, 2005][: 2 + seed % 5]

    def come_again(uid):
        sim.submit(uid, sim.random.randint(5, 50), gpus=sim.random.choice([("a",), ("a", "d"), ("a", "b")]))
        sim.admit()

    for uid in users:
        come_again(uid)
    mine = [sim.submit(ME, 10, gpus=("a",)) for _ in range(5)]
    for _ in range(150):
        if (ended := sim.end_next()).uid in users:
            come_again(ended.uid)
        if mine[-1].id in sim.started:
            break
    assert sim.now < 10**9 and mine[-1].id in sim.started


@pytest.mark.parametrize("served_first", [0, 1, 57])
def test_a_colleague_behind_200_jobs_is_served_next_but_one(served_first):
    sim = Simulation(0)
    for _ in range(200):
        sim.submit(ME, 10, count=4)
    sim.admit()
    for _ in range(served_first):
        sim.end_next()
    theirs = sim.submit(COLLEAGUE, 10, count=4)
    assert [each[1] for each in sim.waiting].index(theirs) == 1


@pytest.mark.parametrize("seed", range(15))
def test_backfill_costs_a_waiter_no_more_than_the_setting(seed):
    sim = Simulation(seed)
    sim.submit(COLLEAGUE, blocker := sim.random.randint(100, 3000))
    sim.admit()
    large = sim.submit(ME, 100, count=4)
    while large.id not in sim.started:
        for uid in (2001, 2002):
            seconds = sim.random.randint(30, BACKFILL)
            sim.submit(uid, seconds, time_limit=seconds)
        sim.admit()
        sim.end_next()
    assert len(sim.started) > 2, "nothing was backfilled"
    assert sim.started[large.id] <= blocker + BACKFILL + 1


def test_a_card_with_uncorrected_errors_is_chosen_last():
    state = machine()
    state.gpus["a"] = state.gpus["a"]._replace(ecc_errors=2)
    assert decide(job(count=3), [], state).gpus == ("b", "c", "d") and decide(job(count=4), [], state).gpus == POOL
