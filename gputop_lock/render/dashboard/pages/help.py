"""The help page: keys, marks, and how to start a job."""

from gputop_lock.render.dashboard.pane import Chrome, PaneRow, listing
from gputop_lock.render.dashboard.rows import Row, fold, gap
from gputop_lock.render.dashboard.style import ACCENT, PLAIN, STRONG

_SECTIONS: dict[str, list[tuple[str, str]]] = {
    "Keys": [
        ("r", "read the GPUs now"),
        ("t", "turn the lock off or on, for you alone"),
        ("m", "only your jobs and processes, or everyone's"),
        ("enter", "details of the job, GPU or process under the cursor, or a batch's tasks; so does a double click"),
        ("a", "actions on your job: h hold, u unhold, f first, l last, p priority, e extend, x cancel"),
        ("a r", "in the session log: run your detached job again"),
        ("x", "cancel your job or batch, or signal your process; it asks first"),
        ("p", "every process on a GPU; s sorts by the next column, S turns the order round"),
        ("h", "history of a GPU's memory, utilisation, power and temperature"),
        ("v", "the next chart: memory by job, utilisation or the timeline; a large screen shows two"),
        ("z", "span of the charts, the timeline and the history: 10 minutes, an hour, a day, a week"),
        ("/", "filter the rows by words; esc clears it"),
        ("^P", "all commands, and themes"),
        ("tab ← →", "next or previous pane"),
        ("↑ ↓ k j", "move or scroll; so do the mouse, PgUp, PgDn, Home and End"),
        ("? esc", "this page; back, or to the top of every pane"),
        ("^Z", "suspend the dashboard; fg brings it back"),
        ("q c ^C", "close the dashboard; jobs keep running"),
    ],
    "Marks": [
        ("● ◐ ○", "a GPU held by one job; shared; free"),
        ("⊘", "a GPU that an admin has drained"),
        ("◌", "among the servers: free, but kept for a waiter"),
        ("◇", "a process outside the lock; its memory is grey"),
        ("• +", "in the queue: your job that runs without a GPU; stored jobs too far back to be listed"),
        ("╎ ╌╌", "the memory cap for sharing jobs"),
        ("◆ ▲ △", "critical; warning; notice"),
        ("✓ ✗ ⊘", "ran; failed; refused. ▲ is a job that exited 0 after a NaN or an error"),
        ("← ↻", "in the log, queued again: it gave way to a regular job; it failed and has retries left"),
        ("~18:40", "an estimate; a limit is always called a limit"),
        ("–", "unknown reading; in the log, cancelled"),
    ],
    "Timeline": [
        ("▆ ▒ ░", "has run; is expected to go on; a waiter's expected turn"),
        ("╌┤ ?", "may go on until its limit; nobody knows how long"),
        ("▞ ╳", "booked; drained or lost"),
    ],
    "Start a job": [
        ("alone", "gpulock run -- python train.py"),
        ("sharing", "gpulock run --share --mem 8g -- python eval.py"),
        ("stored", "gpulock run --detach -- python train.py"),
    ],
}
_MARGIN = 9


def help_page(width: int, height: int) -> tuple[Chrome, list[PaneRow]]:
    chrome = Chrome.BOX if width >= 60 else Chrome.RULE
    rows: list[Row] = []
    for section, entries in _SECTIONS.items():
        rows += [[], [(section, ACCENT)]]
        for label, meaning in entries:
            for at, line in enumerate(fold(meaning, chrome.inner(width) - _MARGIN)):
                rows.append([gap(_MARGIN) if at else (label.ljust(_MARGIN), STRONG), (line, PLAIN)])
    return chrome, [([(listing("help", "Help", rows[1:]), width)], height - 2 - chrome)]
