"""The upkeep of a running job: its locks, its live file, the history and its warnings."""

import time
from collections.abc import Callable, Sequence

from gputop_lock.autopilot.gpu_rules import stray_alerts
from gputop_lock.autopilot.job_rules import finding_alert
from gputop_lock.autopilot.usage import Usage
from gputop_lock.base import procfs
from gputop_lock.base.failures import surviving
from gputop_lock.jobs.lease import Lease
from gputop_lock.jobs.reports import ReportPipe
from gputop_lock.jobs.tracker import Tracker, load_reader
from gputop_lock.locks.live import Live, SoFar, joined
from gputop_lock.model import WARNING, Alert, Sample, Snapshot
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records.history import SPAN_SECONDS, STEP_SECONDS, standing_alerts
from gputop_lock.records.samples import sample_of

_SUM_SECONDS = 30.0
_DRIVER_PATIENCE_SECONDS = 0.5


class JobUpkeep:
    """Does a running job's chores at each tick. Nothing that goes wrong in it reaches the job."""

    def __init__(
        self,
        lease: Lease,
        monitor: Monitor,
        tracker: Tracker,
        reports: ReportPipe | None,
        so_far: SoFar,
        on_alert: Callable[[Alert, Alert | None], object],
    ) -> None:
        """`on_alert` gets each alert that stands, and the gravest warning of its kind before it."""
        self._lease, self._monitor, self._tracker, self._reports = lease, monitor, tracker, reports
        self._on_alert = on_alert
        self.command, self.keeper, self.lingering, self.survivors = _NEW.command, _NEW.keeper, False, _NEW.survivors
        self.progress, self._stopped, self.yielding = _NEW.progress, False, False
        self.complaint = ""  # a failed job's last line, if that says why
        self.on_gpu: frozenset[int] = frozenset()  # the pids on the job's GPUs, as last read
        self.untraced_on_gpu = False  # it may have a process there that is unlisted, or has no local pid
        self.read_at = 0.0 if lease.job.gpus else float("inf")  # when that was, on the monotonic clock
        self._so_far, self._summed_at = so_far, float("-inf")
        self.usage = Usage(so_far.peak_mib, so_far.mean_util or 0.0, so_far.mean_util is not None, so_far.idle_seconds)
        self._samples: tuple[Sample, ...] = ()
        self._hardware_alerts: Sequence[Alert] = ()
        self.warnings: dict[str, Alert] = {}  # the gravest of each kind

    @property
    def _live(self) -> Live:
        return Live(
            self.command,
            self.keeper,
            self.lingering,
            self.progress,
            self._so_far,
            self._stopped,
            self.survivors,
            self.yielding,
        )

    def publish(self) -> None:
        if self._lease.grant:
            with surviving("publishing a job's progress"):
                self._lease.grant.publish(self._live)

    def tick(self, is_over: Callable[[], bool]) -> None:
        for chore in (self._mend, load_reader, self._follow_progress, self._sample, self._note_alerts):
            with surviving(chore.__name__):  # nor does one chore die of another
                if not is_over():
                    chore()

    def finish(self, failed: bool) -> None:
        """Takes in the job's last output and alerts."""
        with surviving("reading a job's last output"):
            if failed:  # only a failed job's last words are taken for its cause
                self.complaint = self._tracker.finish()
            self._follow_progress()
            self.complaint = self._tracker.complaint or self.complaint
            self._note_straying()
            self._note_alerts()

    def _mend(self) -> None:
        if self._lease.locks:
            self._lease.locks.mend()

    def _follow_progress(self) -> None:
        if self._reports:
            self._reports.pass_on(self._tracker)
        self.progress = self._tracker.progress()
        self.publish()

    def _sample(self) -> None:
        """Whoever writes the history reads all GPUs anyway, so its own samples fall into step with that."""
        monitor, whole = self._monitor, None
        if self._lease.grant is None:
            return
        with surviving("writing the history"):  # others' files go into it, and must not cost the job its own warnings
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
        self._hardware_alerts = [alert for alert in own.alerts if alert.job == job.id]
        self.usage = usage = self.usage.after(own.gpus, job, procfs.uptime())
        # Seldom, so that a quiet job's live file is not written at every sample.
        if time.monotonic() > self._summed_at + min(_SUM_SECONDS, own.at - job.since - STEP_SECONDS):
            self._summed_at = time.monotonic()
            self._so_far = SoFar(self._so_far.waited, usage.peak_mib, usage.mean_util, usage.idle_seconds)
            self._note_straying()
        if own.gpus:
            processes, busy = [each for gpu in own.gpus for each in gpu.processes], self._monitor.settings.busy_memory
            unlisted = any(gpu.unlisted_mib > busy and (gpu.processes_failed or gpu.util) for gpu in own.gpus)
            self.untraced_on_gpu = unlisted or any(each.job == job.id and each.uid is None for each in processes)
            self.on_gpu = frozenset(each.pid for each in processes if each.uid is not None)
            self.read_at = time.monotonic()

    def _note_straying(self) -> None:
        strays = stray_alerts(self._lease.job, standing_alerts(self._monitor.folders.state))
        self._hardware_alerts = [*self._hardware_alerts, *strays]

    def _note_alerts(self) -> None:
        findings = {finding.kind: finding_alert(finding) for finding in self.progress.findings}
        if all(each.kind != "overrun" for each in self._hardware_alerts):
            self.warnings.pop("overrun", None)  # it has been mended
        for alert in ({each.kind: each for each in reversed(self._hardware_alerts)} | findings).values():
            known = self.warnings.get(alert.kind)
            if alert.severity >= WARNING and (known is None or alert.severity > known.severity):
                self.warnings[alert.kind] = alert
            self._on_alert(alert, known)


_NEW = Live()
