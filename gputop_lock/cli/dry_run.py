"""`gpulock run --dry-run`."""

from gputop_lock.jobs.lease import resolved
from gputop_lock.jobs.nesting import able_to_host, open_reservations
from gputop_lock.jobs.spec import JobSpec
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.render.dry_run import dry_run_text
from gputop_lock.render.reasons import obstacle_words
from gputop_lock.scheduling.admission import decide
from gputop_lock.scheduling.forecast import start_of
from gputop_lock.scheduling.request import resolve
from gputop_lock.stored.awaited import Awaited
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.entry import Conditions, readiness
from gputop_lock.stored.recipe import apart_from


def dry_run(spec: JobSpec, conditions: Conditions, monitor: Monitor) -> str:
    """Raises UsageError for a request that `run` would refuse."""
    snapshot, environment = monitor.glance(), dict(spec.environment)
    found = readiness(conditions, snapshot.at, snapshot.at, Awaited(Catalog(monitor.board)).end_of)
    if found.doomed:
        return f"would be skipped: {found.doomed}"
    if found.delay:
        if spec.needs_gpus:
            resolved(spec, spec.ticket().job, monitor, snapshot.gpus)
        return f"would join the queue only later: {obstacle_words(found.delay)}"
    if not spec.needs_gpus:
        return "would run now, without a GPU"
    host = next((job for job in snapshot.running if job.id == (spec.inside or environment.get("GPULOCK_JOB"))), None)
    if host and not spec.separate:
        return f"would run now inside job {host.id}, if it fits that grant"
    if not snapshot.enabled and not spec.separate:
        return "would run now, unlocked: the lock is off for you"
    environment = apart_from(monitor.board.claim(host.id), environment) if host else environment
    asked = resolve(spec.request, snapshot.gpus, monitor.settings, environment.get("CUDA_VISIBLE_DEVICES"))
    job, machine = asked.of(spec.ticket().job, monitor.settings), monitor.machine_of(snapshot)
    machine.terms.policy.require(job, snapshot.gpus)
    if hosts := able_to_host(open_reservations(monitor.board, monitor.board.claims()), asked):
        return f"would run now inside your own reservation {hosts[0].job.id}"
    return dry_run_text(job, decide(job, machine), start_of(job, machine), snapshot)
