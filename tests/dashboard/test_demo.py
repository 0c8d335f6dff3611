"""The demo's made-up colleagues."""

import os

import pytest

from gputop_lock.base import procfs
from gputop_lock.demo.colleagues import retold
from gputop_lock.model import Event
from tests.dashboard.machines import line_with


def test_colleagues_are_named_throughout_and_treated_as_real_ones(no_gpu, terminal):
    shell = terminal("gpulock-tui --demo --interval 0.3", 140, 44, env={"TMPDIR": str(no_gpu.root)})
    screen = shell.shows("SIMULATED", "after llama-sft", "embed (ml2) keeps", "✗ ml3 vit-huge")
    for words in ("Timeline", "ml4 booked", "drained: fan broken", "grading ×3", "/200", "ends in ~", "a GPU for you"):
        assert words in screen
    assert "not before" in line_with(screen, "nightly")
    assert "◐ ml2 embed + ml4 eval.py" in screen and "you·" not in screen
    shell.press("x")
    shell.shows("belongs to ml2")
    shell.press("Enter")
    assert "ml2" in line_with(shell.shows("Job ", "RAM", "embed.py"), "Owner")
    shell.press("Tab", "Tab", "Enter")
    shell.shows("Shown only for your own processes")
    shell.press("Escape")
    shell.shows("Job ", "Loss")
    shell.press("Escape")
    shell.shows("Session log")
    shell.press("m")
    screen = shell.shows("Queue · mine", "finetune.py", "m everyone")  # the last line shows that the frame is whole
    assert "embed.py" not in screen and "notebook.py" not in screen and "✗ ml3" not in screen
    shell.press("a", "e", "+", "1", "h", "Enter")
    shell.shows("has a limit of 1h30m")
    shell.press("x")
    shell.shows("Cancel job")
    shell.press("y")
    shell.shows("Cancelled", "● ml2 llama-dpo")
    shell.press("Home", "Enter")
    shell.shows("Batch · grading", "◐ shard-", "✓ shard-", "Output of shard-")
    shell.press("q")


@pytest.mark.parametrize(
    ("kind", "command", "said", "shown"),
    [
        ("alert", "", "GPU 1 at 84°C · llama-sft ({})", "GPU 1 at 84°C · llama-sft (ml1)"),
        ("alert", "", "python eval.py --split … ({}) hangs", "python eval.py --split … (ml4) hangs"),
        ("refused", "python test_kernels.py", "GPU 2 shared by {}", "GPU 2 shared by ml2"),
    ],
)
def test_what_the_jobs_log_themselves_names_the_made_up_owner(kind, command, said, shown):
    assert retold(Event(0, kind, cmd=command, cause=said.format(procfs.user_name(os.geteuid())))).cause == shown
