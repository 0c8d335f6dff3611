"""Tells a job's user, on stderr, how it fares."""

import os
import time
from collections.abc import Callable

from gputop_lock.base.text import cut
from gputop_lock.base.units import format_duration
from gputop_lock.jobs.lifecycle import URGENT, Lifecycle, Narrator
from gputop_lock.jobs.notices import LiveLine, live_columns, say
from gputop_lock.locks.queue import Place
from gputop_lock.model import Alert, Event, Reason
from gputop_lock.render.reasons import in_words
from gputop_lock.render.refusal import advice_for, memory_in_use, own_reservations, refusal
from gputop_lock.render.summary import summary
from gputop_lock.render.when import start_words
from gputop_lock.scheduling.forecast import start_of

_RECOUNT_SECONDS, _REPEAT_SECONDS = 3.0, 15.0
_SHARE_OF_CPU = 0.0005  # for counting its place
_BEHIND = "behind", "share", "writer"


class Console(Narrator):
    """A waiter has one live line on a terminal; elsewhere a line now and then, when there is news."""

    def __init__(self) -> None:
        self._line, self._began = LiveLine(), time.monotonic()
        self._attempt = 1
        self._reason: Reason = ()
        self._place, self._counted_at, self._recount_after = Place(0), float("-inf"), _RECOUNT_SECONDS
        self._has_led = False

    def waiting(self, life: Lifecycle, reason: Reason, count_place: Callable[[], Place]) -> None:
        now, columns, job_id = time.monotonic(), live_columns(), life.ticket.job.id
        if life.attempt != self._attempt:
            self._attempt, self._began, self._reason, self._place = life.attempt, now, (), Place(0)
            self._counted_at = float("-inf")
        if not self._place.number:
            for hint in own_reservations((claim.job for claim in life.monitor.board.claims()), os.geteuid()):
                say(hint)
        changed, age = reason != self._reason, now - self._counted_at
        comes_to_the_head = not self._has_led and self._place.number > 1 and reason[0].kind not in _BEHIND
        if not columns and not (changed and (age > _REPEAT_SECONDS or comes_to_the_head)):
            return
        if changed or age > self._recount_after:
            cpu = time.process_time()
            self._reason, self._place, self._counted_at = reason, count_place(), now
            self._recount_after = max(_RECOUNT_SECONDS, (time.process_time() - cpu) / _SHARE_OF_CPU)
            self._has_led |= comes_to_the_head
        number, start = self._place
        when = f", starts {start_words(start.at, start.basis, time.time())}" if start else ""
        if columns:
            waited = format_duration(now - self._began)
            self._line.draw(
                cut(f"gpulock: {job_id} waiting {waited}, #{number}{when}: {in_words(reason)}", columns - 1)
            )
        else:
            say(f"{job_id} is waiting, #{number} in the queue{when}: {in_words(reason)}")

    def warning(self, life: Lifecycle, alert: Alert) -> None:
        say(f"warning: {alert.message}; {alert.advice}")

    def wait_ended(self) -> None:
        self._line.clear()

    def granted(self, life: Lifecycle) -> None:
        lease = life.lease
        if life.waited or life.attempt > 1:
            where = f" on GPU {','.join(gpu.label for gpu in lease.gpus)}" if lease.gpus else ""
            again = f" attempt {life.attempt}" if life.attempt > 1 else ""
            say(f"{lease.job.id} starts{again}{where} after {format_duration(life.waited)}")
        if machine := lease.machine:
            for notice in memory_in_use([machine.gpus[uuid] for uuid in lease.job.gpus], machine.claims):
                say(notice)

    def refusal(self, life: Lifecycle, reason: Reason) -> tuple[str, str]:
        limits = life.spec.limits
        advice = advice_for(reason, bool(life.spec.request.share), limits.time is not None, life.spec.kind == "run")
        snapshot = life.monitor.glance(1)
        start = life.asked and start_of(life.asked, life.monitor.machine_of(snapshot))
        wait = round((limits.wait or 0) + life.waited_before, 1) if life.waited_before else limits.wait
        return in_words(reason), refusal(snapshot, in_words(reason), wait, advice, start or None)

    def summary(self, life: Lifecycle, event: Event) -> list[str]:
        room = min((gpu.total_mib for gpu in life.lease.gpus if gpu.total_mib), default=None)
        # The urgent ones were said while there was time to act on them.
        warnings = [alert for alert in life.upkeep.warnings.values() if alert.kind not in URGENT]
        return summary(event, life.upkeep.progress, warnings, life.lease.job.declared, room)
