"""Queues in which one waiter's trouble could become another's."""

from gputop_lock.scheduling.admission import decide
from gputop_lock.scheduling.policy import Policy
from tests.scheduling import servers
from tests.scheduling.servers import COLLEAGUE, HOUR, ME, THIRD, holder, job, ran


def test_a_job_that_asks_for_more_than_max_time_does_not_hold_up_its_users_next(one_gpu):
    first = one_gpu.hold().running()
    long, plain = one_gpu.hold("--time", "2d").queued(), one_gpu.hold().queued()
    one_gpu.policy('max_time = "1d"')
    first.finish()
    assert plain.running() and not long.started


def test_a_colleagues_ticket_with_the_same_id_is_another_waiter():
    queue = job("same", count=4), job("same", uid=COLLEAGUE), job("last", uid=THIRD)
    state = servers.machine([holder("a", uid=1)], queue)
    assert [decide(each, state).reason[0].users for each in queue[1:]] == [(f"u{ME}",)] * 2


def test_preemptible_jobs_make_way_for_a_plain_flock_that_a_regular_job_waits_behind():
    claims, flock = [holder("a", preemptible=True)], job("pid9", kind="flock", gpus=())
    assert not decide(flock, servers.machine(claims, [flock, job(preemptible=True)])).preempts
    assert decide(flock, servers.machine(claims, [flock, job()])).preempts == ("on-a",)


def test_one_job_is_preempted_rather_than_several_that_free_no_more():
    sharers = [holder("a", name=f"s{at}", preemptible=True, shared=True) for at in range(3)]
    state = servers.machine([*sharers, holder("b", preemptible=True, age=99), holder("cd")])
    assert decide(job(), state).preempts == ("on-b",)
    claims = [holder(gpus, preemptible=True) for gpus in ("ab", "c", "d")]
    assert decide(job(count=2), servers.machine(claims)).preempts == ("on-ab",)


def test_a_user_does_not_borrow_what_would_put_their_wide_waiter_over_the_limit():
    state = servers.machine([holder("ab", time_limit=HOUR)], [job("wide", count=3)], {ME: [ran(60)]})

    def borrows(most):
        return decide(job(), state._replace(terms=state.terms._replace(policy=Policy(max_gpus_per_user=most)))).gpus

    assert borrows(4) and not borrows(3)
