"""Stores a job, after refusing at once what could never run."""

import os
import random
import time

from gputop_lock.base.files import closing, describe
from gputop_lock.base.text import plural
from gputop_lock.base.times import in_full
from gputop_lock.errors import EXIT_FAILED, GpulockError, UsageError
from gputop_lock.jobs import logs
from gputop_lock.jobs.commands import cautions, typos
from gputop_lock.jobs.lease import announce_policy, resolved
from gputop_lock.jobs.nesting import able_to_host, enclosing_job, open_reservations
from gputop_lock.jobs.notices import OFF_NOTICE, SLOW_NOTICE, say, warn
from gputop_lock.jobs.spec import JobSpec
from gputop_lock.locks.stored_index import MOST_JOBS
from gputop_lock.locks.tickets import Ticket, new_id
from gputop_lock.model import Gpu, Job
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records.switch import is_enabled
from gputop_lock.render.reasons import in_words
from gputop_lock.scheduling.admission import BOOKED, decide
from gputop_lock.scheduling.request import resolve
from gputop_lock.stored import link, provenance
from gputop_lock.stored.choice import most_without_gpus
from gputop_lock.stored.context import Context
from gputop_lock.stored.entry import Conditions, Entry
from gputop_lock.stored.fronts import StartedFront
from gputop_lock.stored.recipe import Recipe, apart_from, encode_recipe, setup_of
from gputop_lock.stored.store import Store


def submit(spec: JobSpec, conditions: Conditions, inputs: dict[int, bytes], monitor: Monitor, job_id: str = "") -> str:
    """Stores a job, and returns its id once it is listed. Raises GpulockError, and then nothing is stored."""
    spec.command.require_sense()
    spec.command.require_program()
    submission = Submission(monitor, job_id)
    environment = dict(spec.environment)
    own_claims = [claim for claim in monitor.board.claims() if claim.job.uid == os.geteuid()]
    host = enclosing_job(monitor.board, environment, (), own_claims)
    recipe = Recipe(
        spec._replace(environment=tuple(apart_from(host, environment).items())), Context.current(), inputs, {}
    )
    if spec.needs_gpus and not spec.separate and conditions == Conditions():
        if inside := spec.inside or (host and host.job.id):
            if not spec.inside:
                say(f"this runs inside job {inside}, on its GPUs; with --separate it would queue as a job of its own")
            return submission.start_here(recipe, inside)
        if not is_enabled(monitor.folders):
            say(OFF_NOTICE)
            return submission.start_here(recipe, "")
        if reservation := submission.reservation_for(spec, own_claims):
            say(f"this runs inside your own reservation {reservation}")
            return submission.start_here(recipe, reservation)
    return submission.queue(recipe, conditions)


class Submission:
    def __init__(self, monitor: Monitor, job_id: str = "") -> None:
        """`job_id` is for a single job, whose id has been chosen on another host."""
        self._monitor, self._given_id = monitor, job_id
        try:
            self._store = Store(monitor.folders)
        except GpulockError as error:
            raise GpulockError(f"can't keep the job's output: {error}") from None
        self._gpus: tuple[Gpu, ...] | None = None

    def _read_gpus(self) -> tuple[Gpu, ...]:
        if self._gpus is None:
            self._monitor.folders.prepare()
            self._monitor.hardware.on_slow = lambda: say(SLOW_NOTICE)
            self._gpus = tuple(self._monitor.hardware.read_for_a_grant().gpus)
        return self._gpus

    def reservation_for(self, spec: JobSpec, own_claims: list[Ticket]) -> str:
        """The id of the caller's reservation to which the job is confined, if there is one."""
        if not (reservations := open_reservations(self._monitor.board, own_claims)):
            return ""
        settings, visible = self._monitor.settings, dict(spec.environment).get("CUDA_VISIBLE_DEVICES")
        asked = resolve(spec.request, self._read_gpus(), settings._replace(min_free=0), visible)
        return next((claim.job.id for claim in able_to_host(reservations, asked)), "")

    def start_here(self, recipe: Recipe, inside: str) -> str:
        """Runs a job that never queues: it is nested, or its user has the lock off."""
        job = self._job_of(recipe.spec)
        warn(typos.about_missing_scripts(recipe.spec.command.argv, recipe.spec.folder))
        self._store_and_start(Entry(job, "started", inside=inside), recipe, dict(os.environ))
        return job.id

    def queue(self, recipe: Recipe, conditions: Conditions, may_start_here: bool = True) -> str:
        spec, store = recipe.spec, self._store
        if (waiting := len(store.ids("waiting"))) >= MOST_JOBS:
            raise UsageError(f"{MOST_JOBS:,} of your jobs wait already, which is the most; `gpulock batch` takes more")
        job = self._resolved(spec)
        warn(typos.about_missing_scripts(spec.command.argv, spec.folder))
        if job.gpus:
            warn(typos.about_launchers(spec.command.argv, job.count))
        if conditions.at:
            say(f"it starts no sooner than {in_full(conditions.at)}")
        elif conditions == Conditions() and spec.limits.wait != 0:
            self._tell_of_bookings(job)
        if link.is_paused_by_a_reboot(store):
            link.note_dispatcher(store)  # this job may need none until it queues for another attempt
            if waiting:
                say(f"this also resumes your {plural(waiting, 'stored job')} from before the reboot")
        entry, is_ready = Entry(job, conditions=conditions, wait=spec.limits.wait), conditions == Conditions()
        is_first = not waiting and (spec.needs_gpus or len(store.ids("started")) < most_without_gpus())
        if may_start_here and is_ready and (is_first or spec.limits.wait == 0):
            self._store_and_start(entry, recipe, dict(spec.environment))
        else:
            warn(cautions.about_scripts(spec.command.argv, spec.folder))
            self._add(entry, recipe)
        if store.stage_of(job.id) == "waiting":
            self._suit_the_dispatcher(recipe.context)
            if not link.ring(store, [job.id]) and store.stage_of(job.id) == "waiting":
                say("warning: the job is stored, but no dispatcher answers; `gpulock resume` starts one")
        return job.id

    def _job_of(self, spec: JobSpec) -> Job:
        job_id = self._given_id or new_id()
        while not self._given_id and (self._store.stage_of(job_id) or logs.log_path(job_id).exists()):
            job_id = new_id()
        return spec.ticket(job_id).job._replace(since=time.time())

    def _resolved(self, spec: JobSpec) -> Job:
        job, monitor = self._job_of(spec), self._monitor
        if not spec.needs_gpus:
            return job
        job = resolved(spec, job, monitor, self._read_gpus())
        announce_policy(monitor, job.time_limit)
        return job

    def _tell_of_bookings(self, job: Job) -> None:
        """Or the job could wait all night beside idle GPUs, for lack of a --time."""
        if job.gpus and self._monitor.terms.read().bookings:
            reason = decide(job._replace(stored=True), self._monitor.machine_of(self._monitor.glance(1))).reason
            if any(obstacle.kind in BOOKED for obstacle in reason):
                say(f"it has to wait: {in_words(reason)}")

    def _add(self, entry: Entry, recipe: Recipe) -> None:
        spec = recipe.spec
        recipe = recipe._replace(scripts=provenance.digests(typos.scripts_named(spec.command.argv, spec.folder)))
        entry = entry._replace(
            queued_at=entry.job.since, commit=provenance.commit_in(spec.folder), setup=setup_of(spec)
        )
        self._prune()
        try:
            self._store.add(entry, encode_recipe(recipe))
        except OSError as error:
            error.filename = error.filename or self._store.path
            raise GpulockError(f"can't store the job, so it is not queued: {describe(error)}") from None

    def _store_and_start(self, entry: Entry, recipe: Recipe, environment: dict[str, str]) -> None:
        """Starts the job's front from here, and waits until the job has been accepted or refused."""
        job_id = entry.job.id
        log = logs.take_log(job_id)  # before the job is stored, or the dispatcher could start a second front
        assert log is not None
        try:
            with closing(log):
                self._add(entry, recipe)
                front = StartedFront(job_id, log, environment)
        except (OSError, GpulockError) as error:
            self._forget(job_id)
            if isinstance(error, GpulockError):
                raise
            raise GpulockError(f"can't start the background process: {describe(error)}") from None
        answer = front.answer()
        if answer.whole("status") == 0:
            warn(answer.texts("warnings", 1000))  # while there is time to act on them
            return
        if answer.flag("refused"):
            self._forget(job_id)
        elif self._store.stage_of(job_id) == "waiting":  # its user is told that it is not queued
            self._store.remove(job_id)
        refusal = GpulockError(answer.raw.get("message") or front.death())
        refusal.exit_status = answer.whole("status") or EXIT_FAILED
        link.ring(self._store, [job_id], start=False)
        raise refusal

    def _forget(self, job_id: str) -> None:
        self._store.remove(job_id)
        logs.forget(logs.log_path(job_id))

    def _suit_the_dispatcher(self, context: Context) -> None:
        """Replaces one that could not give the job what this process has, where that costs no other job anything."""
        last = link.last_dispatcher(self._store)
        if last is None or last.context.can_give(context) or not link.ring(self._store, start=False):
            return
        if Context.current().can_give(context) and context.can_give(last.context):
            link.ring(self._store, [link.QUIT], start=False)
        elif (last.context.mounts, last.context.groups[0]) != (context.mounts, context.groups[0]):
            say("warning: your dispatcher runs in another container, sandbox or group, and so may this job")

    def _prune(self) -> None:
        """Looks at a sample, so that a submission costs the same however many there were before."""
        logs.prune()
        ended = self._store.ids("ended")
        for job_id in random.sample(ended, min(len(ended), logs.PRUNED_AT_ONCE)):
            if not logs.log_path(job_id).exists():
                self._store.remove(job_id)
