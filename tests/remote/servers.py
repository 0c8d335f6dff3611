"""Private sshd servers on loopback, each in front of a simulated machine, and an ssh that knows only them."""

import contextlib
import os
import pwd
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support import need, wait_for
from tests.support.machine import words_of

_PASSED_ON = ("GPULOCK_", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "LD_LIBRARY_PATH", "NVML_SIM", "LANG")


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


class Client:
    """`bin` holds an `ssh` that reads none of the user's own files."""

    def __init__(self, folder):
        self.folder, self.bin, self.config = folder, folder / "bin", folder / "ssh_config"
        for name in ("key", "host_key"):
            subprocess.run([need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        self.public_key = (folder / "key.pub").read_text()
        (folder / "known_hosts").write_text(f"private {(folder / 'host_key.pub').read_text()}")
        self.config.touch()
        script(self.bin / "ssh", f'exec {need("ssh")} -F {self.config} "$@"')

    def know(self, name, port, **options):
        options = {
            "HostName": "127.0.0.1",
            "Port": port,
            "User": pwd.getpwuid(os.geteuid()).pw_name,
            "IdentityFile": self.folder / "key",
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "HostKeyAlias": "private",
            "UserKnownHostsFile": self.folder / "known_hosts",
            "GlobalKnownHostsFile": "/dev/null",
            "KexAlgorithms": "curve25519-sha256",
        } | options
        with self.config.open("a") as config:
            config.write(f"Host {name}\n" + "".join(f"  {key} {value}\n" for key, value in options.items()))


class Server:
    def __init__(self, name, machine, client):
        self.machine, self.bin, self._daemon = machine, machine.root / "bin", None
        # Bound but not listening, so that the port stays this server's while it is down.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        client.know(name, self.port)
        self.install("exec {gpulock}")
        self.keys = machine.root / "authorized_keys"
        self.keys.write_text(client.public_key)
        (machine.root / "banner").write_text("Authorised use only\n")
        environment = {key: value for key, value in machine.env.items() if key.startswith(_PASSED_ON)}
        environment |= {"HOME": machine.work, "PATH": f"{self.bin}:/usr/bin:/bin"}
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": client.folder / "host_key",
            "PidFile": machine.root / "sshd.pid",
            "AuthorizedKeysFile": self.keys,
            "Banner": machine.root / "banner",
            "UsePAM": "no",
            "StrictModes": "no",
            "PermitUserRC": "no",
            "SetEnv": " ".join(f"{key}={value}" for key, value in environment.items()),
        }
        (machine.root / "sshd_config").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        self.start()

    def install(self, body):
        """What `gpulock` does there, as shell code in which {gpulock} stands for the real one."""
        real = f'{shlex.quote(str(Path(sys.executable).parent / "gpulock"))} "$@"'
        script(self.bin / "gpulock", body.replace("{gpulock}", real))

    def start(self):
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", 0o755, exist_ok=True)
        root = self.machine.root
        (root / "sshd.pid").unlink(missing_ok=True)
        self._daemon = self.machine.spawn(need("sshd"), "-D", "-f", root / "sshd_config", "-E", root / "sshd.log")
        wait_for(lambda: (root / "sshd.pid").exists() or self._daemon.poll() is not None, "sshd to listen")
        assert self._daemon.poll() is None, (root / "sshd.log").read_text() + self._daemon.stderr.read()

    def connections(self):
        return [each for each in psutil.Process(self._daemon.pid).children(recursive=True) if _is(each, "sshd")]

    def cut(self):
        """Ends sshd and its connections, but not what they started."""
        if self._daemon.poll() is None:
            self._daemon.send_signal(signal.SIGSTOP)
            for process in self.connections():
                with contextlib.suppress(psutil.Error):
                    process.kill()
            self._daemon.kill()
            self._daemon.wait()

    def running(self, verb):
        return [each for each in self.machine.processes() if _is(each, "gpulock") and verb in words_of(each)]

    def close(self):
        self.cut()
        self._reserved.close()


def _is(process, name):
    with contextlib.suppress(psutil.Error):
        return process.name().startswith(name)
