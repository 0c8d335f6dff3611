"""Blocks until jobs have ended, or until a foreground job is ready."""

import os
import time
from collections.abc import Callable

from gputop_lock.errors import EXIT_FAILED, BusyError
from gputop_lock.jobs import endings
from gputop_lock.jobs.bridge import Bridge
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.jobs.notices import say
from gputop_lock.jobs.run.front import Interrupted, interruptible
from gputop_lock.locks.queue import CancelledError
from gputop_lock.render.reasons import obstacle_words
from gputop_lock.stored import link
from gputop_lock.stored.awaited import Awaited
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.entry import Conditions, readiness

_LONGEST_PAUSE_SECONDS, _REVIVING_SECONDS = 0.25, 2.0


def keep_going(catalog: Catalog) -> Callable[[], None]:
    """What a command calls again and again while it waits for a stored job, to replace a dispatcher that is killed."""
    rung_at = float("-inf")

    def ring() -> None:
        nonlocal rung_at
        if catalog.store and time.monotonic() > rung_at + _REVIVING_SECONDS:
            rung_at = time.monotonic()
            link.ring(catalog.store, patient=False)

    return ring


def await_end(catalog: Catalog, job_id: str, uid: int | None) -> int:
    """The job's exit status, as a shell would give it."""
    began, ring, has_told = time.monotonic(), keep_going(catalog), False
    while uid == os.geteuid() and (entry := catalog.entry(job_id)):
        if entry.stage == "ended" and (outcome := entry.outcome):
            if outcome.state in ("lost", "skipped"):
                say(f"{job_id} was {outcome.state}: {outcome.cause}")
            return EXIT_FAILED if outcome.exit_status is None else outcome.exit_status
        if entry.state == "held" and not has_told:
            has_told = True
            say(f"{job_id} is on hold, until `gpulock update {job_id} --unhold`")
        if entry.stage == "waiting":
            ring()
        time.sleep(min(_LONGEST_PAUSE_SECONDS, 0.01 + (time.monotonic() - began) / 20))
    return endings.await_end(catalog.board, job_id, uid)


def await_readiness(life: Lifecycle, conditions: Conditions, bridge: Bridge) -> None:
    """For a job in the foreground. Meanwhile its bridge stands for it, for `wait`, `cancel` and `jobs`."""
    awaited, began, told = Awaited(Catalog(life.monitor.board)), time.time(), None
    try:
        with interruptible():
            while delay := (found := readiness(conditions, began, time.time(), awaited.end_of)).delay:
                bridge.ensure()
                if found.doomed:
                    raise BusyError(f"skipped: {found.doomed}")
                if bridge.cancelled:
                    raise CancelledError("cancelled")
                if delay != told:
                    say(f"{life.ticket.job.id} is waiting: {obstacle_words(told := delay)}")
                time.sleep(_LONGEST_PAUSE_SECONDS)
                awaited.look_again()
    except (Interrupted, BusyError) as error:
        refusal = life.give_up(error)
        bridge.remove()
        raise refusal from None
