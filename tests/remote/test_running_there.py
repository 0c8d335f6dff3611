import json
import os
import signal
import subprocess
import sys

import pytest

from gputop_lock.hosts.environment import merged, taken_along
from gputop_lock.hosts.offers import Offer, best_first
from tests.remote.servers import script
from tests.stored_queue.steps import jobs
from tests.support import PATIENCE, wait_for

GATE = "until [ -e go ]; do sleep 0.02; done"


def submit(here, *arguments, **options):
    done = here.gpulock("run", "--detach", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def cut_connections(server):
    for each in server.connections():
        each.kill()


def test_arguments_folder_output_and_status_arrive_whole(server, here):
    node = server("node7")
    node.install("echo Welcome; echo noise >&2; exec {gpulock}")
    (folder := here.work / "it's a $folder").mkdir()
    words = ["a b", "", "'\"$(id)`id`\\", "two\nlines", "*", "--host", "é", os.fsdecode(b"\xff")]
    code = "import os,sys; print(ascii([os.getcwd(), sys.stdin.read(), os.getenv('SECRET'), *sys.argv[1:]])); exit(255)"
    line = "run", "--host", "node7", "--", sys.executable, "-c", code, *words
    done = here.gpulock(*line, cwd=folder, env={"SECRET": "1", "CUDA_VISIBLE_DEVICES": "7"}, input="typed")
    assert (done.returncode, done.stdout) == (255, ascii([str(folder), "", None, *words]) + "\n"), done.stderr
    [job] = jobs(node.machine).values()
    assert job["stored"] and f"queued as node7:{job['id']}" in done.stderr and "noise" not in done.stderr


def test_an_active_environment_is_taken_along(server, here):
    server("node7")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv := here.work / "venv"], check=True)
    line = f". {venv}/bin/activate; gpulock run --host node7 -- python -c 'import sys; print(sys.prefix)'"
    assert here.call("bash", "-c", line).stdout == f"{venv}\n"
    done = here.gpulock("run", "--host", "node7", "-c", "echo [$CONDA_PREFIX]", env={"CONDA_PREFIX": "/no/such"})
    assert done.stdout == "[]\n" and "/no/such is missing there" in done.stderr


def test_only_what_points_into_the_environment_is_taken():
    mine = {"CONDA_PREFIX": "/c/e", "CONDA_DEFAULT_ENV": "e", "PATH": "/c/e/bin:/c/e2/bin:/usr/bin", "HF_TOKEN": "x"}
    mine |= {"LD_LIBRARY_PATH": "/opt/lib:/c/e/lib", "CUDA_HOME": "/c/e", "_": "/c/e/bin/gpulock"}
    assert merged({"PATH": "/bin", "CUDA_HOME": "/usr/cuda"}, taken_along(mine)) == {
        "CONDA_PREFIX": "/c/e",
        "CONDA_DEFAULT_ENV": "e",
        "PATH": "/c/e/bin:/bin",
        "LD_LIBRARY_PATH": "/c/e/lib",
        "CUDA_HOME": "/c/e",
    }
    assert taken_along({"PATH": "/usr/bin", "VIRTUAL_ENV": "/"}) == {}


def test_any_is_the_host_where_it_starts_first(server, here):
    nodes = {name: server(name, 1).machine for name in ("late", "soon", "free")}
    nodes["late"].hold("--time", "9h").running()
    nodes["soon"].hold("--time", "2h").running()
    listed = {"GPULOCK_HOSTS": "late,soon,free"}
    told = here.gpulock("run", "--host", "any", "--dry-run", env=listed).stdout.splitlines()
    assert [line.partition(":")[0] for line in told if ": would" in line] == ["free", "soon", "late"]
    ids = [submit(here, "--host", "any", "--time", "12h", "--", "sleep", "600", env=listed) for _ in range(3)]
    assert [each.partition(":")[0] for each in ids] == ["free", "soon", "late"]
    done = here.gpulock("jobs", "--host", "all", "--json", env=listed)
    stored = [(job["id"], job["host"], job["state"]) for job in json.loads(done.stdout)["jobs"] if job["stored"]]
    assert stored == [(ids[2], "late", "queued"), (ids[1], "soon", "queued"), (ids[0], "free", "running")]
    assert ids[1] in here.gpulock("jobs", "--host", "soon").stdout
    local = submit(here, "--no-gpu", "--name", "a:b", "--", "true")
    far = submit(here, "--host", "free", "--no-gpu", "--name", "eval:v2", "--", "true")
    for words, expected in (
        (("--host", "free", "eval:v2"), {far}),
        ((*ids[:2], "a:b"), {*ids[:2], local}),
        (("--host", "all", ids[0], ids[2][5:]), set(ids[::2])),
    ):
        done = here.gpulock("jobs", *words, "--json", env=listed)
        assert ({job["id"] for job in json.loads(done.stdout)["jobs"]}, done.returncode) == (expected, 0)
    after = submit(here, "--host", "any", "--after", ids[2], "--", "true", env=listed)
    assert after.startswith("late:") and jobs(nodes["late"])[after[5:]]["after"] == [ids[2][5:]]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Offer(wait=9000.0), Offer(crowding=1.0)),
        (Offer(crowding=1.0), Offer(crowding=2.0)),
        (Offer(crowding=1.0), Offer(wait=9000.0, is_latest=True, crowding=2.0)),
        (Offer(wait=9000.0, is_latest=True, crowding=3.0), Offer(wait=9900.0, is_latest=True, crowding=1.0)),
        (Offer(crowding=9.0), Offer(wait=0.0, lacks_environment=True)),
    ],
)
def test_which_offer_is_better(first, second):
    assert best_first({"second": second, "first": first}) == ["first", "second"]


def test_dead_slow_old_and_small_hosts_are_skipped_with_a_notice(server, here, released):
    server("dead").cut()
    server("slow").install("exec sleep 600")
    server("old").install(f'exec {released} "$@"')
    server("small", 1), server("good", 2)
    done = here.gpulock("run", "--host", "dead,slow,old,small,good", "--gpus", "2", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (0, "ran\n") and "queued as good:" in done.stderr
    for notice in ("dead: connect to host", "slow: no answer", "old: it runs gpulock 0.1.0", "small: "):
        assert f"skipped {notice}" in done.stderr
    assert here.gpulock("run", "--host", "small,good", "--gpus", "3", "--", "true").returncode == 2
    done = here.gpulock("run", "--host", "old", "--", "true")
    assert done.returncode == 125 and "0.1.0" in done.stderr and "may be queued" not in done.stderr
    done = here.gpulock("jobs", "--host", "dead,good")
    assert done.returncode == 125 and "good:" in done.stdout and "skipped dead" in done.stderr


def test_what_cannot_run_there_is_refused(server, here):
    node = server("node7")
    for words, status, said in (
        ("--host node7 -- python -", 2, "no stdin"),
        ("--host all -- true", 2, "--host any"),
        ("--host any -- true", 2, "no hosts are listed"),
        ("--host node7 --after other:k3f -- true", 2, "same host"),
        ("--host node7 --after zz9 -- true", 2, "node7: no job"),
        ("--host node7 -- no-such-program", 127, "not found"),
    ):
        done = here.gpulock("run", *words.split())
        assert done.returncode == status and said in done.stderr, done.stderr
    (folder := here.work / "only-here").mkdir()
    node.install(f"rmdir {folder}; exec {{gpulock}}")
    done = here.gpulock("run", "--host", "node7", "--", "true", cwd=folder)
    assert done.returncode == 2 and f"{folder} is missing" in done.stderr and jobs(node.machine) == {}


def test_an_id_with_its_host_works_from_here(server, here):
    node = server("node7").machine
    job = submit(here, "--host", "node7", "--hold", "--at", "2030-01-01 09:00", "--", "true", env={"TZ": "UTC-9"})
    assert jobs(node)[job[6:]]["not_before"] == 1893456000
    assert here.gpulock("cancel", job).returncode == 0 and here.gpulock("wait", job).returncode == 75
    job = submit(here, "--host", "node7", "--hold", "--name", "three", "-c", "seq 3 >&2; exit 3")
    assert here.gpulock("update", job, "--unhold", "--priority", "-1").returncode == 0
    assert here.gpulock("wait", "node7:three").returncode == 3
    assert here.gpulock("logs", job).stdout == node.gpulock("logs", job[6:]).stdout != ""
    again = here.gpulock("rerun", job).stdout.strip()
    assert again.startswith("node7:") and again != job and "1\n2\n3\n" in here.gpulock("logs", "-f", again).stdout
    done = here.gpulock("cancel", "node7:zz9")
    assert done.returncode == 2 and "node7: no waiting or running job" in done.stderr


def test_a_local_name_with_a_colon_stays_local(machine, client):
    job = machine.hold(name="eval:v2").running()
    assert machine.gpulock("cancel", "eval:v2").returncode == 0 and job.process.wait(PATIENCE)


@pytest.mark.parametrize(("number", "state"), [(signal.SIGINT, "cancelled"), (signal.SIGHUP, "running")])
def test_ctrl_c_cancels_and_a_closed_terminal_does_not(server, here, number, state):
    node = (far := server("node7")).machine
    front = here.start("run", "--host", "node7", "-c", "trap 'echo saved; exit' TERM; echo up; sleep 600 & wait")
    assert front.stdout.readline() == "up\n"
    front.send_signal(number)
    assert front.wait(PATIENCE) == -number and [job["state"] for job in jobs(node).values()] == [state]
    assert ("saved" in front.stdout.read()) == (state == "cancelled")
    wait_for(lambda: not far.running("remote"))


def test_output_goes_on_from_the_same_byte_after_an_outage(server, here):
    node = server("node7")
    front = here.start("run", "--host", "node7", "-c", f"echo one; {GATE}; echo two; exit 4")
    assert front.stdout.readline() == "one\n"
    node.cut()
    (here.work / "go").touch()
    assert node.machine.gpulock("wait", *jobs(node.machine)).returncode == 4
    node.start()
    assert front.wait(PATIENCE) == 4 and front.stdout.read() == "two\n"


def test_a_follower_that_is_locked_out_says_where_the_job_is(server, here):
    node = server("node7")
    front = here.start("run", "--host", "node7", "-c", "echo one; sleep 600")
    assert front.stdout.readline() == "one\n"
    node.keys.write_text("")
    cut_connections(node)
    [job] = jobs(node.machine).values()
    assert front.wait(PATIENCE) == 125 and f"may go on as node7:{job['id']}" in front.stderr.read()
    assert job["state"] == "running"


# Each cuts the connection once: its sshd is the parent of the login shell, which has become this script.
CUTS = {
    "before the request": "kill -9 $PPID",
    "after the request was read": "echo gpulock-remote 1 0.2.0; read -r line; kill -9 $PPID",
    "while it is stored": 'echo gpulock-remote 1 0.2.0; read -r it; kill -9 $PPID; printf "%s\\n" "$it" | {gpulock}',
    "before the answer": "{gpulock} 2>/dev/null; kill -9 $PPID",
}


@pytest.mark.parametrize("moment", CUTS)
def test_a_connection_lost_during_submission_queues_the_job_once(server, here, moment):
    first, second = server("first"), server("second")
    logins = first.machine.work / "logins"
    cut = f"{CUTS[moment]} >/dev/null 2>&1; touch {logins}.cut; exit"
    first.install(f"echo >>{logins}; if [ $(wc -l <{logins}) = 2 ]; then {cut}; fi; exec {{gpulock}}")
    second.machine.hold("--gpus", "2").running()
    job = submit(here, "--host", "first,second", "--hold", "--", "true")
    wait_for(logins.with_suffix(".cut").exists)
    found = [
        f"{name}:{each['id']}"
        for name, node in (("first", first), ("second", second))
        for each in jobs(node.machine).values()
        if each["stored"]
    ]
    assert found == [job] and job.startswith("second" if moment == "before the request" else "first")


def test_a_submission_without_an_answer_says_where_to_look(server, here):
    node = server("node7")
    node.install(f"{{gpulock}} 2>/dev/null; : >{node.keys}; kill -9 $PPID")
    done = here.gpulock("run", "--host", "node7", "--detach", "--", "true")
    [job] = jobs(node.machine)
    assert (done.returncode, done.stdout) == (125, "") and f"may be queued as node7:{job}" in done.stderr


@pytest.mark.parametrize("words", ["run --host any -- true", "jobs --host all", "status --host all"])
def test_at_most_eight_hosts_are_dialled_at_a_time(here, client, words):
    (dialled := here.work / "dialled").mkdir()
    gate = f"until [ -e {here.work}/go ]; do sleep 0.02; done"
    script(client.bin / "ssh", f"touch {dialled}/$$; ls {dialled} | wc -l >>counts; {gate}; rm {dialled}/$$; exit 255")
    process = here.start(*words.split(), env={"GPULOCK_HOSTS": ",".join(f"node{at}" for at in range(20))})
    wait_for(lambda: (here.work / "counts").exists() and len((here.work / "counts").read_text().split()) >= 8)
    (here.work / "go").touch()
    assert process.wait(PATIENCE) == 125
    counts = list(map(int, (here.work / "counts").read_text().split()))
    assert (len(counts), max(counts)) == (20, 8)


def test_gpulock_is_found_in_the_active_environment_or_in_the_users_own_bin(server, here):
    node = server("node7")
    (venv := here.work / "my venv").mkdir()
    (venv / "bin").mkdir()
    (node.bin / "gpulock").rename(venv / "bin/gpulock")
    line = "run", "--host", "node7", "-c", "umask"
    assert "set remote_command" in here.gpulock(*line, env={"VIRTUAL_ENV": "", "HOME": str(here.work)}).stderr
    assert here.gpulock(*line, env={"VIRTUAL_ENV": str(venv)}, umask=0o027).stdout == "0027\n"
    assert here.gpulock("status", "--host", "node7", env={"CONDA_PREFIX": str(venv)}).returncode == 0
    venv.rename(node.machine.work / ".local")
    assert here.gpulock(*line, env={"VIRTUAL_ENV": "", "HOME": str(node.machine.work)}).returncode == 0


def test_hints_about_a_job_on_another_host_work_from_here(server, here):
    server("node7")
    job = submit(here, "--host", "node7", "--hold", "--", "true")
    assert f"`gpulock update {job} --unhold`" in here.start("wait", job).stderr.readline()
    assert "add --host" in here.gpulock("run", "--after", job, "--", "true").stderr
