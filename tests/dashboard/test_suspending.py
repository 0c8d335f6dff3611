"""Ctrl-Z and fg, in a real terminal."""

import os
import signal

import psutil
import pytest

from tests.dashboard.test_in_tmux import dashboard_pid
from tests.support import need, wait_for
from tests.support.machine import is_alive

AS_A_SHELL_LEFT_IT, AS_THE_APP_HAS_IT = "0 0 1", "1 1 0"


def await_screen(shell, state):
    wait_for(lambda: shell.tmux("display", "-p", "#{alternate_on} #{mouse_any_flag} #{cursor_flag}").strip() == state)


def await_stop(pid):
    wait_for(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED, "the dashboard to stop")


def opened(terminal, line="gpulock-tui", program="bash --norc --noprofile"):
    shell = terminal(program, 120, 36)
    shell.type(f"before=$(stty -g); {line}")
    shell.shows("q quit")
    shell.press("m")
    shell.shows("Queue · mine")
    return shell, dashboard_pid(shell)


def suspend(shell, pid):
    shell.press("C-z")
    await_stop(pid)
    await_screen(shell, AS_A_SHELL_LEFT_IT)


@pytest.mark.parametrize("line", ["gpulock-tui", "gpulock-tui --demo", "sh -c 'gpulock-tui; exit $?'"])
def test_ctrl_z_gives_the_terminal_back_and_fg_redraws(terminal, line):
    shell, pid = opened(terminal, line, f"{need('dash')} -i")  # which, unlike bash, restores no modes itself
    for turn in range(2):  # at a new size, then at the same
        suspend(shell, pid)
        shell.type(f"[ $before = $(stty -g) ] && echo same$(({turn}))")
        assert "q quit" not in shell.shows(f"same{turn}")
        shell.resize(100, 30)
        shell.type("fg; echo status=$?")
        await_screen(shell, AS_THE_APP_HAS_IT)
        wait_for(lambda: "q quit" in shell.shows("Queue · mine").splitlines()[29], shell.screen)
    shell.press("q")
    shell.shows("status=0")
    await_screen(shell, AS_A_SHELL_LEFT_IT)


def test_after_bg_it_stays_off_the_screen_and_fg_shows_what_has_happened(machine, terminal):
    shell, pid = opened(terminal, "gpulock-tui --interval 1h")
    suspend(shell, pid)
    machine.hold(name="meanwhile").running()
    shell.type("bg; wait %1; echo stopped$((1+1))")
    shell.shows("stopped2")
    await_screen(shell, AS_A_SHELL_LEFT_IT)
    shell.type("fg")
    shell.shows("1 of 4 held", "meanwhile")


def test_a_suspended_demo_can_be_killed_and_leaves_nothing(machine, terminal):
    shell, pid = opened(terminal, f"TMPDIR={machine.work} gpulock-tui --demo")
    family = [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    suspend(shell, pid)
    shell.type("kill %1")
    wait_for(lambda: not any(map(is_alive, family)) and not list(machine.work.glob("gpulock-demo-*")))


@pytest.mark.parametrize("number", [signal.SIGTSTP, signal.SIGSTOP])
def test_a_stop_from_outside_is_survived_too(terminal, number):
    shell, pid = opened(terminal)
    os.kill(pid, number)
    shell.shows("Stopped")
    shell.type("clear; fg; [ $before = $(stty -g) ] && echo same$((1+1))")
    wait_for(lambda: "Stopped" not in shell.shows("Queue · mine", "q quit"))
    shell.press("q")
    shell.shows("same2")
    await_screen(shell, AS_A_SHELL_LEFT_IT)


def test_ctrl_z_on_the_opening_frame_waits_for_the_app(terminal):
    shell = terminal()
    shell.type("gpulock-tui")
    shell.shows("H100")
    suspend(shell, dashboard_pid(shell))
    shell.type("fg")
    shell.shows("H100", "q quit")


def test_with_no_shell_to_return_to_it_goes_on(terminal):
    shell = terminal("gpulock-tui")
    shell.shows("H100")
    shell.press("C-z")
    wait_for(lambda: shell.press("?") or "Marks" in shell.screen())  # keys are dropped while it steps aside
