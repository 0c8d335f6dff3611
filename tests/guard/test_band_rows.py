from pathlib import Path

import pytest

from gputop_lock.base.text import width
from gputop_lock.model import Gpu, Job, Snapshot
from gputop_lock.render.band import band_line, band_rows, is_shown

GPUS = tuple(Gpu(at, f"GPU-{at}", "", gib * 1024, 80 * 1024) for at, gib in enumerate((60, 60, 9, 0)))
IDLE = Snapshot(1000, "host", 1, gpus=GPUS)
BUSY = IDLE._replace(
    running=(
        Job("a", user="ml1", name="llama sft", since=637, gpus=("GPU-0", "GPU-1")),
        Job("b", user="ml2", cmd="python embed.py", since=959, gpus=("GPU-2",)),
    ),
    waiting=(
        Job("c", user="ml3", cmd="torchrun train.py", since=988, count=4, need_mib=40960, starts_at=1300),
        *[Job("d", user="ml1", cmd="python eval.py", since=997, need_mib=8192)] * 3,
    ),
)


def test_the_manual_shows_what_is_printed():
    manual = (Path(__file__).parents[2] / "docs/band.md").read_text()
    assert "```\n" + "\n".join(band_rows(BUSY, 80)) + "\n```" in manual
    assert f"`{band_line(BUSY, 80)}`" in manual


def test_five_jobs_fit_and_a_sixth_makes_the_last_row_a_count():
    assert band_rows(BUSY._replace(waiting=BUSY.waiting[:3]), 80)[-1].startswith("#3")
    assert band_rows(BUSY._replace(running=BUSY.running * 3), 80)[4:] == ["+6 more (4 waiting)"]


@pytest.mark.parametrize("title", ["x" * 200, "学習" * 50, ""])
def test_nothing_is_wider_than_asked(title):
    snapshot = BUSY._replace(running=(BUSY.running[0]._replace(name=title, user="u" * 32),))
    for cells in range(1, 130):
        assert max(map(width, [*band_rows(snapshot, cells), band_line(snapshot, cells)])) <= cells


def test_a_narrow_line_keeps_the_queue():
    assert band_line(BUSY, 26) == "GPU 3/4 held · 4 waiting"


def test_without_an_inventory_there_is_no_meter():
    snapshot = IDLE._replace(gpus=(), running=(Job("a", user="ml1", cmd="x", since=999),))
    assert band_rows(snapshot, 80) == ["all GPUs  ml1  x  1s"]
    assert band_line(snapshot, 80) == "GPU held · ml1: x"


def test_the_setting_chooses_when_it_prints():
    shown = {setting: (is_shown(IDLE, setting), is_shown(BUSY, setting)) for setting in ("auto", "always", "never")}
    assert shown == {"auto": (False, True), "always": (True, True), "never": (False, False)}
