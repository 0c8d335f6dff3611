"""A real Slurm cluster of two nodes with two stand-in GPUs each, in a network that only it can see."""

import os
import signal
import stat
import time
from contextlib import suppress

import psutil

from tests.support import PATIENCE, lacking, need, need_root, wait_for

_SETTINGS = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,sched_min_interval=0
ReturnToService=2
KillWait=2
GresTypes=gpu
NodeName=n1 NodeAddr=127.0.0.1 Port=16821 Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=4096 Gres=gpu:2
NodeName=n2 NodeAddr=127.0.0.1 Port=16822 CPUs=4 RealMemory=4096 Gres=gpu:2
PartitionName=gpu Nodes=n1,n2 Default=YES MaxTime=INFINITE State=UP
PartitionName=second Nodes=n2 DefCpuPerGPU=1 MaxTime=INFINITE State=UP
"""
_WITH_ACCOUNTING = """
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.sock
AccountingStorageEnforce=limits,qos
"""
_SLURMDBD_SETTINGS = """
DbdHost=localhost
DbdAddr=127.0.0.1
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoInAddrAny
PidFile={folder}/slurmdbd.pid
LogFile={folder}/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
"""
_DATABASE_OPTIONS = "--user=root", "--bind-address=127.0.0.1", "--innodb-log-file-size=8M", "--debug-no-sync"
_NODES = "n1", "n2"


def private_network(machine):
    """The words that run a command in a network that leads nowhere."""
    need_root()
    # Slurm and Open MPI won't start with loopback alone. Both ends of this cable stay inside.
    ip = need("ip")
    steps = "link set lo up", "link add near type veth peer far", "address add 192.0.2.1/24 dev near"
    script = " && ".join(f"{ip} {step}" for step in (*steps, "link set near up", "link set far up"))
    holder = machine.spawn(need("unshare"), "--net", "sh", "-c", f"{script} && echo up && exec sleep 600")
    if not holder.stdout.readline():
        lacking(f"a network namespace ({holder.stderr.read().strip()})")
    return need("nsenter"), f"--net=/proc/{holder.pid}/ns/net"


def _network_of(pid):
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")
    return None


class Cluster:
    def __init__(self, machine, limits=""):
        """`limits` are the default QOS's, as sacctmgr takes them. They bring slurmdbd and its database."""
        programs = {name: need(name) for name in ("munged", "slurmd", "srun")}
        self._machine, self.inside = machine, private_network(machine)
        folder = self._folder = machine.root / "slurm"
        self._furnish(folder, bool(limits))
        machine.env = {name: value for name, value in machine.env.items() if not name.startswith(("SLURM", "SRUN"))}
        machine.env["SLURM_CONF"] = str(folder / "slurm.conf")
        # For the commands of an outage's test. The daemons, and the test's own questions, keep their 10 s.
        self.impatient = {"SLURM_CONF": str(folder / "impatient.conf")}
        files = {"socket": "sock", "key-file": "key", "log-file": "log", "pid-file": "pid", "seed-file": "seed"}
        with open(folder / "daemons.log", "a") as log:
            options = [f"--{option}={folder}/munge.{ending}" for option, ending in files.items()]
            machine.spawn(
                *self.inside, programs["munged"], "--foreground", *options, stdout=log, stderr=log, umask=0o22
            )
            wait_for((folder / "munge.sock").exists, (folder / "daemons.log").read_text)
            if limits:
                self._start_accounting(limits, log)
            self.start_controller()
            for node in _NODES:
                machine.spawn(*self.inside, programs["slurmd"], "-D", "-N", node, stdout=log, stderr=log)
        wait_for(
            lambda: self.call("sinfo", "-hN", "-p", "gpu", "-o", "%T").split() == ["idle", "idle"],
            (folder / "daemons.log").read_text,
        )

    def _start_accounting(self, limits, log):
        folder, said = self._folder, (self._folder / "daemons.log").read_text
        (data := folder / "database").mkdir()
        options = "--no-defaults", f"--datadir={data}", f"--tmpdir={data}", f"--socket={data}/sock", *_DATABASE_OPTIONS
        self._must(need("mariadb-install-db"), *options, "--force", "--skip-test-db")
        self._machine.spawn(*self.inside, need("mariadbd"), *options, "--skip-grant-tables", stdout=log, stderr=log)
        wait_for(lambda: "ready for connections" in said(), said)
        self._machine.spawn(*self.inside, need("slurmdbd"), "-D", stdout=log, stderr=log)
        wait_for(lambda: self._machine.call(*self.inside, "sacctmgr", "list", "cluster").returncode == 0, said)
        self._must("sacctmgr", "--immediate", "add", "cluster", "test")
        self._must("sacctmgr", "--immediate", "modify", "qos", "normal", "set", *limits.split())

    def start_controller(self):
        """With the jobs that it had when it was stopped."""
        path = self._folder / "daemons.log"
        starts = path.read_text().count("Running as primary")
        with open(path, "a") as log:
            self._controller = self._machine.spawn(*self.inside, need("slurmctld"), "-D", stdout=log, stderr=log)
        wait_for(lambda: path.read_text().count("Running as primary") > starts, path.read_text)

    def stop_controller(self):
        self._controller.terminate()
        self._controller.wait(PATIENCE)

    @staticmethod
    def _furnish(folder, with_accounting):
        for name in ("state", *(f"{kind}-{node}" for kind in ("spool", "dev") for node in _NODES)):
            (folder / name).mkdir(parents=True)
        folder.chmod(0o755)
        for node in _NODES:
            for index in range(2):
                os.mknod(folder / f"dev-{node}/nvidia{index}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        gpus = [f"NodeName={node} Name=gpu File={folder}/dev-{node}/nvidia[0-1]\n" for node in _NODES]
        (folder / "gres.conf").write_text("".join(gpus))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "slurmdbd.conf").write_text(_SLURMDBD_SETTINGS.format(folder=folder))
        (folder / "slurmdbd.conf").chmod(0o600)
        settings = (_SETTINGS + _WITH_ACCOUNTING * with_accounting).format(folder=folder)
        (folder / "slurm.conf").write_text(settings)
        (folder / "impatient.conf").write_text(f"{settings}MessageTimeout=1\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)

    def close(self):
        """By their network, which only this cluster's processes are in: slurmstepd wipes the machine's mark."""
        network = os.readlink(self.inside[1].removeprefix("--net="))
        assert network != os.readlink("/proc/self/ns/net")
        while members := [pid for pid in psutil.pids() if _network_of(pid) == network]:
            for pid in members:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.01)

    def call(self, *argv):
        return self._machine.call(*self.inside, *argv).stdout

    def _must(self, *argv):
        done = self._machine.call(*self.inside, *argv)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def jobs(self, state="PENDING,RUNNING,COMPLETING"):
        """Job ids by name."""
        return dict(line.split() for line in self._must("squeue", "-h", "-t", state, "-o", "%j %i").splitlines())
