"""Every program that a watched job starts gets its keys and its terminal modes, and nobody else loses any."""

import os
import signal
import sys
import termios
import time

import pytest

from tests.support import need, wait_for

CURSES = """import curses, os, time
def main(screen):
    screen.addstr(0, 0, "curses is up")
    screen.refresh()
    while os.path.exists("busy"):
        time.sleep(0.01)
    keys = []
    while (key := screen.getkey()) != "q":
        keys.append(key)
        screen.addstr(1, 0, "keys: " + " ".join(keys) + ".")
curses.wrapper(main)
"""
WAITING = """import os, select, selectors, sys, termios, tty
before = termios.tcgetattr(2)
tty.setraw(2)
os.write(2, b"waiting\\r\\n")
selector = getattr(selectors, sys.argv[1])()
selector.register(2, selectors.EVENT_READ)
selector.select()
key = os.read(2, 100)
termios.tcsetattr(2, termios.TCSANOW, before)
print("got", key)
"""
GATE = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def shell(machine, terminal):
    machine.env |= {"PAGER": need("less"), "GIT_PAGER": "less", "LESS": "", "LESSHISTFILE": "-"}
    (machine.work / "screen.py").write_text(CURSES)
    (machine.work / "waiting.py").write_text(WAITING)
    (machine.work / "numbers").write_text("".join(f"line {n}.\n" for n in range(1, 501)))
    return terminal()


def modes(shell):
    fd = os.open(shell.tmux("display", "-p", "#{pane_tty}").strip(), os.O_RDONLY | os.O_NOCTTY)
    try:
        return termios.tcgetattr(fd)
    finally:
        os.close(fd)


def is_raw(shell):
    return not modes(shell)[3] & termios.ICANON


def keeper_of(machine):
    return wait_for(lambda: machine.processes("gpu-keeper"))[0]


def page_through(shell):
    shell.shows("line 1.")
    shell.press("Space")
    shell.shows("line 45.")
    shell.press("q")


@pytest.mark.parametrize(
    "command",
    [
        "-- sh -c 'cat numbers | less'",
        "-- sh -c 'less numbers' </dev/null",
        "-- sh -c 'cat numbers | more'",
        "-- more numbers",
        "-- git -p diff --no-index /dev/null numbers",
        "-c \"gpulock run --stop-on nan -- sh -c 'cat numbers | less'\"",
    ],
)
def test_a_pager_gets_its_keys_and_the_terminal_gets_its_modes_back(shell, command):
    shell.type(f'before=$(stty -g); gpulock run {command}; [ "$before" = "$(stty -g)" ] && echo same-$((1+1))')
    page_through(shell)
    shell.shows("same-2")


def test_several_programs_in_one_job_each_get_their_own_keys(shell):
    reads = "read a; echo stdin-$a; read b </dev/tty; echo tty-$b; read c <&2; echo stderr-$c; cat <&1; echo ended-$?"
    shell.type(f"gpulock run -c 'cat numbers | less; {sys.executable} screen.py; echo now-$?; {reads}'")
    page_through(shell)
    shell.shows("curses is up")
    shell.press("a", "Up")
    shell.shows("keys: a KEY_UP.")
    shell.press("q")
    shell.shows("now-0")
    for word, answer in (("one", "stdin-one"), ("two", "tty-two"), ("three", "stderr-three")):
        shell.type(word)
        shell.shows(f"\n{word}\n{answer}\n")
    shell.press("C-d")
    shell.shows("ended-0")


def test_a_busy_curses_program_finds_its_keys_on_stdin_later(machine, shell):
    (machine.work / "busy").touch()
    shell.type(f"gpulock run -- {sys.executable} screen.py")
    shell.shows("curses is up")
    wait_for(lambda: is_raw(shell))
    keeper = keeper_of(machine)
    wakes = keeper.io_counters().read_count
    shell.press("a", "b")
    wait_for(lambda: keeper.io_counters().read_count > wakes + 200)  # it has looked for a reader many times
    (machine.work / "busy").unlink()
    shell.shows("keys: a b.")


@pytest.mark.parametrize("selector", ["SelectSelector", "PollSelector", "EpollSelector"])
def test_a_program_that_polls_stderr_gets_a_whole_key(shell, selector):
    shell.type(f"gpulock run -- {sys.executable} waiting.py {selector}")
    shell.shows("\nwaiting")
    wait_for(lambda: is_raw(shell))
    shell.press("Up")
    shell.shows(r"got b'\x1b[A'")


@pytest.mark.parametrize("start", ["true; vim -u NONE -i NONE -n", "echo | vim -u NONE -i NONE -n -"])
def test_an_editor_works(machine, shell, start):
    need("vim")
    shell.type(f"gpulock run -c '{start}'; echo back-$?")
    shell.shows("\n~")
    shell.type("ihello")
    shell.press("Escape")
    shell.type(":wq written")
    shell.shows("back-0")
    assert (machine.work / "written").read_text().startswith("hello\n")


def test_type_ahead_is_left_for_the_shell_and_costs_no_cpu(machine, shell):
    shell.type(f"gpulock run -c 'echo ready-$?; {GATE}'")
    shell.shows("ready-0")
    shell.type("echo ahead-$((1+1))")
    shell.shows("echo ahead")
    keeper, began = keeper_of(machine), time.monotonic()
    used = sum(keeper.cpu_times()[:2])
    wait_for(lambda: time.monotonic() > began + 3)
    assert sum(keeper.cpu_times()[:2]) - used < 0.5
    (machine.work / "go").touch()
    shell.shows("ahead-2")


def test_what_follows_a_pagers_last_key_is_the_shells(shell):
    shell.type("gpulock run -c 'cat numbers | less'")
    shell.shows("line 1.")
    wait_for(lambda: is_raw(shell))
    shell.type("qecho ahead-$((1+1))")
    shell.shows("ahead-2")


def test_a_pager_is_stopped_resumed_resized_and_interrupted(machine, shell):
    shell.type("gpulock run -c 'cat numbers | less -K'")
    shell.shows("line 1.")
    shell.press("C-z")
    wait_for(lambda: "line 1." not in (screen := shell.screen()) and "Stopped" in screen)
    shell.type("echo shell-$((1+1))")
    shell.shows("shell-2")
    shell.type("fg; echo back-$((1+1))")
    shell.shows("line 1.")
    shell.resize(100, 40)
    # less acts on a resize that comes while it draws only at the next key.
    wait_for(lambda: "line 39." in shell.screen() or shell.press("C-l"))
    shell.press("Space")
    shell.shows("line 70.")
    shell.press("C-c")
    shell.shows("back-2")


def test_a_job_in_the_background_gets_neither_keys_nor_modes_until_fg(machine, shell):
    shell.type(f"gpulock run -- {sys.executable} waiting.py PollSelector &")
    shell.shows("waiting\n")
    shell.type("echo shell-$((1+1))")
    shell.shows("\nshell-2\n")
    shell.type("fg")
    wait_for(lambda: not modes(shell)[3] & termios.ISIG)
    shell.press("x")
    shell.shows("got b'x'")


def test_a_pager_works_under_a_shell_that_took_the_foreground(shell):
    shell.type(f"gpulock run -c 'true; {need('zsh')} -fic \"cat numbers | less; true\"'; echo back-$?")
    page_through(shell)
    shell.shows("back-0")


def test_keys_pass_after_the_modes_were_reset(shell):
    shell.type("gpulock run -c 'stty sane <&2; cat numbers | less'; echo back-$?")
    page_through(shell)
    shell.shows("back-0")


@pytest.mark.parametrize("keeper_dies", [False, True])
def test_the_modes_come_back_when_a_program_is_killed(machine, shell, keeper_dies):
    run = f"gpulock run -- {sys.executable} screen.py"
    shell.type(f'sh -c \'before=$(stty -g); {run}; [ "$before" = "$(stty -g)" ] && touch same\'')
    shell.shows("curses is up")
    wait_for(lambda: is_raw(shell))
    keeper = keeper_of(machine)
    [job] = keeper.children()
    if keeper_dies:
        keeper.kill()
        shell.press("a")
        shell.shows("keys: a.")
    job.send_signal(signal.SIGKILL)
    wait_for((machine.work / "same").exists)
