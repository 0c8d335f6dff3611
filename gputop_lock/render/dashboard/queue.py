"""The queue pane: what runs and until when, and who waits, why and until when."""

from collections import Counter
from collections.abc import Callable

from gputop_lock.render.dashboard.outlook import next_gpu
from gputop_lock.render.dashboard.pane import Pane, listing, remark
from gputop_lock.render.dashboard.progress import share_done
from gputop_lock.render.dashboard.queue_columns import Columns, Contents, captions, plan_columns
from gputop_lock.render.dashboard.queue_entries import Entry, digest
from gputop_lock.render.dashboard.queue_rows import Line, gpus_named, name_of, queue_line, when_of
from gputop_lock.render.dashboard.rows import DOT, Row, cells, first_fitting, join, row_width
from gputop_lock.render.dashboard.scene import Scene
from gputop_lock.render.dashboard.style import MUTED

_USUAL_WHEN = len("starts ~18:40")
_LONGEST_NAME = 24


def queue_pane(scene: Scene, entries: list[Entry], width: int, lines: int) -> Pane:
    title = scene.titled("Queue")
    if not entries and scene.view.filter:
        return remark("queue", title, "Nothing matches", width)
    if not entries:
        nothing = "Nothing of yours is running or waiting" if scene.view.mine_only else "Nothing is running or waiting"
        hints = ([(nothing + hint, MUTED)] for hint in (". Start a job with: gpulock run -- python train.py", ""))
        row = first_fitting(hints, width) or [("No jobs", MUTED)]
        return listing("queue", title, [row])
    free = next_gpu(scene.snapshot)
    inputs = scene.jobs_state, entries, free, width, lines
    pane, plan, line = scene.memo.get("queue", inputs, lambda: _laid_out(scene, entries, free, width, lines))
    return pane._replace(line=lambda at: line(at).at(scene.snapshot.at, plan))


def _laid_out(
    scene: Scene, entries: list[Entry], free: Row, width: int, lines: int
) -> tuple[Pane, Columns, Callable[[int], Line]]:
    """The pane without its lines, its columns, and what makes each line when it first comes into view."""
    title = scene.titled("Queue")
    shown = entries if len(entries) <= lines or "queue" in scene.view.cursors else digest(scene, entries, lines)
    whens = [when_of(scene, entry) for entry in shown]
    plan = plan_columns(_contents(scene, shown, whens, width), width)
    headings = captions(plan)
    note = _note(entries, shown, free, width - max(len(title), headings[-1][0] + len(headings[-1][1])) - 5)
    keys, order = [entry.key for entry in shown], [entry.key for entry in entries]
    made: dict[int, Line] = {}

    def line(at: int) -> Line:
        return made.get(at) or made.setdefault(at, queue_line(scene, at, shown[at], plan, whens[at]))

    return Pane("queue", title, len(shown), lambda _: [], keys, order=order, note=note, captions=headings), plan, line


def _note(entries: list[Entry], shown: list[Entry], free: Row, room: int) -> Row:
    """The counts give way to when the viewer could have a GPU, and that to how many rows are hidden."""
    kinds: Counter[str] = Counter()
    for each in entries:
        kind = "waiting" if each.place or each.unlisted else "running" if each.job else "outside the lock"
        kinds[kind] += each.unlisted[1] if each.unlisted else each.line < 2
    counts: list[Row] = [[(f"{count:,} {kind}", MUTED)] for kind, count in kinds.items()]
    hidden = kinds.total() - sum(each.line < 2 and not each.unlisted for each in shown)
    more: Row = [(f"{hidden:,} not shown", MUTED)] if hidden else []
    briefly = join([[(f"+{hidden:,}", MUTED)], free], DOT) if hidden and free else more
    forms = (join([*counts[:kept], more, free], DOT) for kept in range(len(counts), -1, -1))
    return first_fitting(forms, room) or first_fitting([briefly], room) or more


def _contents(scene: Scene, entries: list[Entry], whens: list[Row], width: int) -> Contents:
    progress = [entry.job.progress for entry in entries if entry.job]
    figures = [len(done[1]) for each in progress if (done := share_done(each))]
    listed = [(entry.key, entry.place, len(entry.workers)) for entry in entries]
    named = scene.memo.get("names", (scene.holdings, listed, width), lambda: _names(scene, entries, width))
    return Contents(
        **named,
        loaded=bool(scene.snapshot.job_ram_mib),
        when=max(_USUAL_WHEN, *map(row_width, whens)) if any(whens) else 0,
        done=max(4, *figures) if figures else 0,
        stepped=any(each.step is not None for each in progress),
        worded=bool(scene.snapshot.waiting or scene.warnings),
    )


def _names(scene: Scene, entries: list[Entry], width: int) -> dict[str, int]:
    """The fields of Contents that no progress changes."""
    jobs = [entry.job for entry in entries if entry.job]
    owners = {(job.user, job.session): job for job in jobs}.values()
    names = [scene.owner(job) if width >= 90 else scene.person(job.uid, job.user) for job in owners]
    names += [scene.person(entry.uses[0][1].uid, entry.uses[0][1].user) for entry in entries if entry.uses]
    names += [scene.person(None, entry.unlisted[0]) for entry in entries if entry.unlisted and not names]
    entries = [entry for entry in entries if not entry.unlisted]
    return {
        "mark": len(f"#{len(scene.snapshot.waiting)}"),
        "id": min(8, max([cells(job.id) for job in jobs], default=0)),
        "who": max([cells(name) for name, _ in names]),
        "gpus": max([3, *[len(gpus_named(scene, entry)) for entry in entries]]),
        "name": max([3, *[cells(name_of(entry, _LONGEST_NAME)) for entry in entries]]),
    }
