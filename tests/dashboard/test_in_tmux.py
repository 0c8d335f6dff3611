"""The real program in a real terminal, on the simulated driver, with real jobs."""

import os
import re
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.dashboard.machines import line_with
from tests.history.week import DAY, fill
from tests.remote.conftest import client, server  # noqa: F401
from tests.support import wait_for
from tests.support.machine import ML2, is_alive, name_of


def dashboard_pid(shell):
    pane = psutil.Process(int(shell.tmux("display", "-p", "#{pane_pid}")))
    return next(each.pid for each in (pane, *pane.children(recursive=True)) if name_of(each) == "gpulock-tui")


def test_a_job_is_followed_from_the_queue_to_the_log(machine, terminal):
    shell = terminal("gpulock-tui --interval 0.2", 120, 36)
    shell.shows("H100", "0 of 4 held", "Nothing is running")
    first = machine.hold("--devices", "1", name="first").running()
    machine.driver.process(first.pid, "gpu=1 mem=20480 util=90")
    script = "print('step 7 loss 0.25', flush=True); import signal; signal.pause()"
    machine.start("run", "--devices", "1", "--name", "jax[cuda] 訓練", "--", sys.executable, "-c", script)
    screen = shell.shows("20.0/", "1 of 4 held · 1 waiting", "jax[cuda] 訓練", "GPU 1 held by")
    assert "#1" in screen and "first" in screen.splitlines()[3]
    assert first.finish() == 0
    shell.shows("✓ you first", "step 7", "loss 0.250")


def test_a_colleague_is_named_and_my_refusal_raises_a_toast(one_gpu, terminal):
    one_gpu.hold(name="theirs", uid=ML2).running()
    shell = terminal("gpulock-tui --interval 0.2", 80, 24)
    shell.shows("theirs", str(ML2))
    assert not one_gpu.is_free("--name", "ls [/data]")
    shell.shows("Refused: ls [/data]")


def test_t_turns_the_lock_off_for_commands_too(one_gpu, terminal):
    one_gpu.hold().running()
    shell = terminal("gpulock-tui", 44, 40)
    shell.shows("1 of 1 held")
    shell.press("t")
    shell.shows("Lock off for you")
    assert one_gpu.is_free()
    shell.press("t")
    shell.shows("Lock on")
    assert not one_gpu.is_free()


def test_an_exported_size_does_not_override_the_terminals(terminal):
    lines = terminal("env COLUMNS=200 LINES=9 gpulock-tui", 44, 20).shows("0 of 4 held", "q quit").splitlines()
    assert "q quit" in lines[19]


def test_the_wheel_moves_the_cursor_of_the_pane_under_it(terminal):
    shell = terminal("gpulock-tui", 120, 36)
    shell.shows("0 of 4 held")
    shell.press("m")  # the opening frame comes before the mouse is listened to
    shell.shows("Queue · mine")
    for button, selected in ((65, "▸1"), (65, "▸2"), (64, "▸1")):  # down, down, up, as xterm reports them
        shell.press("-l", f"\x1b[<{button};20;4M")
        shell.shows(selected)


def test_changed_cells_add_up_to_what_a_full_repaint_shows(machine, terminal):
    shell = terminal("gpulock-tui --interval 1h", 100, 30)
    shell.shows("0 of 4 held")
    machine.outsider("gpu=2 mem=30720 util=50")
    machine.gpulock("run", "--name", "訓練 done", "--", "true")
    shell.press("r")
    shell.shows("outside the lock", "訓練 done")
    shell.press("?")
    shell.shows("read the GPUs now")
    shell.press("?")
    shell.shows("outside the lock", "r refresh")
    patched = shell.screen()
    shell.resize(60, 20)
    wait_for(lambda: "r refresh" in shell.screen().splitlines()[19] and "╭" not in shell.screen())
    shell.resize(100, 30)
    wait_for(lambda: shell.screen() == patched, lambda: f"{patched}\nto equal\n{shell.screen()}")


def test_keys_answer_while_the_driver_hangs(machine, terminal):
    shell = terminal(columns=100, rows=30)
    shell.type("gpulock-tui --interval 0.2; echo status=$?")
    shell.shows("H100")
    machine.driver.faults("nvmlDeviceGetUtil * hang 600000")
    shell.shows("readings", "s old", "no answer")
    shell.press("t")
    shell.shows("lock off for you")
    shell.press("q")
    shell.shows("status=0")


def test_without_a_driver_it_opens_and_queues(no_gpu, terminal):
    no_gpu.hold(name="alone").running()
    terminal("gpulock-tui", 80, 24).shows("No readings", "slot held", "alone")


def test_no_color_sends_no_colours(machine, terminal):
    machine.hold().running()
    coloured, plain = (terminal(f"env {setting} gpulock-tui") for setting in ("-u NO_COLOR", "NO_COLOR=1"))
    for shell in (coloured, plain):
        shell.shows("1 of 4 held")
    assert "38;5;" in coloured.tmux("capture-pane", "-pe")
    for keys, words in ((["m"], "Queue · mine"), (["t"], "Your commands run at once"), (["C-p"], "Search for")):
        plain.press(*keys)
        plain.shows(words)
        assert not re.search(r"[\[;][34]8;", plain.tmux("capture-pane", "-pe"))


def test_what_other_pages_need_loads_only_when_they_open(machine, terminal):
    machine.outsider("gpu=0 mem=2048 util=37")
    machine.driver.gpus("fan=61", "fan=62")
    shell = terminal("gpulock-tui --interval 1h", 100, 36)
    shell.shows("0 of 2 held")
    shell.press("BTab", "BTab", "BTab")
    shell.shows("▸0")

    def loaded():
        maps = Path(f"/proc/{dashboard_pid(shell)}/maps").read_text()
        return {name for name in ("psutil", "plotext") if f"/{name}/" in maps}

    assert not loaded()
    shell.press("Enter")
    screen = shell.shows("Fan     61%", "MHz of", "Utilisation", "sleep 600")
    assert "37%" in line_with(screen, "sleep 600") and loaded() == {"psutil", "plotext"}
    shell.press("Escape")
    shell.shows("Session log")


def test_the_opening_frame_is_never_blanked_and_keys_typed_ahead_count(machine, terminal):
    shell, sent = terminal(), machine.work / "sent"
    shell.tmux("pipe-pane", f"cat >{sent}")
    shell.type("gpulock-tui")
    shell.shows("0 of 4 held")
    shell.press("p")
    shell.shows("No process uses a GPU")
    output = wait_for(lambda: b"No process" in (output := sent.read_bytes()) and output)
    assert output.count(b"\x1b[?1049h") == 1


def test_two_servers_over_ssh(client, server, terminal):  # noqa: F811
    first, second = server("node1", 2), server("node2", 3)
    job = second.machine.hold(name="[b]far").running()
    fill(second.machine.folders, time.time(), 3, skip=lambda at: at > time.time() - 6 * DAY)
    shell = terminal(columns=110, rows=36, env={"PATH": f"{client.bin}:{first.machine.env['PATH']}"})
    shell.type("gpulock-tui --interval 0.2 --host node1 --host node2; echo status=$?")
    shell.shows("4 of 5 GPUs free", "2/2", "2/3")
    shell.press("Down", "Enter")
    shell.shows("read-only", "[b]far")
    for key, title in (("x", "Nothing was changed"), ("t", "The lock was not switched")):
        shell.press(key)
        shell.shows(title, "log in there")
    shell.press("h", "z", "z", "z")
    shell.shows("History of GPU 0", "peak 68.4G")
    second.cut()
    shell.shows("s old")
    shell.press("h", "Escape")
    shell.shows("✗ dead", "last heard", "2 of 2 GPUs free")
    second.start()
    shell.press("r")
    shell.shows("4 of 5 GPUs free")
    shell.press("q")
    shell.shows("status=0")
    wait_for(lambda: not first.running("stream") and not second.running("stream"), "the streams to end")
    assert job.process.poll() is None and second.machine.status()["enabled"]


@pytest.mark.parametrize("running", [False, True], ids=["while it loads", "once it runs"])
def test_sigterm_gives_the_terminal_back(terminal, running):
    shell = terminal()
    shell.type("before=$(stty -g); gpulock-tui; echo status=$?; [ $before = $(stty -g) ] && echo same$((1+1))")
    shell.shows("H100")
    if running:
        shell.press("m")
        shell.shows("Queue · mine")
    os.kill(dashboard_pid(shell), signal.SIGTERM)
    shell.shows("status=143", "same2")
    assert shell.tmux("display", "-p", "#{alternate_on} #{mouse_any_flag} #{cursor_flag}").strip() == "0 0 1"


def test_it_ends_with_its_terminal_even_if_no_signal_comes(terminal):
    shell = terminal("setsid --fork --wait gpulock-tui")
    shell.shows("H100")
    pid = dashboard_pid(shell)
    shell.close()
    wait_for(lambda: not is_alive(pid), "the dashboard to end")


@pytest.mark.parametrize("ending", ["q", "SIGTERM", "SIGKILL", "hang-up"])
def test_the_demo_is_lively_and_leaves_nothing_behind(no_gpu, terminal, ending):
    scratch = no_gpu.root / "scratch"
    scratch.mkdir()
    shell = terminal(columns=120, rows=36, env={"TMPDIR": str(scratch)})
    shell.type("gpulock-tui --demo")
    shell.shows("SIMULATED", "llama-sft", "◐", "#1", "loss 0.", "out of memory", "slows down at", "████████")
    pid = dashboard_pid(shell)
    family = [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    assert len(family) > 10 and len(list(scratch.iterdir())) == 1
    if ending == "q":
        shell.press("q")
    elif ending == "hang-up":
        shell.close()
    else:
        os.kill(pid, signal.Signals[ending])
    wait_for(lambda: not any(map(is_alive, family)), "every process of the demo to end")
    assert not list(scratch.iterdir()) and not no_gpu.dir.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--intervall", "2"], "unrecognized arguments: --intervall"),
        (["--interval", "soon"], "--interval: 'soon' is not a duration"),
        (["--interval", "0"], "--interval must be from 0.1 to 3600 seconds"),
        (["--host=-oProxyCommand=x"], "is not a host"),
        (["--demo", "--host", "node7"], "not allowed with"),
        ([], "needs a terminal"),
    ],
)
def test_bad_usage_is_one_line(machine, arguments, cause):
    done = machine.call("gpulock-tui", *arguments)
    assert done.returncode == 2 and cause in done.stderr and done.stderr.count("\n") == 1


def test_a_locale_without_utf8_is_one_line(terminal):
    shell = terminal(columns=120)
    shell.type("LC_ALL=C PYTHONUTF8=0 gpulock-tui; echo status=$?")
    assert "\\u25" not in shell.shows("needs UTF-8", "status=2")


def test_a_bad_setting_is_one_line(machine):
    machine.settings('mode = "mine"')
    done = machine.call("gpulock-tui")
    assert done.returncode == 2 and "config.toml: mode: must be" in done.stderr and done.stderr.count("\n") == 1


def test_help_has_an_example_and_version_matches(machine):
    assert "gpulock-tui --demo" in machine.call("gpulock-tui", "--help").stdout
    assert machine.call("gpulock-tui", "--version").stdout.split()[1] == machine.gpulock("--version").stdout.split()[1]
