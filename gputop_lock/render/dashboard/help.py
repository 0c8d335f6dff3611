"""The help page: keys, marks, and how to start a job."""

from gputop_lock.render.dashboard.ink import ACCENT, ALARM, BAD, GOOD, MUTED, PLAIN, STRONG, WARN, Ink
from gputop_lock.render.dashboard.pane import Pane, listing
from gputop_lock.render.dashboard.rows import Row, fold, gap

_SECTIONS: dict[str, list[tuple[str, Ink, str]]] = {
    "Keys": [
        ("r", STRONG, "read the GPUs now"),
        ("t", STRONG, "turn the lock off or on, for you alone"),
        ("m", STRONG, "only your jobs in the queue and the log, or everyone's"),
        ("tab ← →", STRONG, "next or previous pane"),
        ("↑ ↓ k j", STRONG, "move or scroll; so do the mouse, PgUp, PgDn, Home and End"),
        ("? esc", STRONG, "this page; back, or to the top of every pane"),
        ("q c ^C", STRONG, "close the dashboard; jobs keep running"),
    ],
    "Marks": [
        ("● ◐", PLAIN, "a job that has its GPUs alone; one that shares"),
        ("#1", STRONG, "a waiter's place in the queue"),
        ("○", GOOD, "a free GPU"),
        ("◇", MUTED, "a process outside the lock; its memory is grey"),
        ("╎ ╌╌", MUTED, "the memory cap for sharing jobs"),
        ("◆", ALARM, "critical"),
        ("▲", WARN, "warning"),
        ("△", MUTED, "notice"),
        ("✓", GOOD, "ran"),
        ("✗", BAD, "failed"),
        ("⊘", WARN, "refused"),
        ("–", MUTED, "unknown reading; in the log, cancelled"),
    ],
    "Start a job": [
        ("alone", MUTED, "gpulock run -- python train.py"),
        ("sharing", MUTED, "gpulock run --share --mem 8g -- python eval.py"),
    ],
}
_MARGIN = 9


def help_pane(width: int) -> Pane:
    rows: list[Row] = []
    for section, entries in _SECTIONS.items():
        rows += [[], [(section, ACCENT)]]
        for label, ink, meaning in entries:
            for at, line in enumerate(fold(meaning, width - _MARGIN)):
                rows.append([gap(_MARGIN) if at else (label.ljust(_MARGIN), ink), (line, PLAIN)])
    return listing("help", "Help", rows[1:])
