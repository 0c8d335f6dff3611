"""The upkeep of a running job: its locks, its live file, the history, its warnings and its last record."""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from gputop_lock.autopilot.gpu_rules import stray_alerts
from gputop_lock.autopilot.job_rules import finding_alert
from gputop_lock.autopilot.usage import Usage
from gputop_lock.base import procfs
from gputop_lock.base.threads import start_daemon
from gputop_lock.base.units import format_duration, format_span
from gputop_lock.errors import EXIT_STOPPED, EXIT_TIME_LIMIT, shell_status
from gputop_lock.jobs import process_tree
from gputop_lock.jobs.lease import Lease
from gputop_lock.jobs.notify import Notifier
from gputop_lock.jobs.reports import ReportPipe
from gputop_lock.jobs.tracker import Tracker
from gputop_lock.locks.live import Live, SoFar, joined
from gputop_lock.locks.tickets import Pid
from gputop_lock.model import CRITICAL, WARNING, Alert, Event, EventKind, Progress, Sample, Snapshot
from gputop_lock.records import ledger
from gputop_lock.records.history import SPAN_SECONDS, STEP_SECONDS, standing_alerts
from gputop_lock.records.samples import sample_of
from gputop_lock.render.summary import summary

_TICK_SECONDS = 1.005  # a hair over, or every other tick would come just too early for the history
_FIRST_TICK_SECONDS = 0.3
_SUM_SECONDS = 30.0
_DRIVER_PATIENCE_SECONDS = 0.5


class Stop(NamedTuple):
    cause: str
    exit_status: int | None  # None for a cancelled job, which keeps its own


class JobUpkeep:
    """Works on a thread of its own, and nothing that goes wrong there reaches the job."""

    def __init__(
        self, lease: Lease, tracker: Tracker, stop_on: Sequence[str] = (), reports: ReportPipe | None = None
    ) -> None:
        self._lease, self._tracker, self._stop_on, self._reports = lease, tracker, stop_on, reports
        self.notifier = Notifier(lease)
        self.command: Pid | None = None
        self.keeper: Pid | None = None
        self.lingering = self._stopped = False
        self._progress = Progress()
        self._on_gpu: frozenset[int] = frozenset()  # the job's pids there, as last read
        self._unnamed_on_gpu = False  # it may have a process there that is unlisted, or has no local pid
        self.read_at = 0.0 if lease.job.gpus else float("inf")  # when that was, on the monotonic clock
        self._usage, self._so_far, self._summed_at = Usage(), SoFar(lease.waited), float("-inf")
        self._samples: tuple[Sample, ...] = ()
        self._hardware_alerts: tuple[Alert, ...] = ()
        self._warnings: dict[str, Alert] = {}
        self._stop: Stop | None = None
        self._ended = threading.Event()
        self._ended_at: float | None = None

    def start(self, after_tick: Callable[[], object] | None = None) -> None:
        self.publish()
        with suppress(RuntimeError):
            start_daemon("steward", lambda: self._run(after_tick))

    @property
    def _live(self) -> Live:
        return Live(self.command, self.keeper, self.lingering, self._progress, self._so_far, self._stopped)

    def publish(self) -> None:
        if self._lease.grant:
            self._lease.grant.publish(self._live)

    def reason_to_stop(self) -> Stop | None:
        """Once there is one, it stays."""
        if self._stop is None and self._lease.grant and self._lease.grant.cancelled:
            self._stop = Stop("cancelled", None)
        elif self._stop is None and self.seconds_left() <= 0:
            self._stop = Stop(f"time limit of {format_span(self._lease.job.time_limit or 0)} reached", EXIT_TIME_LIMIT)
        return self._stop

    def seconds_left(self) -> float:
        job = self._lease.job
        return job.uptime + job.time_limit - procfs.uptime() if job.time_limit else float("inf")

    def has_guests(self) -> bool:
        return self._lease.grant is not None and self._lease.grant.has_guests()

    def hold_of(self, leftovers: Sequence[procfs.Process]) -> process_tree.Hold:
        on_gpu = {each.pid for each in leftovers} if self._unnamed_on_gpu else self._on_gpu
        return process_tree.hold_of(leftovers, os.getsid(0), on_gpu)

    def release(self) -> None:
        if self._lease.grant:
            self._lease.grant.release()
        elif self._lease.visit:
            self._lease.visit.end()
        self._ended_at = self._ended_at or procfs.uptime()
        self._ended.set()

    def wait_for_release(self, seconds: float) -> bool:
        return self._ended.wait(seconds)

    def _run(self, after_tick: Callable[[], object] | None) -> None:
        if self._lease.waited:
            waited = self._lease.waited
            self.notifier.send(
                "started", f"{self._lease.job.title} started after {format_duration(waited)}", waited=waited
            )
        pause = _FIRST_TICK_SECONDS
        while not self._ended.wait(pause):
            began = time.monotonic()
            for chore in (self._mend, self._follow_progress, self._sample, self._note_alerts, after_tick):
                with suppress(Exception):  # a running job never dies of bookkeeping, nor one chore of another
                    if chore and not self._ended.is_set():
                        chore()
            pause = max(0.1, began + _TICK_SECONDS - time.monotonic())

    def _mend(self) -> None:
        if self._lease.grant:
            self._lease.grant.mend()

    def _follow_progress(self) -> None:
        if self._reports:
            self._reports.pass_on(self._tracker)
        self._progress = self._tracker.progress()
        self.publish()

    def _sample(self) -> None:
        """Whoever writes the history reads all GPUs anyway, so its own samples fall into step with that."""
        monitor, whole = self._lease.monitor, None
        if self._lease.grant is None:
            return
        with suppress(Exception):  # others' files go into it, and must not cost the job its own warnings
            whole = monitor.sample_if_due(_DRIVER_PATIENCE_SECONDS)
        if whole or not self._samples or abs(time.time() - self._samples[-1].at) >= STEP_SECONDS:
            claim = joined(self._lease.grant.ticket, self._live)
            self._take_in(monitor.around(claim, self._samples, _DRIVER_PATIENCE_SECONDS, just_read=whole is not None))

    def _take_in(self, own: Snapshot) -> None:
        job = self._lease.job
        command = procfs.process(self.command.pid) if self.command else None
        self._stopped = command is not None and command.stopped
        recent = (each for each in self._samples if 0 <= own.at - each.at <= SPAN_SECONDS)
        self._samples = (*recent, sample_of(own))
        self._hardware_alerts = tuple(alert for alert in own.alerts if alert.job == job.id)
        self._usage = self._usage.after(own.gpus, job, procfs.uptime())
        # Seldom, so that a quiet job's live file is not written at every sample.
        if time.monotonic() > self._summed_at + min(_SUM_SECONDS, own.at - job.since - STEP_SECONDS):
            usage, self._summed_at = self._usage, time.monotonic()
            self._so_far = SoFar(self._lease.waited, usage.peak_mib, usage.mean_util, usage.idle_seconds)
            self._note_straying()
        if own.gpus:
            self.read_at = time.monotonic()
            mine = [each for gpu in own.gpus for each in gpu.processes if each.job == job.id]
            self._on_gpu = frozenset(each.pid for each in mine)
            busy = self._lease.monitor.settings.busy_memory
            unlisted = any(gpu.unlisted_mib > busy and (gpu.processes_failed or gpu.util) for gpu in own.gpus)
            self._unnamed_on_gpu = unlisted or any(each.uid is None for each in mine)

    def _note_straying(self) -> None:
        self._hardware_alerts += tuple(
            stray_alerts(self._lease.job, standing_alerts(self._lease.monitor.folders.state))
        )

    def _note_alerts(self) -> None:
        findings = {finding.kind: finding_alert(finding) for finding in self._progress.findings}
        for alert in ({each.kind: each for each in reversed(self._hardware_alerts)} | findings).values():
            known = self._warnings.get(alert.kind)
            if alert.kind in self._stop_on and self._stop is None and self._ended_at is None:
                self._stop = Stop(f"{alert.message} (--stop-on {alert.kind})", EXIT_STOPPED)
            if alert.severity >= WARNING and (known is None or alert.severity > known.severity):
                self._warnings[alert.kind] = alert
                if alert.severity >= CRITICAL and (known is None or known.severity < CRITICAL):
                    details = {"kind": alert.kind, "severity": alert.severity, "advice": alert.advice}
                    whose = "" if alert.job else f" · {self._lease.job.title}"
                    self.notifier.send("alert", alert.message + whose, **details)

    def conclude(self, status: int, cause: str = "") -> tuple[int, list[str]]:
        """`status` is negative for a signal. Returns gpulock's exit status, and what to tell the user."""
        lease, job, stop = self._lease, self._lease.job, self._stop
        with suppress(Exception):
            if status:  # only a failed job's last words are taken for its cause
                self._tracker.finish()
            self._follow_progress()
            self._note_straying()
            self._note_alerts()
        progress = self._progress
        status = status if stop is None or stop.exit_status is None else stop.exit_status
        kind, cause = _ending(status, stop, cause, progress)
        seconds = (self._ended_at or procfs.uptime()) - job.uptime
        told = [f"{job.id} stopped: {stop.cause}"] if stop else []
        if lease.nested:
            return status, told
        event = Event(
            time.time(),
            kind,
            job=job.id,
            name=job.name,
            cmd=job.cmd,
            session=job.session,
            gpus=tuple(gpu.label for gpu in lease.gpus),
            cause=cause,
            exit_status=shell_status(status),
            seconds=seconds,
            waited=lease.waited,
            unlocked=lease.unlocked,
            need_mib=job.need_mib or None,
            peak_mib=self._usage.peak_mib,
            mean_util=self._usage.mean_util,
            idle_seconds=self._usage.idle_seconds,
        )
        ledger.record(lease.monitor.folders, event)
        name = "finished" if kind == "ran" else kind
        message = (
            f"{job.title} {name} after {format_duration(seconds)}{f': {cause}' if cause and cause != name else ''}"
        )
        self.notifier.send(name, message, exit_status=shell_status(status), seconds=round(seconds, 3), cause=cause)
        room = min((gpu.total_mib for gpu in lease.gpus if gpu.total_mib), default=None)
        return status, told + summary(event, progress, list(self._warnings.values()), job.declared, room)


def _ending(status: int, stop: Stop | None, cause: str, progress: Progress) -> tuple[EventKind, str]:
    findings = {finding.kind: finding.message for finding in progress.findings}
    found = findings.get("oom") or findings.get("crash") or findings.get("nan") or cause
    if stop:
        return "cancelled" if stop.exit_status is None else "failed", stop.cause
    if status == 0:
        return "ran", found  # as behind `| tee`, which hides the status
    if status == -signal.SIGINT:
        return "cancelled", "interrupted"
    plain = f"exit status {status}" if status > 0 else f"killed by signal {-status} ({signal.strsignal(-status)})"
    return "failed", found or plain
