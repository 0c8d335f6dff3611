"""Expected starts, and bookings as the scheduler sees them."""

from gputop_lock.model import Booking, Progress
from gputop_lock.render.reasons import in_words
from gputop_lock.scheduling.admission import decide
from gputop_lock.scheduling.forecast import start_of, starts
from gputop_lock.scheduling.order import recent_use
from gputop_lock.scheduling.policy import Policy
from tests.scheduling.servers import COLLEAGUE, DAY, HOUR, ME, NOW, THIRD, holder, job, machine, ran


def ending(gpus, seconds):
    return holder(gpus, age=100, progress=Progress(ends_at=NOW + seconds))


def expected(state):
    return {each.job.id: (each.at - NOW, each.basis) for each in starts(state)}


def test_those_behind_the_first_get_a_start_too_each_with_its_weakest_basis():
    queue = (
        job("wide", count=4, cmd="x"),
        job("limited", count=4, time_limit=500),
        job("open", count=4),
        job("last", count=4),
    )
    state = machine([ending("ab", 600), ending("c", 900)], queue, {ME: [ran(2000, cmd="x", width=4)]})
    assert expected(state)["wide"] == (900, "progress")
    assert start_of(queue[0], state).after == ("on-ab", "on-c")
    state = state._replace(claims=[ending("abcd", 900)])
    assert expected(state) == {"wide": (900, "progress"), "limited": (2900, "history"), "open": (3400, "limit")}


def test_nothing_is_promised_behind_an_end_that_nobody_knows():
    state = machine([holder("a", age=10), ending("bcd", 600)], [job("wide", count=4)], {COLLEAGUE: [ran(100)]})
    assert expected(state) == {}


def test_a_sweeps_like_jobs_give_a_rough_start():
    state = machine(
        [holder("abcd", age=100)], [job("next")], {COLLEAGUE: [ran(each, width=4) for each in (580, 600, 700)]}
    )
    assert expected(state) == {"next": (500, "user")}


def test_a_job_that_would_join_passes_a_heavy_users_backlog():
    queue = [job(f"c{at}", uid=COLLEAGUE, count=4, time_limit=HOUR) for at in range(20)]
    assert start_of(job(), machine([ending("abcd", 600)], queue)).at == NOW + 600


def booked(gpus, ahead, seconds=3 * HOUR):
    return [Booking("b1", THIRD, "ml3", "", NOW + ahead, seconds, tuple(gpus))]


def test_booked_cards_are_chosen_last_until_their_last_day():
    state = machine(bookings=booked("ab", DAY + 1))
    assert decide(job(count=2), state).gpus == ("c", "d") and decide(job(count=4), state).gpus is not None


def test_in_its_last_day_they_go_only_to_jobs_that_end_in_time():
    state = machine(runs={ME: [ran(600, cmd="quick")]}, bookings=booked("abcd", HOUR))
    assert all(
        decide(each, state).gpus
        for each in (job(time_limit=HOUR), job(cmd="quick"), job(preemptible=True), job(uid=THIRD))
    )
    refused = decide(job(cmd="other"), state)
    assert "it needs a --time that ends by then" in in_words(refused.reason) and refused.aside
    assert start_of(job(), state).at == NOW + 4 * HOUR


def test_in_the_slot_its_owner_starts_at_once_whoever_waits():
    state = machine(
        [holder("a", uid=THIRD)], [job("wide", count=4)], policy=Policy(max_gpus_per_user=2), bookings=booked("cd", -60)
    )
    assert decide(job(uid=THIRD, count=2), state).gpus == ("c", "d")
    assert decide(job(uid=COLLEAGUE, count=2, time_limit=60), state).gpus is None


def test_a_slot_left_unused_goes_back_to_the_queue():
    slot = booked("abcd", -1801)
    assert decide(job(), machine(bookings=slot)).gpus == ("a",)
    assert decide(job(), machine([holder("a", uid=THIRD)], bookings=slot)).gpus is None
    assert decide(job(), machine(runs={THIRD: [ran(60, ago=600)]}, bookings=slot)).gpus is None


def test_a_booking_counts_toward_fair_share():
    assert recent_use(THIRD, machine(bookings=booked("ab", DAY))) == 3 * HOUR


def test_a_start_is_only_the_latest_where_another_holder_may_end_at_any_time():
    assert expected(machine([holder("a", age=10), ending("bcd", 600)], [job("one")])) == {"one": (600, "partial")}


def test_a_start_on_an_idle_gpu_rests_on_the_end_that_allows_it():
    state = machine([holder("d", uid=ME, time_limit=HOUR)], policy=Policy(max_gpus_per_user=1))
    assert start_of(job(), state)[1:] == (NOW + HOUR, ("a",), "limit", ("on-d",))
