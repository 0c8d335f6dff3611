"""What an agent is told. Pure."""

from collections.abc import Sequence

from gputop_lock.base.text import plural
from gputop_lock.base.units import format_duration, format_size, format_span
from gputop_lock.config import Settings
from gputop_lock.guard.asks import Ask
from gputop_lock.guard.classify import Classification
from gputop_lock.model import Snapshot

_MOST_LISTED = 8

ADVICE = (
    "Nothing was run. Do other work and try again later, or queue it: `gpulock run --detach -- COMMAND`, then"
    " `gpulock wait ID` and `gpulock logs ID`. Don't stop other people's jobs or go around the lock."
    " If the command uses no GPU, end it with `# nogpu`."
)
_DETACHED = (
    " The command returns at once and the lock ends with it, while its job runs on. Run the job in the foreground"
    " under `gpulock run --detach`, or hold its GPUs with `gpulock reserve --devices IDS --time DURATION`."
)


def briefing(snapshot: Snapshot, settings: Settings) -> str:
    cards = len(snapshot.usable)
    sharing = f"Jobs share a GPU up to {settings.max_memory_percent}% of its memory"
    rules = [
        f"This machine's {plural(cards, 'GPU') if cards else 'GPUs'} {'is' if cards == 1 else 'are'} shared through"
        " gpulock. Write commands as usual: those that use a GPU are wrapped in `gpulock run` for you.",
        f"{sharing if settings.mode == 'shared' else 'A job has its GPUs to itself'}, and one that declares no need"
        f" counts as {format_size(settings.min_free)}. {_when_busy(settings)}",
        "End a line with `# gpu` if it uses a GPU without showing it, `# gpu 8g` to declare its memory on each GPU,"
        " or `# nogpu` if it uses none.",
        "A command gets one GPU, which it sees as device 0, unless it states more or names some (--nproc_per_node 4,"
        " CUDA_VISIBLE_DEVICES=0,1, cuda:1). To ask outright: `gpulock run --gpus 4 -- COMMAND`.",
        f"Now: {len(snapshot.running)} running, {snapshot.queue_length} waiting. `gpulock status` shows who.",
    ]
    return "\n".join(rules)


def wrapped(classified: Classification, asks: Sequence[Ask], snapshot: Snapshot, settings: Settings) -> str:
    asked = ", then ".join(map(str, asks[:_MOST_LISTED]))
    need = format_size(classified.need_mib or settings.min_free)
    return (
        f"This command runs under gpulock ({classified.why}). It asks for {asked}, with {need} on each."
        f" {_free_memory(snapshot)} {_when_busy(settings)} Exit status 75 means that it never ran."
        + (_DETACHED if any(ask.detached for ask in asks) else "")
    )


def _when_busy(settings: Settings) -> str:
    if not settings.guard.wait:
        return "A command that can't start at once is refused."
    return f"A command waits up to {format_span(settings.guard.wait)} for its turn, which counts toward its timeout."


def _free_memory(snapshot: Snapshot) -> str:
    known = [gpu for gpu in snapshot.usable if gpu.free_mib is not None]
    if not known or snapshot.driver.read_at is None:
        return "Free memory is not known yet."
    listed = ", ".join(f"GPU {gpu.label} {format_size(gpu.free_mib)}" for gpu in known[: 2 * _MOST_LISTED])
    return f"Free memory {format_duration(snapshot.at - snapshot.driver.read_at)} ago: {listed}."
