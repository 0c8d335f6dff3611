import json
import os
import re
import signal
import sys
import time

import pytest

from gputop_lock.monitor.remote.client import read_once
from gputop_lock.records.archive import Archive
from tests.history.week import DAY, busy
from tests.remote.servers import script
from tests.support import wait_for
from tests.support.terminal import Terminal


def reaches(remotes, *states):
    def hosts_then():
        hosts = remotes.hosts
        return tuple(host.state for host in hosts) == states and hosts

    return wait_for(hosts_then, lambda: f"{states}, not {[(host.state, host.cause) for host in remotes.hosts]}")


def goes_on(remotes, place):
    for _ in range(2):
        heard = remotes.hosts[place].heard_at
        wait_for(lambda heard=heard: remotes.hosts[place].heard_at != heard, "another snapshot")


def test_a_cut_host_shows_as_dead_delays_no_other_and_returns(server, follow):
    a, b = server("a", gpus=2), server("b", gpus=3)
    b.install("printf 'Welcome!\\nno newline'; exec {gpulock}")
    remotes = follow("a", "b")
    assert [len(host.snapshot.gpus) for host in reaches(remotes, "ok", "ok")] == [2, 3]
    first = a.running("stream")

    b.cut()
    wait_for(lambda: "Connection refused" in remotes.hosts[1].cause, "the cause")
    assert len(reaches(remotes, "ok", "dead")[1].snapshot.gpus) == 3
    goes_on(remotes, 0)
    wait_for(lambda: not b.running("stream"), "the cut stream to end")

    b.machine.hold(name="meanwhile").running()
    b.start()
    assert [job.name for job in reaches(remotes, "ok", "ok")[1].snapshot.running] == ["meanwhile"]
    wait_for(lambda: remotes.hosts[1].snapshot.history, "samples")
    assert a.running("stream") == first and len(first) == 1

    remotes.stop()
    wait_for(lambda: not any(each.running("stream") or each.connections() for each in (a, b)), "nothing to be left")


def test_a_silent_host_shows_as_slow_and_recovers(server, follow):
    a = server("a")
    remotes = follow("a", slow=0.4)
    reaches(remotes, "ok")
    (stream,) = a.running("stream")
    stream.suspend()
    assert reaches(remotes, "slow")[0].snapshot
    stream.resume()
    reaches(remotes, "ok")


def test_the_long_history_comes_when_asked_for(server, follow):
    a = server("a")
    a.machine.folders.prepare()
    Archive(a.machine.folders).add(busy(time.time() - 3 * DAY, 2))
    remotes = follow("a")
    assert reaches(remotes, "ok")[0].past is None
    remotes.want_past("a", 7 * DAY)
    past = wait_for(lambda: remotes.hosts[0].past)
    assert (past.span, past.step) == (7 * DAY, 1800)
    assert past.samples[0].at == pytest.approx(time.time() - 3 * DAY, abs=1900)


def test_killing_the_client_leaves_nothing_on_either_side_even_with_a_hung_host(server, here):
    a, b = server("a"), server("b")
    code = (
        "import time; from gputop_lock.monitor.remote.client import Remotes;"
        "tell = lambda hosts: all(host.snapshot for host in hosts) and print(flush=True);"
        "Remotes('ab', 'gpulock', 0.1, tell).start(); time.sleep(600)"
    )
    viewer = here.spawn(sys.executable, "-c", code)
    assert viewer.stdout.readline()
    (hung,) = b.running("stream")
    hung.suspend()
    viewer.send_signal(signal.SIGKILL)
    wait_for(lambda: not (here.processes() or a.running("stream") or a.connections()), "nothing to be left")
    hung.resume()
    wait_for(lambda: not (b.running("stream") or b.connections()), "the woken stream to end")


def test_status_shows_where_gpus_are_free_and_why_a_host_is_missing(server, here):
    a, b = server("a", gpus=3), server("b")
    b.cut()
    a.machine.hold("--devices", "1", name="sft [x]").running()
    a.machine.outsider("gpu=2 mem=30000 util=90")

    done = here.gpulock("status", "--host", "a", "--host", "b")
    assert (done.returncode, done.stderr) == (125, "")
    _, first, second = done.stdout.splitlines()[:3]
    assert first.split()[:5] == ["a", "1", "of", "3", "0"] and "sft [x]" in done.stdout
    assert "dead: connect to host 127.0.0.1" in second

    (a.bin / "gpulock").rename(a.bin / "elsewhere")
    here.settings(f'remote_command = "{a.bin}/elsewhere"')
    done = here.gpulock("status", "--json", "--host", "a")
    (host,) = json.loads(done.stdout)["hosts"]
    assert (done.returncode, host["state"], host["free"]) == (0, "ok", ["0"])
    local = a.machine.status()
    assert host["status"]["gpus"] == local["gpus"]
    assert host["status"]["running"][0]["id"] == local["running"][0]["id"]


def test_status_and_the_dashboard_say_when_each_host_has_a_gpu_for_me(server, here):
    _, limited, endless = (server(name, gpus=1) for name in ("free", "limited", "endless"))
    limited.machine.hold("--time", "3h").running()
    endless.machine.hold().running()
    heading, *rows = here.gpulock("status", "--host", "free,limited,endless").stdout.splitlines()[:4]
    said = [row[heading.index("FOR YOU") : heading.index("RUNNING")].strip() for row in rows]
    assert (said[0], said[2]) == ("now", "?") and re.search(r"^by .*\d\d:\d\d$", said[1])

    shell = Terminal(here, "gpulock-tui --host free,limited,endless", 44, 40)
    try:
        screen = shell.shows("for you", "1 of 3 GPUs free", "1/1 ", "limited", "endless")
        rows = r"free +1/1 +now", r"limited +0/1 +by (\w+ )?\d\d:\d\d", r"endless +0/1 +\?"
        assert all(re.search(row, screen) for row in rows), screen
    finally:
        shell.close()


def test_a_jump_host_from_the_users_config_is_used_and_let_go(server, client, here):
    jump, inner = server("jump"), server("inner", gpus=3)
    client.know("behind", inner.port, ProxyJump="jump", RequestTTY="force", RemoteCommand="tmux attach")
    done = here.gpulock("status", "--host", "behind")
    assert done.returncode == 0 and "3 of 3" in done.stdout, done.stdout
    assert "Accepted publickey" in (jump.machine.root / "sshd.log").read_text()
    wait_for(lambda: not (here.processes() or jump.connections() or inner.connections()), "nothing to be left")


def test_ssh_never_prompts_and_each_refusal_names_its_cause(server, client, here):
    a = server("a")
    (a.bin / "gpulock").unlink()
    client.know("stranger", a.port, HostKeyAlias="unknown", StrictHostKeyChecking="ask")
    client.know("keyless", a.port, PubkeyAuthentication="no")
    asked = script(here.root / "bin" / "askpass", f"touch {here.work}/asked")
    env = {"SSH_ASKPASS": str(asked), "SSH_ASKPASS_REQUIRE": "force", "DISPLAY": ":0"}
    here.settings(f'remote_command = "{a.bin}/gpulock"')
    done = here.gpulock("status", "--json", "--host", "a,stranger, keyless", env=env)
    missing, stranger, keyless = (host["cause"] for host in json.loads(done.stdout)["hosts"])
    assert "set remote_command" in missing and "host key" in stranger and "login refused" in keyless
    assert not (here.work / "asked").exists()


@pytest.mark.parametrize(
    ("far_end", "state", "cause"),
    [
        ("echo 'gpulock-stream 2 9.0.0 anything'; sleep 60", "other version", "9.0.0 speaks another format"),
        ("echo \"gpulock: unknown command 'stream'; did\" >&2; exit 2", "other version", "too old"),
        ("printf 'gpulock: bad \\033[2Jsetting\\n' >&2; exit 2", "dead", "gpulock: bad \ufffd[2Jsetting"),
        ("echo 'gpulock-stream 1 0.1.0 {\"n\":0,'; sleep 60", "dead", "garbled"),
        ("exit 127", "not set up", "`gpulock` is not found there"),
        ("yes", "dead", "prints far more"),
        ("cat /dev/zero", "dead", "prints far more"),
    ],
)
def test_a_far_end_that_is_not_this_gpulock(client, far_end, state, cause):
    script(client.bin / "ssh", far_end)
    (host,) = read_once(["a"], "gpulock")
    assert (host.state, host.snapshot) == (state, None) and cause in host.cause


def test_a_host_that_never_answers_is_tried_again_and_leaks_nothing(client, follow):
    tries = client.folder / "tries"
    script(client.bin / "ssh", f"echo >>{tries}; exec sleep 60")
    before = len(os.listdir("/proc/self/fd"))
    remotes = follow("a", slow=0.05, dead=0.1)
    assert "no answer" in reaches(remotes, "dead")[0].cause
    wait_for(lambda: tries.exists() and len(tries.read_text()) >= 3, "three tries")
    remotes.stop()
    wait_for(lambda: len(os.listdir("/proc/self/fd")) <= before, "its pipes to be closed")


def test_a_refused_login_is_tried_again_only_when_asked(client, follow):
    tries = client.folder / "tries"
    script(client.bin / "ssh", f"echo >>{tries}; echo 'ml1@a: Permission denied (publickey).' >&2; exit 255")
    remotes = follow("a", first_retry=0.001)
    reaches(remotes, "not set up")
    time.sleep(0.2)
    assert tries.read_text() == "\n"
    remotes.refresh()
    wait_for(lambda: tries.read_text() == "\n\n", "a second try")


def test_without_ssh_the_cause_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert read_once(["a"], "gpulock")[0].cause == "ssh is not installed here"
