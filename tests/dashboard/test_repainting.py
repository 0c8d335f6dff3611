"""What is kept from one frame to the next never shows: neither in the rows, nor on a terminal that is sent patches."""

from itertools import pairwise

import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputop_lock.model import Gpu, Job, Progress
from gputop_lock.render.dashboard import colours
from gputop_lock.render.dashboard.patches import Patcher
from gputop_lock.render.dashboard.rows import fit
from gputop_lock.render.dashboard.scene import Memo
from gputop_lock.render.dashboard.screen import draw
from gputop_lock.render.dashboard.style import ACCENT, MUTED, PLAIN
from gputop_lock.render.dashboard.view import View
from gputop_lock.tui.styles import Styles
from tests.dashboard.machines import planned_machine

WIDTH, HEIGHT = 12, 3
spans = st.tuples(
    st.sampled_from(["", "1", "2", "12", "13", "▆", "▆▆", "▁▁▁", "step 10", "訓"]),
    st.sampled_from([PLAIN, MUTED, ACCENT]),
)
frames = st.lists(
    st.lists(spans, min_size=3, max_size=4).map(lambda row: fit(row, WIDTH)), min_size=HEIGHT, max_size=HEIGHT
)


def painted(rows):
    screen = pyte.Screen(WIDTH, HEIGHT)
    pieces = [(y, -1 if at else 0, *span) for y, row in enumerate(rows) for at, span in enumerate([("", PLAIN), *row])]
    pyte.Stream(screen).feed(Styles(True, "256").written(pieces))
    return screen


def cells_on(screen):
    return [[screen.buffer[y][x] for x in range(WIDTH)] for y in range(HEIGHT)]


@settings(max_examples=150, deadline=None)
@given(st.lists(frames, min_size=2, max_size=4))
def test_a_patched_terminal_looks_like_one_that_was_painted_anew(series):
    screen, patcher, styles = painted(series[0]), Patcher(), Styles(True, "256")
    for old, new in pairwise(series):
        pyte.Stream(screen).feed(styles.written(patcher.patches(old, new, range(HEIGHT)), WIDTH))
        assert cells_on(screen) == cells_on(painted(new))


def test_a_column_of_counters_costs_a_few_bytes_a_row():
    old, new = ([[("step ", MUTED), (f"{step + y}", PLAIN), ("  ", PLAIN)] for y in range(8)] for step in (10, 11))
    assert len(Styles(True, "256").written(Patcher().patches(old, new, range(8)), 9)) < 6 * 8


def other(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value // 3 + 1
    return f"x{value}" if isinstance(value, str) else value


def variations(snapshot):
    """The snapshot with one field changed: of a holder, of its progress, of a waiter or of a GPU."""
    for group, fields in (("running", Job._fields), ("waiting", Job._fields), ("gpus", Gpu._fields)):
        first, *rest = getattr(snapshot, group)
        for name in set(fields) - {"kind", "length_by", "starts_by", "uuid"}:
            yield name, snapshot._replace(**{group: (first._replace(**{name: other(getattr(first, name))}), *rest)})
    first, *rest = snapshot.running
    for name in Progress._fields:
        progress = first.progress._replace(**{name: other(getattr(first.progress, name))})
        yield name, snapshot._replace(running=(first._replace(progress=progress), *rest))


@pytest.mark.parametrize("size", [(160, 50), (44, 40)])
def test_a_change_of_any_field_shows_in_the_very_next_frame(size):
    snapshot, memo = planned_machine()._replace(history=()), Memo()
    view = View(job_colours=colours.assign({}, snapshot))
    for name, changed in variations(snapshot):
        draw(snapshot, view, *size, memo)
        assert draw(changed, view, *size, memo).rows == draw(changed, view, *size).rows, name
