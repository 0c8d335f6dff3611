"""Queues ended jobs again, each with the folder, environment and input that it was given."""

import os
from collections.abc import Iterable, Iterator, Sequence

from gputop_lock.errors import GpulockError, UsageError
from gputop_lock.jobs.notices import say
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.stored.catalog import Catalog
from gputop_lock.stored.entry import Conditions, Entry
from gputop_lock.stored.recipe import Recipe, decode_recipe
from gputop_lock.stored.submission import Submission


def rerun(monitor: Monitor, words: Sequence[str]) -> Iterator[str]:
    """Gives each new id once it is stored. A job that came after another of these comes after that one's rerun."""
    catalog = Catalog(monitor.board)
    entries = {entry.job.id: entry for entry in (_ended_entry(catalog, word) for word in words)}
    recipes = {job_id: _recipe(catalog, entry) for job_id, entry in entries.items()}
    is_linked = any(each in entries for entry in entries.values() for each in entry.conditions.awaited)
    submission, new_ids = Submission(monitor), dict[str, str]()
    for job_id in sorted(entries, key=lambda each: entries[each].job.since) if is_linked else entries:
        old = entries[job_id].conditions
        after, after_any = (
            tuple(new_ids[each] for each in ids if each in new_ids) for ids in (old.after, old.after_any)
        )
        new_ids[job_id] = submission.queue(recipes[job_id], Conditions(None, after, after_any), may_start_here=False)
        if dropped := [each for each in old.after if each not in new_ids and _has_not_succeeded(catalog, each)]:
            say(f"{new_ids[job_id]} does not wait for {', '.join(dropped)}, which {job_id} came after")
        yield new_ids[job_id]
    if skipped := _skipped_after(entries, catalog.entries("ended")):
        say(f"{', '.join(skipped[:20])} came after, and will not run again unless named in the same `rerun`")


def _has_not_succeeded(catalog: Catalog, job_id: str) -> bool:
    return (entry := catalog.entry(job_id)) is not None and entry.state != "done"


def _skipped_after(ids: Iterable[str], ended: Sequence[Entry]) -> list[str]:
    """The jobs that were skipped because of these, or of each other. `ended` is in the order of submission."""
    causes, skipped = set(ids), []
    for entry in ended:
        if entry.state == "skipped" and entry.job.id not in causes and not causes.isdisjoint(entry.conditions.after):
            causes.add(entry.job.id)
            skipped.append(entry.job.id)
    return skipped


def _ended_entry(catalog: Catalog, word: str) -> Entry:
    job_id, uid = catalog.find(word)
    if uid != os.geteuid():
        raise UsageError(f"job {job_id} is someone else's; only they can run it again")
    if (entry := catalog.entry(job_id)) is None:
        why = "gpulock 0.1.0 or another host has run it" if job_id in catalog.logged else "only --detach stores a job"
        raise UsageError(f"job {job_id} is not stored, so its environment is unknown: {why}")
    if entry.stage != "ended":
        raise UsageError(f"job {job_id} is still {entry.state}; cancel it first, or wait for its end")
    return entry


def _recipe(catalog: Catalog, entry: Entry) -> Recipe:
    assert catalog.store is not None
    try:
        recipe = decode_recipe(catalog.store.recipe(entry.job.id))
    except (OSError, ValueError, KeyError, TypeError):
        raise GpulockError(f"the stored file of job {entry.job.id} is damaged") from None
    spec = recipe.spec
    if spec.folder and not os.path.isdir(spec.folder):
        raise UsageError(f"job {entry.job.id} ran in {entry.job.cwd}, which is missing")
    limits = spec.limits._replace(time=entry.job.time_limit)
    return recipe._replace(spec=spec._replace(limits=limits, priority=entry.job.priority, inside=""))
