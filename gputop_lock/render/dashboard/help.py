"""The help page: keys, marks, and how to start a job."""

from gputop_lock.render.dashboard.ink import ACCENT, PLAIN, STRONG
from gputop_lock.render.dashboard.pane import Pane, listing
from gputop_lock.render.dashboard.rows import Row, fold, gap

_SECTIONS: dict[str, list[tuple[str, str]]] = {
    "Keys": [
        ("r", "read the GPUs now"),
        ("t", "turn the lock off or on, for you alone"),
        ("m", "only your jobs in the queue and the log, or everyone's"),
        ("tab ← →", "next or previous pane"),
        ("↑ ↓ k j", "move or scroll; so do the mouse, PgUp, PgDn, Home and End"),
        ("? esc", "this page; back, or to the top of every pane"),
        ("q c ^C", "close the dashboard; jobs keep running"),
    ],
    "Marks": [
        ("● ◐ ○", "a GPU held by one job; shared; free"),
        ("◇", "a process outside the lock; its memory is grey"),
        ("╎ ╌╌", "the memory cap for sharing jobs"),
        ("◆ ▲ △", "critical; warning; notice"),
        ("✓ ✗ ⊘", "ran; failed; refused"),
        ("–", "unknown reading; in the log, cancelled"),
    ],
    "Start a job": [
        ("alone", "gpulock run -- python train.py"),
        ("sharing", "gpulock run --share --mem 8g -- python eval.py"),
    ],
}
_MARGIN = 9


def help_pane(width: int) -> Pane:
    rows: list[Row] = []
    for section, entries in _SECTIONS.items():
        rows += [[], [(section, ACCENT)]]
        for label, meaning in entries:
            for at, line in enumerate(fold(meaning, width - _MARGIN)):
                rows.append([gap(_MARGIN) if at else (label.ljust(_MARGIN), STRONG), (line, PLAIN)])
    return listing("help", "Help", rows[1:])
