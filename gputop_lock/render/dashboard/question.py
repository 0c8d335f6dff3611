"""A question in a box, over the page, which fades."""

from gputop_lock.render.dashboard.footer import hints
from gputop_lock.render.dashboard.rows import Row, fit, fold, gap, row_text, row_width
from gputop_lock.render.dashboard.style import FAINT, MUTED, PLAIN, STRONG, WARN
from gputop_lock.render.dashboard.view import Question

_WIDEST = 72


def with_question(rows: list[Row], question: Question, width: int) -> list[Row]:
    """The header stays as it is, for its alarms."""
    inner = min(width, _WIDEST) - 4
    keys = [*question.choices.items(), ("esc", "leave it")]
    choices = [hints(keys)] if row_width(hints(keys)) <= inner else [hints(keys[:-1]), hints(keys[-1:])]
    said: list[Row] = [
        [(line, MUTED if at else PLAIN)] for at, prose in enumerate(question.lines) for line in fold(prose, inner)
    ]
    room = len(rows) - 2
    body = [[(question.title, STRONG)], *[*said, []][: max(0, room - 1 - len(choices))], *choices][:room]
    box = [
        [(f"╭{'─' * (inner + 2)}╮", WARN)],
        *([("│ ", WARN), *fit(line, inner), (" │", WARN)] for line in body),
        [(f"╰{'─' * (inner + 2)}╯", WARN)],
    ]
    faded = [rows[0], *([(row_text(row), FAINT)] for row in rows[1:-1]), [gap(width)]]
    top = (len(rows) - len(box)) // 2
    faded[top : top + len(box)] = [fit([gap((width - inner - 4) // 2), *line], width) for line in box]
    return faded
