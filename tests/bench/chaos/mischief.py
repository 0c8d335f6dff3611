"""Kills, stops, and wipes of the state folder."""

import contextlib
import shutil
import time
from collections import Counter

import psutil

from tests.bench.chaos.records import JOB

_STOP_SECONDS = [0.05] * 20 + [0.3] * 15 + [1] * 4 + [6]  # after 5 s a waiter is passed over
_PAST_A_WIPE = 3.5  # waiters pause for 3 s


def _is_work(process):
    with contextlib.suppress(psutil.Error):
        return process.cmdline()[2:3] == [JOB]
    return False


def _name(process):
    with contextlib.suppress(psutil.Error):
        return process.name()
    return ""


class Mischief:
    """Each act returns whether it was done: its victim may have ended by itself."""

    def __init__(self, machine, chance, census, records):
        self.done, self.wiped_at = Counter(), []
        self._machine, self._chance, self._census, self._records = machine, chance, census, records
        self._stopped = {}  # by process: until when
        self._lost_a_standby = set()

    def kill(self, clients):
        client, victims = self._victims(clients)
        return self._kill(client, victims)

    def stop(self, clients):
        client, victims = self._victims(clients)
        return self._stop(client, victims, self._chance.choice(_STOP_SECONDS))

    def wipe(self, clients):
        """In turn: while a job can't restore its files, while nothing but its work is left of it, and just so."""
        turn = self.done["wipes"] % 3
        if turn < 2:
            working = [each for each in clients if any(map(_is_work, self._census.of(each)))]
            if not working:
                return False
            client = self._chance.choice(working)
            processes = self._census.of(client)
            if turn == 1:
                self._kill(client, [each for each in processes if not _is_work(each)])
            self._stop(client, processes, _PAST_A_WIPE)
        self.wiped_at.append(time.time())
        if self._chance.random() < 0.5:
            shutil.rmtree(self._machine.dir, ignore_errors=True)
        else:
            for path in list(self._machine.dir.glob("*")):
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
        self.done["wipes"] += 1
        return True

    def resume(self, everything=False):
        for process, until in list(self._stopped.items()):
            if everything or until < time.monotonic():
                del self._stopped[process]
                with contextlib.suppress(psutil.Error):
                    process.resume()

    def _victims(self, clients):
        """Most clients wait at any moment, so half of the time it is the one that has worked last."""
        client = self._chance.choice(clients)
        if self._chance.random() < 0.5:
            client = max(clients, key=lambda each: self._records.last_seen.get(min(each.owed), 0))
        processes = self._census.of(client)
        count = self._chance.choice([1, 1, 1, 2, len(processes)])
        return client, self._chance.sample(processes, min(count, len(processes)))

    def _kill(self, client, victims):
        if victims and self._may_end_the_grant(client, victims):
            self._records.uncertain_from.setdefault(min(client.owed), time.time())
        for victim in victims:
            self._record_for(victim)
        hit = self._signal(client, victims, "killed", psutil.Process.kill)
        client.killed.update(victim.pid for victim in hit)
        self.done["kills"] += bool(hit)
        return bool(hit)

    def _may_end_the_grant(self, client, victims):
        """Whether killing these can rightly free the GPUs under work that has no descriptor of the locks."""
        if client.kind != "acquire with a subprocess":
            return client.kind == "reserve"  # which ends with its holder, and stops no process
        script = client.process.pid
        if any(each.pid != script and _name(each) not in ("bash", "sleep") for each in victims):
            self._lost_a_standby.add(client)
        return client in self._lost_a_standby and script in client.killed | {each.pid for each in victims}

    def _stop(self, client, victims, seconds):
        hit = self._signal(client, victims, f"stopped for {seconds} s", psutil.Process.suspend)
        for victim in hit:
            self._stopped[victim] = max(self._stopped.get(victim, 0), time.monotonic() + seconds)
        self.done["stops"] += bool(hit)
        return bool(hit)

    def _signal(self, client, victims, what, send):
        hit = []
        for victim in victims:
            with contextlib.suppress(psutil.Error):
                name = victim.name()
                send(victim)
                client.history.append(f"{time.time():.3f}: {name} {victim.pid} {what}")
                hit.append(victim)
        return hit

    def _record_for(self, victim):
        """Work that is killed while it is stopped has lived until now, and can't say so itself."""
        now = time.time()
        with contextlib.suppress(psutil.Error, KeyError, IndexError):
            if victim in self._stopped and _is_work(victim) and not _is_work(victim.parent()):
                ask, variables = victim.cmdline()[4], victim.environ()
                job = f"{variables['GPULOCK_JOB']}.{variables['GPULOCK_ATTEMPT']}"
                self._records.read([f"{ask} {now} {variables['CUDA_VISIBLE_DEVICES']} {job}"])
