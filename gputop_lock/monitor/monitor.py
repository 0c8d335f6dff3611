"""Reads everything that a Snapshot holds, and adds Snapshots to the shared history."""

import os
import time
from collections.abc import Callable, Sequence
from itertools import islice

from gputop_lock.autopilot.changes import disputes_an_outage, news, recoveries
from gputop_lock.autopilot.rules import judge, lookback
from gputop_lock.base.folders import MACHINE_LOCK, Folders
from gputop_lock.config import Settings
from gputop_lock.errors import GpulockError
from gputop_lock.gpu.source import PATIENCE_SECONDS, GpuSource, Reading
from gputop_lock.locks.board import Board
from gputop_lock.locks.plain import Unticketed
from gputop_lock.locks.tickets import Ticket
from gputop_lock.model import Driver, Event, Gpu, Job, Sample, Snapshot
from gputop_lock.monitor.attribution import Attribution
from gputop_lock.monitor.hardware import Hardware
from gputop_lock.monitor.long_queue import KeptVerdicts, grounds
from gputop_lock.monitor.offline import host_name
from gputop_lock.monitor.outlook import Outlook
from gputop_lock.records import ledger, switch
from gputop_lock.records.archive import Archive
from gputop_lock.records.history import STEP_SECONDS, HistoryReader, HistoryWriter
from gputop_lock.records.killed import record_killed_jobs
from gputop_lock.records.sample_log import SampleLog
from gputop_lock.records.terms import TermsReader
from gputop_lock.scheduling.admission import SETTLING_SECONDS, Admission, decisions
from gputop_lock.scheduling.likeness import predecessor
from gputop_lock.scheduling.machine import Machine, machine_of
from gputop_lock.scheduling.overview import Decide, with_bookings, with_queue

_MOST_WAITERS_SEEN = 50


class Monitor:
    """Reads one machine's Snapshots, and records them. For one thread, except `set_enabled`."""

    def __init__(
        self,
        settings: Settings,
        folders: Folders,
        source: GpuSource | None = None,
        simulated: bool = False,
    ) -> None:
        self.settings, self.folders, self._simulated = settings, folders, simulated
        self.hardware, self.board = Hardware(folders, source), Board(folders)
        self.terms, self._outlook = TermsReader(folders), Outlook()
        self._attribution, self._own_attribution = Attribution(), Attribution()
        self._unticketed = Unticketed(self.board)
        self._history = HistoryReader(folders.state)
        self._writer = HistoryWriter(folders.state)
        self._sample_log = SampleLog(folders)
        self._events = ledger.RecentEvents(folders)
        self._pattern_problems = tuple(settings.guard.invalid_patterns())
        self._reading = Reading(Driver(), fresh=False)
        self._is_routine = False  # whether the next reading for a Snapshot may be
        self._prepared = False
        self._last_neighbours: tuple[set[int], list[Ticket]] = set(), []
        self._held_at: dict[str, float] = {}  # by UUID: when `preemptor` last saw it held
        self._spared_on: object = None  # the grounds on which it last found nobody
        self._kept = KeptVerdicts()
        self.detailed = False  # any thread may set it: see GpuSource.read

    def snapshot(self, patience: float = PATIENCE_SECONDS, *, events: bool = True) -> Snapshot:
        """Reads the machine, waiting `patience` seconds for the driver. Without `events` it has no starts either.

        After a Monitor's first reading, these are routine ones: see GpuSource.read.
        """
        if events:
            return self._in_series(lambda: self._present(patience), events=True)
        return self._in_series(lambda: self._look(patience, forecast=False), events=False)

    def _in_series(self, look: Callable[[], Snapshot], events: bool) -> Snapshot:
        was_routine, snapshot = self._is_routine, look()
        history = self._history.read(snapshot.at, _labels(snapshot))
        if events and (start := self._outlook.own_start(self.settings)):
            snapshot = snapshot._replace(free_at=start.at, free_by=start.basis)
        snapshot = self._judged(snapshot, history, self._events.read(snapshot.at) if events else ())
        # Another reader may know better whether a card needs a reset, and the log would have it fail and mend in turn.
        if was_routine and self._reading.fresh and disputes_an_outage(snapshot):
            self._is_routine = False
            return self._in_series(look, events)
        return snapshot

    def glance(self, patience: float = PATIENCE_SECONDS) -> Snapshot:
        """Reads the machine for a single print-out: no events, and only as much history as the alerts need."""
        self._is_routine = False
        snapshot = self._present(patience)
        span = lookback(snapshot, self.settings.alerts)
        return self._judged(snapshot, HistoryReader(self.folders.state).read(snapshot.at, _labels(snapshot), span), ())

    def _judged(self, snapshot: Snapshot, history: tuple[Sample, ...], events: tuple[Event, ...]) -> Snapshot:
        snapshot = snapshot._replace(history=history, events=events)
        return snapshot._replace(alerts=judge(self._confirmed(snapshot), self.settings.alerts))

    def _present(self, patience: float) -> Snapshot:
        """Reads the machine for show, with expected starts. The demo overrides this."""
        return self._look(patience, forecast=True)

    def _look(self, patience: float, *, forecast: bool, decide: Decide = decisions) -> Snapshot:
        problems = self._pattern_problems
        try:
            if not self._prepared or not self.folders.state.stat(MACHINE_LOCK):
                self._prepared = False
                self.folders.prepare()
                self._prepared = True
        except GpulockError as error:
            problems = (str(error), *problems)
        reading = self._reading = self.hardware.read(patience, detailed=self.detailed, routine=self._is_routine)
        self._is_routine, now = reading.fresh, time.time()

        waiting = self.board.waiting()
        claims = self.board.live_claims()
        record_killed_jobs(self.board)
        uuids = [gpu.uuid for gpu in reading.gpus]
        holders, others = self._unticketed.find(uuids, claims, waiting)
        claims += holders
        snapshot = Snapshot(
            now,
            host_name(),
            os.geteuid(),
            switch.is_enabled(self.folders),
            reading.driver,
            self._attribution.of(reading.gpus, claims),
            tuple([each.job for each in claims]),
            cap_percent=self.settings.max_memory_percent,
            problems=problems,
            simulated=self._simulated,
        )
        terms = self.terms.read(snapshot.running)
        snapshot = snapshot._replace(problems=(*problems, *self.terms.faults))
        stored, more = self.board.stored()
        snapshot = snapshot._replace(more_waiting=more)
        queue = [*(each.job for each in waiting), *stored], [each.job for each in others]
        starts = self._outlook.starts if forecast else lambda _machine: ()
        return with_queue(snapshot, *queue, self.settings.busy_memory, terms, starts, decide)

    def machine_of(self, snapshot: Snapshot) -> Machine:
        return machine_of(snapshot, self.settings.busy_memory, self.terms.read())

    def around(self, claim: Ticket, history: tuple[Sample, ...], patience: float, *, just_read: bool) -> Snapshot:
        """One job's GPUs, judged on the caller's own claim and samples: nothing that others can write decides it.

        With `just_read`, it goes by the reading of the last Snapshot.
        """
        reading = None
        if claim.job.gpus:
            reading = self._reading if just_read else self.hardware.read(patience, only=claim.job.gpus, routine=True)
        own = [gpu for gpu in reading.gpus if claim.job.covers(gpu)] if reading and reading.fresh else []
        claims = [claim, *self._neighbours(claim, own)]
        waiters = islice(self.board.from_the_head(), _MOST_WAITERS_SEEN if any(gpu.util == 0 for gpu in own) else 0)
        snapshot = Snapshot(
            time.time(),
            host_name(),
            os.geteuid(),
            gpus=self._own_attribution.of(own, claims),
            running=tuple(each.job for each in claims),
            waiting=tuple(each.job for each in waiters),
            history=history,
        )
        return snapshot._replace(alerts=judge(with_bookings(snapshot, self.terms.read()), self.settings.alerts))

    def preemptor(self, job_id: str) -> Job | None:
        """The regular waiter to which this preemptible job has to give way now, if there is one."""
        # A waiter that says that it is blocked would leave the GPUs idle, whatever this user's settings make of it.
        waiters = [each.job for each in self.board.leading(1) if not (each.job.preemptible or each.job.blocked)]
        held, now = [each.job for each in self.board.claims()], time.monotonic()
        self._held_at |= {uuid: now for job in held for uuid in job.gpus}
        taken = {uuid for job in held if not (job.shared or job.preemptible) for uuid in job.gpus}
        if not any(not job.gpus or len(set(job.gpus) - taken) >= job.count for job in waiters):
            return None  # as for the hours in which GPUs are kept, with no look at the whole machine
        # A job's memory outlasts it for a moment, and is no reason to preempt another.
        freed = {uuid for uuid, at in self._held_at.items() if now - at < SETTLING_SECONDS}
        if (asked_on := (job_id, grounds(waiters, held, self.terms.read()), freed)) == self._spared_on:
            return None
        preemptor = self._preemptor_by_a_reading(job_id, freed)
        self._spared_on = asked_on if self._reading.fresh and not preemptor else None
        return preemptor

    def _preemptor_by_a_reading(self, job_id: str, freed: set[str]) -> Job | None:
        blocked = {(each.job.uid, each.job.id): each.job for each in self.board.waiting() if each.job.blocked}

        def could_start(job: Job) -> bool:
            """A stored job has no process to say that it is behind a blocked one."""
            return (job.uid, job.id) not in blocked and not (job.stored and predecessor(job, blocked.values()))

        self._is_routine = False
        machine = self.machine_of(self._look(1, forecast=False, decide=_undecided))
        freed = freed - {uuid for job in machine.claims if not job.yielding for uuid in job.gpus}
        machine = machine._replace(
            gpus={uuid: gpu.without_readings() if uuid in freed else gpu for uuid, gpu in machine.gpus.items()},
            queue=list(filter(could_start, machine.queue)),
        )
        return next((job for job, verdict in decisions(machine) if job_id in verdict.preempts), None)

    def _neighbours(self, claim: Ticket, gpus: Sequence[Gpu]) -> list[Ticket]:
        """The other jobs on these GPUs, looked up again only when the processes there have changed."""
        pids = {process.pid for gpu in gpus for process in gpu.processes}
        if pids != self._last_neighbours[0]:
            others = [each for each in self.board.claims() if each.job.id != claim.job.id]
            self._last_neighbours = (
                pids,
                [self.board.with_live(each) for each in others if any(map(each.job.covers, gpus))],
            )
        return self._last_neighbours[1]

    def _confirmed(self, snapshot: Snapshot) -> Snapshot:
        """Old readings may be shown with their age, but are neither judged nor recorded."""
        if self._reading.fresh:
            return snapshot
        return snapshot._replace(gpus=tuple(gpu.without_readings() for gpu in snapshot.gpus))

    def sample_if_due(self, patience: float) -> Snapshot | None:
        """Takes and records a sample, unless someone else has just done so."""
        if not self._writer.is_due(time.time()):
            return None
        snapshot = self._in_series(lambda: self._look(patience, forecast=False, decide=self._kept.decisions), False)
        self.record(snapshot)
        return snapshot

    def record(self, snapshot: Snapshot) -> None:
        """Adds the latest Snapshot to the history if one is due. Whoever writes a sample logs its new alerts."""
        if self._reading.fresh:  # whoever's turn it is: that may be 0.1.0's, whose samples the report can't use
            self._sample_log.add(snapshot)
        # One who can't read the GPUs leaves the turn to anyone who can.
        gap = STEP_SECONDS if self._reading.fresh else 2 * STEP_SECONDS
        if not self._writer.is_due(snapshot.at, gap) or not self._writer.append(self._confirmed(snapshot)):
            return
        Archive(self.folders).add(snapshot)
        jobs = {job.id: job for job in snapshot.running}
        if news(snapshot) or recoveries(snapshot):  # a slow writer's sample may have landed since the history was read
            latest = self._history.read(snapshot.at, _labels(snapshot))
            snapshot = snapshot._replace(history=tuple(each for each in latest if abs(each.at - snapshot.at) > 0.01))
        for alert in (*news(snapshot), *recoveries(snapshot)):
            job = jobs.get(alert.job or "")
            event = Event(snapshot.at, "alert", cause=alert.message, severity=alert.severity)
            if job:
                event = event._replace(job=job.id, name=job.name, cmd=job.cmd, session=job.session, owner_uid=job.uid)
            ledger.record(self.folders, event._replace(gpus=() if alert.gpu is None else (str(alert.gpu),)))

    def set_enabled(self, enabled: bool) -> None:
        switch.set_enabled(self.folders, enabled)


def _undecided(machine: Machine) -> list[tuple[Job, Admission]]:
    return [(job, Admission(None)) for job in machine.queue]


def _labels(snapshot: Snapshot) -> dict[str, str]:
    return {gpu.uuid: gpu.label for gpu in snapshot.gpus}
