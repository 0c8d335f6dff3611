"""`gpulock run --dry-run`."""

from gputop_lock.jobs.own_reservations import able_to_host, open_reservations
from gputop_lock.jobs.spec import JobSpec
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.render.dry_run import dry_run_text
from gputop_lock.scheduling.admission import decide
from gputop_lock.scheduling.forecast import start_of
from gputop_lock.scheduling.request import resolve


def dry_run(spec: JobSpec, monitor: Monitor) -> str:
    """Raises UsageError for a request that `run` would refuse."""
    snapshot, environment = monitor.glance(), dict(spec.environment)
    if not snapshot.enabled:
        return "would run now, unlocked: the lock is off for you"
    if host := next((job for job in snapshot.running if job.id == environment.get("GPULOCK_JOB")), None):
        return f"would run now inside job {host.id}, if it fits that grant"
    asked = resolve(spec.request, snapshot.gpus, monitor.settings, environment.get("CUDA_VISIBLE_DEVICES"))
    job, machine = asked.of(spec.ticket().job, monitor.settings), monitor.machine_of(snapshot)
    machine.terms.policy.require(job, snapshot.gpus)
    if hosts := able_to_host(open_reservations(monitor.board, monitor.board.claims()), asked):
        return f"would run now inside your own reservation {hosts[0].job.id}"
    return dry_run_text(job, decide(job, machine), start_of(job, machine), snapshot)
