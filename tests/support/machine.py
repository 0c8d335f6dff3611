"""A private GPU server for one test: a simulated driver, its own folders, and real gpulock processes."""

import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil

import gputop_lock
from gputop_lock.base.folders import Folders
from gputop_lock.locks.board import Board
from gputop_lock.records.ledger import events_since
from tests.support import PATIENCE, lacking, need, need_root, wait_for
from tests.support.driver import SOURCE, Driver

ML1, ML2, ML3, ML4 = 2001, 2002, 2003, 2004
_MARK = "GPULOCK_TEST_MACHINE"
# Says that it has started, and on what, then stays until it is told to go.
_HOLD = 'echo "$$ $CUDA_VISIBLE_DEVICES" >"$0.tmp"; mv "$0.tmp" "$0.started"; read -r _ <"$0.go"; exit 0'


def open_folder():
    """One that is open to other users, as /tmp is and pytest's are not."""
    folder = Path(tempfile.mkdtemp(prefix="gpulock-test-"))
    folder.chmod(0o1777)
    return folder


def open_python(oldest):
    """A Python of that version or later. If the tests run as root, it is one that other users can run."""
    probe = ["-c", f"import sys; sys.exit(sys.version_info < {oldest})"]
    # Through env, because setpriv still has root's rights when it starts its program.
    as_other = [*as_user(ML1), "env"] if os.geteuid() == 0 else []
    for python in filter(os.path.exists, (os.path.realpath(sys.executable), "/usr/bin/python3")):
        if subprocess.run([*as_other, python, *probe], stderr=subprocess.DEVNULL, cwd="/").returncode == 0:
            return python
    return lacking(f"a python3 of {oldest[0]}.{oldest[1]} or later that other users can run")


def copy_dependencies(folder):
    """Copies the packages that the lock's verbs import."""
    for name in ("rich", *(("tomli",) if sys.version_info < (3, 11) else ())):
        shutil.copytree(Path(importlib.util.find_spec(name).origin).parent, folder / name)
    shutil.copy(importlib.util.find_spec("pynvml").origin, folder)


def install_for_everyone(folder):
    """A `gpulock` that other users can run even if the checkout and its Python are closed to them."""
    need_root()
    python = open_python(min(sys.version_info[:2], (3, 11)))
    shutil.copytree(Path(gputop_lock.__file__).parent, folder / "gputop_lock")
    copy_dependencies(folder)
    shutil.copy(SOURCE / "simjob", folder)
    (folder / "gpulock").write_text(f"#!{python}\nfrom gputop_lock.cli.main import main\nmain()\n")
    subprocess.run([python, "-m", "compileall", "-q", "-x", "rich/", folder], check=True)
    subprocess.run(["chmod", "-R", "a+rx", folder], check=True)
    return folder


def as_user(uid):
    return [need("setpriv"), "--reuid", str(uid), "--regid", str(uid), "--clear-groups"]


class Held:
    """A job that runs until `finish` is called."""

    def __init__(self, machine, name, process):
        self.machine, self.name, self.process = machine, name, process
        self._stem = machine.work / name

    @property
    def started(self):
        return self._stem.with_suffix(".started").exists()

    def running(self):
        wait_for(lambda: self.started or self.process.poll() is not None, f"{self.name} to start")
        assert self.started, self.process.stderr.read()
        return self

    def queued(self):
        """Once it has looked at the machine and said why it waits."""
        self.reason = self.process.stderr.readline()
        while "is waiting" not in self.reason:
            assert self.reason, f"{self.name} has ended instead of waiting"
            self.reason = self.process.stderr.readline()
        return self

    @property
    def pid(self):
        return int(self.running()._stem.with_suffix(".started").read_text().split()[0])

    @property
    def devices(self):
        return self.running()._stem.with_suffix(".started").read_text().partition(" ")[2].strip()

    @property
    def keeper(self):
        return psutil.Process(self.pid).ppid()

    @property
    def id(self):
        board = self.machine.board()
        return wait_for(lambda: [each for each in board.waiting() + board.claims() if each.job.name == self.name])[
            0
        ].job.id

    def let_go(self):
        self.running()._stem.with_suffix(".go").write_text("\n")

    def finish(self):
        self.let_go()
        return self.process.wait(PATIENCE)


class Machine:
    def __init__(self, library, staged, gpus=4):
        """`staged` gives the folder of `install_for_everyone`, and is called only if another user is needed."""
        self.root, self.staged, self._mark = open_folder(), staged, uuid.uuid4().hex
        self.dir, self.work, self.config = self.root / "lock", self.root / "work", self.root / "config.toml"
        self.work.mkdir()
        self.work.chmod(0o777)
        self.settings("")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("GPULOCK", "CUDA_", "TMUX", "PYTHONUNB"))}
        self.env = inherited | {
            "PATH": f"{Path(sys.executable).parent}:{SOURCE}:{os.environ['PATH']}",
            "LANG": "C.UTF-8",
            "GPULOCK_DIR": str(self.dir),
            "GPULOCK_CONFIG": str(self.config),
            "XDG_CONFIG_HOME": str(self.root / "no-config"),
            "XDG_STATE_HOME": str(self.work / "state"),
            _MARK: self._mark,
        }
        if library:
            self.driver = Driver(library, self.root / "driver")
            self.driver.gpus(gpus)
            self.env |= self.driver.environment
        self._started, self._held = [], 0

    def settings(self, text):
        self.config.write_text(text)
        self.config.chmod(0o644)

    def policy(self, text):
        self.folders.prepare()
        self.folders.records.replace("policy.toml", text.encode())
        return self.dir / "records/policy.toml"

    def record(self, uid, seconds, ago=0, lines=1, **fields):
        """Adds ended jobs to a user's ledger, as 0.1.0 writes them."""
        self.folders.prepare()
        (folder := self.dir / f"records/{uid}").mkdir(0o755, exist_ok=True)
        line = {"gpulock": 1, "at": time.time() - ago, "kind": "ran", "gpus": ["0"], "seconds": seconds} | fields
        with (path := folder / time.strftime("events-%Y%m%d-0000.jsonl", time.gmtime(line["at"]))).open("a") as file:
            file.write(f"{json.dumps(line)}\n" * lines)
        for each in (folder, path):
            os.chown(each, uid, uid)

    def spawn(self, *argv, uid=None, env=None, **options):
        """Any program, in a session of its own, with stdout and stderr as text pipes unless `options` differ."""
        environment = dict(self.env)
        if uid is not None:
            staged = self.staged()
            environment |= {"PATH": f"{staged}:/usr/bin:/bin", "XDG_STATE_HOME": str(self.work / f"state-{uid}")}
            environment |= {"PYTHONPATH": str(staged), "HOME": str(self.work)}
            argv = (*as_user(uid), *argv)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        options = pipes | {"cwd": self.work, "start_new_session": True, "umask": 0o077} | options
        process = subprocess.Popen(
            [os.fspath(each) if isinstance(each, Path) else each for each in argv],
            env=environment | (env or {}),
            **options,
        )
        self._started.append(process)
        return process

    def start(self, *arguments, **options):
        return self.spawn("gpulock", *arguments, **options)

    def call(self, *argv, input=None, **options):
        process = self.spawn(*argv, **({} if input is None else {"stdin": subprocess.PIPE}) | options)
        stdout, stderr = process.communicate(input, timeout=3 * PATIENCE)
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def gpulock(self, *arguments, **options):
        return self.call("gpulock", *arguments, **options)

    def hold(self, *options, name=None, program="gpulock", **spawn_options):
        self._held += 1
        name = name or f"job{self._held}"
        os.mkfifo(self.work / f"{name}.go")
        (self.work / f"{name}.go").chmod(0o666)
        command = "run", "--name", name, *options, "--", "sh", "-c", _HOLD, str(self.work / name)
        return Held(self, name, self.spawn(program, *command, **spawn_options))

    def outsider(self, *lines, uid=None):
        """A process that uses GPUs outside the lock."""
        process = self.spawn("sleep", "600", uid=uid)
        wait_for(lambda: psutil.Process(process.pid).name() == "sleep")
        self.driver.process(process.pid, *lines)
        return process

    def status(self, **options):
        done = self.gpulock("status", "--json", **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def is_free(self, *options, **spawn_options):
        done = self.gpulock("run", "--wait", "0", *options, "--", "true", **spawn_options)
        assert done.returncode in (0, 75), done.stderr
        return done.returncode == 0

    @property
    def folders(self):
        return Folders(str(self.dir))

    def board(self):
        return Board(self.folders)

    def events(self, alerts=False):
        """Without the alerts unless asked, since whether one was logged depends on when a sample fell."""
        found = (event for event in events_since(self.folders, 0) if alerts or event.kind != "alert")
        return sorted(found, key=lambda event: event.at)

    def swallowed_failures(self):
        """What bookkeeping has logged, for every user. A test that provokes a failure deletes its log."""
        return "".join(path.read_text() for path in self.work.glob("state*/gpulock/failures.log"))

    def processes(self, name=None):
        """All that descend from this machine's, wherever they have gone since; or those of them with this name."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if (
                    process.environ().get(_MARK) == self._mark
                    and process.pid != os.getpid()
                    and (not name or process.name() == name)
                ):
                    found.append(process)
        return found

    def close(self):
        for process in self._started:
            if process.poll() is None:
                process.kill()
        while left := self.processes():
            for process in left:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(signal.SIGKILL)
        for process in self._started:
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                with contextlib.suppress(OSError):
                    pipe.close()
        shutil.rmtree(self.root, ignore_errors=True)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def words_of(process):
    """Its command line, which is empty if it has ended since it was listed."""
    with contextlib.suppress(psutil.Error):
        return process.cmdline()
    return []


def name_of(process):
    with contextlib.suppress(psutil.Error):
        return process.name()
    return ""
