"""The made-up tasks of the demo's batch, whose workers keep no journal."""

from collections.abc import Sequence

from gputop_lock.demo.scenario import FAILING_EVERY
from gputop_lock.model import Job
from gputop_lock.monitor.details import Details, TaskFacts

_OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.25 GiB"


def _name(number: int) -> str:
    return f"shard-{number:03}"


def with_task_notes(holders: Sequence[Job]) -> tuple[Job, ...]:
    """Gives each worker one of the tasks that follow those that are done."""
    noted, workers = [], 0
    for job in holders:
        if total := job.progress.tasks_total:
            workers += 1
            number = min(total, (job.progress.tasks_done or 0) + workers)
            job = job._replace(progress=job.progress._replace(note=f"task {number} of {total}: {_name(number)}"))
        noted.append(job)
    return tuple(noted)


def made_up_tasks(jobs: Sequence[Job], chosen: str) -> Details:
    done = max((job.progress.tasks_done or 0 for job in jobs), default=0)
    tasks = {_name(number): _ended(number) for number in range(done, 0, -1)}
    output = [f"loading {chosen}.jsonl", "graded 500 of 2000 answers"]
    if chosen in tasks:
        output.append(_OUT_OF_MEMORY if tasks[chosen].cause else "graded 2000 of 2000 answers")
    return Details(output=tuple(output) if chosen else None, tasks=tuple(tasks.values()), output_of=chosen)


def _ended(number: int) -> TaskFacts:
    if number % FAILING_EVERY:
        return TaskFacts(_name(number), "done", seconds=6 + number * 7 % 4)
    return TaskFacts(_name(number), "failed", seconds=2, cause="out of memory")
