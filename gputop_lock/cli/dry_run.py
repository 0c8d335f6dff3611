"""`gpulock run --dry-run`."""

from gputop_lock.hosts.offers import Offer
from gputop_lock.jobs.nesting import able_to_host, open_reservations
from gputop_lock.jobs.spec import JobSpec
from gputop_lock.jobs.stopping import PREEMPTIBLE_GRACE_SECONDS
from gputop_lock.model import Snapshot
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.render.dry_run import dry_run_text
from gputop_lock.render.reasons import obstacle_words
from gputop_lock.render.when import LATEST
from gputop_lock.scheduling.admission import decide
from gputop_lock.scheduling.forecast import start_of
from gputop_lock.scheduling.request import resolve
from gputop_lock.stored.awaited import Awaited
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.entry import Conditions, readiness
from gputop_lock.stored.recipe import apart_from


def dry_run(spec: JobSpec, conditions: Conditions, monitor: Monitor, stored: bool) -> Offer:
    """Raises GpulockError for what `run` would refuse. A delayed job's times are those of one that is ready."""
    snapshot = monitor.glance()
    found = readiness(conditions, snapshot.at, snapshot.at, Awaited(Catalog(monitor.board)).end_of)
    if found.doomed:
        return Offer((f"would be skipped: {found.doomed}",))
    offer = _when_ready(spec._replace(separate=spec.separate or bool(found.delay)), monitor, snapshot, stored)
    later = found.delay and (f"would join the queue only later: {obstacle_words(found.delay)}",)
    return offer._replace(lines=later or offer.lines)


def _when_ready(spec: JobSpec, monitor: Monitor, snapshot: Snapshot, stored: bool) -> Offer:
    if not spec.needs_gpus:
        return _at_once(", without a GPU")
    environment = dict(spec.environment)
    host = next((job for job in snapshot.running if job.id == (spec.inside or environment.get("GPULOCK_JOB"))), None)
    if host and not spec.separate:
        return _at_once(f" inside job {host.id}, if it fits that grant")
    environment = apart_from(monitor.board.claim(host.id), environment) if host else environment
    if not snapshot.enabled and not spec.separate:
        return _at_once(", unlocked: the lock is off for you")._replace(wait=None, crowding=_crowding(snapshot))
    monitor.folders.prepare()
    asked = resolve(spec.request, snapshot.gpus, monitor.settings, environment.get("CUDA_VISIBLE_DEVICES"))
    job, machine = asked.of(spec.ticket().job, monitor.settings)._replace(stored=stored), monitor.machine_of(snapshot)
    machine.terms.policy.require(job, snapshot.gpus)
    if not spec.separate and (hosts := able_to_host(open_reservations(monitor.board, monitor.board.claims()), asked)):
        return _at_once(f" inside your own reservation {hosts[0].job.id}")
    verdict, start = decide(job, machine), start_of(job, machine)
    offer = Offer(tuple(dry_run_text(job, verdict, start, snapshot).splitlines()), crowding=_crowding(snapshot))
    if verdict.gpus is not None:
        return offer._replace(wait=0.0)
    wait = max(PREEMPTIBLE_GRACE_SECONDS if verdict.preempts else 1.0, start.at - snapshot.at) if start else None
    return offer._replace(wait=wait, is_latest=bool(start and start.basis in LATEST))


def _at_once(how: str) -> Offer:
    return Offer((f"would run now{how}",), 0.0)


def _crowding(snapshot: Snapshot) -> float:
    wanted = sum(job.count or len(snapshot.gpus) for job in (*snapshot.running, *snapshot.waiting) if not job.delay)
    return (wanted + sum(snapshot.more_waiting.values())) / max(1, len(snapshot.usable))
