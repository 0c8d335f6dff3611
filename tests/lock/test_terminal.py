"""A job in a real terminal."""

import os
import re
import signal
import sys

import psutil

from tests.support import wait_for
from tests.support.machine import is_alive


def script(machine, text):
    (machine.work / "job.py").write_text(text)
    return f"gpulock run -- {sys.executable} job.py"


def test_ctrl_c_arrives_once_each_time(machine, terminal):
    run = script(
        machine,
        """import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGQUIT])
print("ready")
count = 0
while signal.sigwait([signal.SIGINT, signal.SIGQUIT]) == signal.SIGINT:
    count += 1
    print(f"<{count}>")
print(f"total {count}.")
""",
    )
    shell = terminal()
    shell.type(run)
    shell.shows("ready")
    for count in range(1, 11):
        shell.press("C-c")
        shell.shows(f"<{count}>")
    shell.press("C-\\")
    shell.shows("total 10.")


def test_ctrl_c_ends_a_shell_loop(one_gpu, terminal):
    shell = terminal()
    shell.type('for i in 1 2; do gpulock run -c "echo round-$i; sleep 600"; done')
    shell.shows("round-1")
    shell.press("C-c")
    wait_for(one_gpu.events)
    shell.type("echo back-$?")
    assert "round-2" not in shell.shows("back-130")


def test_ctrl_z_keeps_the_gpu_and_fg_resumes(one_gpu, terminal):
    shell = terminal()
    shell.type("gpulock run -c 'echo ready-$$; read -r word; echo got-$word'")
    pid = int(wait_for(lambda: re.search(r"ready-(\d+)", shell.screen()))[1])
    shell.press("C-z")
    shell.shows("Stopped")
    assert psutil.Process(pid).status() == psutil.STATUS_STOPPED and not one_gpu.is_free()
    wait_for(lambda: one_gpu.status()["running"][0]["stopped"])
    shell.type("fg")
    wait_for(lambda: psutil.Process(pid).status() != psutil.STATUS_STOPPED)
    shell.type("hello")
    shell.shows("got-hello")


def test_the_job_sees_a_terminal_and_its_new_size(machine, terminal):
    run = script(
        machine,
        """import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
while True:
    print(os.isatty(0), os.isatty(1), os.isatty(2), *os.get_terminal_size(1))
    signal.sigwait([signal.SIGWINCH])
""",
    )
    shell = terminal(columns=100, rows=30)
    shell.type(run)
    shell.shows("True True True 100 30")
    shell.resize(90, 25)
    shell.shows("True True True 90 25")


def test_a_progress_bar_redraws_in_place_even_when_stdout_is_piped(machine, terminal):
    run = script(
        machine,
        "import os\nfor i in (99, 100): os.write(2, b'\\r%d%% tty=%d' % (i, os.isatty(2)))\nos.write(2, b'\\nnext\\n')",
    )
    shell = terminal()
    shell.type(f"{run} | cat")
    screen = shell.shows("\n100% tty=1\nnext\n")
    assert "99%" not in screen


def test_pdb_works(machine, terminal):
    shell = terminal()
    shell.type(script(machine, "answer = 6 * 7\nbreakpoint()\nprint('went', 'on')\n"))
    shell.shows("(Pdb)")
    shell.type("p answer + 1000")
    shell.shows("1042")
    shell.type("c")
    shell.shows("went on")


def test_an_interactive_shell_gets_the_real_terminal_and_job_control(machine, terminal):
    shell = terminal()
    shell.type("PS1='inner> ' gpulock run -- bash --norc")
    wait_for(lambda: re.search(r"^inner>", shell.screen(), re.MULTILINE))
    shell.type("[ /dev/stdout -ef /dev/stdin ] && case $- in *m*) echo real-$CUDA_VISIBLE_DEVICES; esac")
    shell.shows("real-0")


def test_a_waiter_shows_one_live_line(one_gpu, terminal):
    holder = one_gpu.hold().running()
    shell = terminal()
    shell.type("gpulock run -- echo it-$((1+1))")
    wait_for(lambda: re.search(r"waiting ([2-9]|\d\d)s, #1: GPU 0 held by", shell.screen()))
    assert shell.screen().count("waiting") == 1
    holder.finish()
    assert "waiting" not in shell.shows("it-2", "starts on GPU 0")


def test_status_fits_the_terminal(one_gpu, terminal):
    one_gpu.hold(name="a-long-name-" * 9).running()
    one_gpu.hold(name="another-long-name-" * 9).queued()
    shell = terminal(columns=80)
    shell.type("gpulock status")
    shell.shows("rules:", "GPU 0 held by", "a-long-name")
    assert max(map(len, shell.tmux("capture-pane", "-pJ").splitlines())) <= 80


def test_closing_the_terminal_ends_the_job_and_frees_the_gpu(one_gpu, terminal):
    shell = terminal()
    shell.type("gpulock run -c 'echo ready-$$; exec sleep 600'")
    pid = int(wait_for(lambda: re.search(r"ready-(\d+)", shell.screen()))[1])
    shell.close()
    wait_for(one_gpu.is_free)
    assert not is_alive(pid)


def test_a_job_that_outlives_its_terminal_keeps_the_gpu(one_gpu, terminal):
    run = script(
        one_gpu,
        """import os, pathlib, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
print(f"ready-{os.getpid()}")
signal.sigwait([signal.SIGHUP])
print("x" * 1_000_000)
pathlib.Path("wrote").touch()
signal.pause()
""",
    )
    shell = terminal()
    shell.type(run)
    pid = int(wait_for(lambda: re.search(r"ready-(\d+)", shell.screen()))[1])
    shell.close()
    wait_for((one_gpu.work / "wrote").exists)
    assert not one_gpu.is_free()
    os.kill(pid, signal.SIGTERM)
    wait_for(one_gpu.is_free)
