"""Runs tasks on this server, through the same queue as `gpulock run`."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

from gputop_lock.base import procfs
from gputop_lock.base.folders import Folders
from gputop_lock.batch.executors.interface import Choice, Label, Pool
from gputop_lock.batch.executors.placement import place, shortlist
from gputop_lock.batch.executors.slot import GrantedSlot, TaskSlot
from gputop_lock.batch.tasks import Needs
from gputop_lock.config import Settings
from gputop_lock.console import Console
from gputop_lock.errors import UsageError
from gputop_lock.jobs.commands.command import Command
from gputop_lock.jobs.lease import announce_policy
from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.jobs.spec import JobSpec, Labels, Limits
from gputop_lock.jobs.stopping import Stopping
from gputop_lock.locks.tickets import new_id
from gputop_lock.model import Job, Snapshot
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records import switch
from gputop_lock.scheduling.booked import is_near
from gputop_lock.scheduling.policy import Policy
from gputop_lock.scheduling.request import Request, resolve

_MOST_AT_ONCE = 256  # small sharing tasks could otherwise start by the thousand
_SPARE_SECONDS = 60  # so that a task reaches its own limit before its grant's


class LocalExecutor:
    def __init__(
        self,
        settings: Settings,
        label: Label,
        batch_size: int,
        parallel: int | None,
        without_gpus: int,
        stopping: Stopping,
    ) -> None:
        """Unless `parallel` says otherwise, `without_gpus` tasks that take no GPU run at once."""
        self.batch_size, self._parallel, self._without_gpus = batch_size, parallel, without_gpus
        self._settings = settings
        self._monitor = Monitor(settings, Folders.locate())
        # Made here, since a worker has no terminal.
        labels = Labels(label.name, batch=new_id())
        self._spec = JobSpec(Command((), label.cmd), labels=labels, stopping=stopping).here()
        self._jobs: dict[Needs, Job] = {}

    @cached_property
    def _at_the_start(self) -> Snapshot:
        announce_policy(self._monitor, None, "each grant of tasks")
        return self._monitor.snapshot(events=False)

    @cached_property
    def _policy_at_the_start(self) -> Policy:
        return self._monitor.terms.read().policy

    def describe(self) -> dict[str, Any]:
        snapshot = self._at_the_start
        gpus = [
            {"index": gpu.index, "label": gpu.label, "name": gpu.name or None, "error": gpu.error}
            | {"free_mib": gpu.free_mib, "total_mib": gpu.total_mib}
            | {"held_by": list(dict.fromkeys(job.user for job in snapshot.holders(gpu)))}
            for gpu in snapshot.usable
        ]
        return {
            "executor": "local",
            "host": snapshot.host,
            "enabled": snapshot.enabled,
            "driver": {"state": snapshot.driver.state, "message": snapshot.driver.message},
            "gpu_count": len(gpus),
            "gpus": gpus,
            "waiting_count": len(snapshot.waiting),
            "max_batch_size": self.batch_size,
            "parallel": self._parallel,
        }

    def obstacle(self, needs: Needs) -> str:
        try:
            if needs.gpus:
                job = self._job(self._grant_for(needs, self._policy_at_the_start))
                self._policy_at_the_start.require(job, self._at_the_start.gpus)
        except UsageError as error:
            return str(error)
        return ""

    def at_work(self, state_folder: str) -> AbstractContextManager[None]:
        return nullcontext()

    def accepted(self) -> None:
        pass

    def deferred(self, cause: str, submitted: int) -> str:
        return ""

    def choose(self, wanted: Sequence[Needs], pool: Pool) -> Choice:
        if not wanted[0].gpus:
            return Choice(wanted[0] if pool.working < (self._parallel or self._without_gpus) else None)
        # With the lock off, or inside another job, nothing would keep two tasks off one GPU.
        unguarded = pool.alone or not switch.is_enabled(self._monitor.folders)
        if pool.working >= (self._parallel or (1 if unguarded else _MOST_AT_ONCE)):
            return Choice(None)
        if unguarded:
            return Choice(wanted[0].untimed)
        # With full patience: a worker that was forked in the middle of a driver call could inherit its locks.
        machine = self._monitor.machine_of(self._monitor.snapshot(events=False))
        terms = machine.terms
        is_booked = any(each.uid != os.geteuid() and is_near(each, terms.now) for each in terms.bookings)
        wanted = list(dict.fromkeys(self._grant_for(needs, terms.policy, is_booked) for needs in wanted))
        standing = [pool.waiting[1]] if pool.waiting and pool.waiting[1] in wanted else []
        candidates = {needs: self._job(needs) for needs in (*shortlist(wanted, self._settings.min_free), *standing)}
        return place(candidates, pool, machine)

    def slot(self, needs: Needs, job_id: str, meanwhile: Callable[[], object]) -> TaskSlot:
        if not needs.gpus:
            return TaskSlot(self._settings.alerts.loss_pattern)
        spec = self._spec._replace(request=_request(needs), limits=Limits(time=needs.time))
        life = Lifecycle(spec, self._monitor, Console(), job_id)
        life.admit(meanwhile)
        return GrantedSlot(life)

    def _grant_for(self, needs: Needs, policy: Policy, is_booked: bool = False) -> Needs:
        """A grant has a limit of its own only where that opens cards: those for short jobs, or those booked soon."""
        if needs.time is None or self._spec.stopping.preemptible:
            return needs.untimed
        is_short = policy.short_devices and needs.time <= policy.short_time
        limit = min(policy.short_time if is_short else math.inf, needs.time + _SPARE_SECONDS if is_booked else math.inf)
        return needs._replace(time=limit) if limit < (policy.max_time or math.inf) else needs.untimed

    def _job(self, needs: Needs) -> Job:
        """As the queue would see it. Raises UsageError for needs that this machine can never meet."""
        if needs not in self._jobs:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            demand = resolve(_request(needs), self._at_the_start.gpus, self._settings, visible)
            job = Job("", os.geteuid(), procfs.user_name(os.geteuid()), preemptible=self._spec.stopping.preemptible)
            self._jobs[needs] = demand.of(job._replace(time_limit=needs.time), self._settings)
        return self._jobs[needs]


def _request(needs: Needs) -> Request:
    return Request(needs.gpus, (), needs.mem_mib, needs.share)
