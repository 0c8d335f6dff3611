"""The checks. Each scene begins on an idle GPU, and adds rows to the table."""

import contextlib
import time

from tests.gpu import costs, readings
from tests.gpu.choice import workers
from tests.gpu.release import Release
from tests.gpu.rig import CAP_PERCENT, GaveUpError

_BUSY_PERCENT = 50
_CONTEXT_MIB = 1536  # the most that a context may add to what a program asks for
_SAMPLED_SECONDS = 5  # a job's keeper reads its GPU every 2 s
_OUTSIDER_MIB = 1280  # over `busy_memory`
_NO_PIDS = "the driver lists no process here"


class Scenes:
    ORDER = ("idle", "job", "sharers", "outsider", "hand_off", "out_of_memory", "screenshot")

    def __init__(self, rig, table, dashboard, out, label):
        self.rig, self.table, self.dashboard, self.out, self.label = rig, table, dashboard, out, label
        self.card, self.recorded = rig.card, {}
        self.room = self.card.total_mib * CAP_PERCENT // 100 - self.card.used_mib  # for sharing jobs

    def idle(self):
        self.table.begin("Readings of the idle GPU")
        ours = {gpu["index"]: gpu["uuid"] for gpu in self.rig.status()["gpus"] if gpu["mig_instance"] is None}
        theirs = {row["index"]: row["uuid"] for row in self.rig.smi.gpus(())}
        self.table.check("every card, by index", ours == theirs, f"{len(ours)}; nvidia-smi {len(theirs)}")
        readings.compare(self.rig, self.table, idle=True)
        self._record("idle")

    def job(self):
        self.table.begin("A job, and a second one")
        mib = self.card.free_mib // 4
        first = self.rig.job("first", mib=mib, busy=True)
        facts = first.outcome()
        landed = facts.get("sees") == [facts.get("granted")] == [self.card.uuid]
        self.table.check("CUDA sees the granted UUID alone", landed, f"{facts.get('sees')} for {facts.get('granted')}")
        self._await_load(first)
        rise = self.rig.own(self.rig.status())["used_mib"] - self.card.used_mib
        self.table.check("the card's memory rises by the job's", _is_about(rise, mib), f"{rise} MiB for {mib}")
        self._check_memory_of(first, mib)
        self._check_load_of(first)

        second = self.rig.job("second", mib=64)
        reason = second.reason()
        self.table.check("the second job waits", reason and "held by" in reason, reason or "it ran")
        self.dashboard.check(self.table, {"the holder": _holder(first), "the waiter": _waiter(second)})

        self.table.begin("Readings of the busy GPU")
        readings.compare(self.rig, self.table, idle=False)
        self._record("busy")

        self.table.begin("The first job ends")
        listed = self._listed()
        time.sleep(max(0, first.facts["ready"] + _SAMPLED_SECONDS - time.monotonic()))
        dismissed, status = time.monotonic(), first.finish()
        self.table.check("every thread of its kernels ran", status == 0, f"exit status {status}")
        delay = second.ready().facts["started"] - dismissed
        self.table.check("the second job starts only then", delay > 0, f"{delay:.2f} s after the first was told to end")
        ending = self.rig.wait_for(lambda: self.rig.ending_of("first"), "the first job's record")
        peak, mean = ending.get("peak_mib"), ending.get("mean_util")
        self.table.check("its record has its load", (mean or 0) >= _BUSY_PERCENT / 2, f"mean {mean}%")
        if any(listed.values()):
            self.table.check("its record has its memory", _is_about(peak, mib), f"peak {peak} MiB for {mib}")
        else:
            self.table.skip("its record has its memory", _NO_PIDS)
        second.finish()

    def sharers(self):
        self.table.begin("Sharers")
        if self.card.takes_one_process:
            self.table.skip("two run at once", "the card's compute mode allows one process")
            return
        mib = self.room // 12
        one, two = (self._sharer(name, mib=mib, busy=True).ready() for name in ("share-1", "share-2"))
        status = self.rig.status()
        names, used = [job["name"] for job in status["running"]], self.rig.own(status)["used_mib"]
        self.table.check("two run at once", names == [one.name, two.name], ", ".join(names))
        cap = self.room + self.card.used_mib
        self.table.check("both have memory, within the cap", 2 * mib <= used <= cap, f"{used} of {cap} MiB")
        for each in (one, two):
            self._check_memory_of(each, mib, shared=True)
        three = self._sharer("share-3", 0.4, mib=mib)
        reason = three.reason()
        self.table.check("a third waits, for the cap", reason and "% cap" in reason, reason or "it ran")
        self.dashboard.check(self.table, {"one": _holder(one), "the other": _holder(two), "the third": _waiter(three)})
        dismissed = time.monotonic()
        one.finish()
        delay = three.ready().facts["started"] - dismissed
        self.table.check("it starts once one has left", delay > 0 and two.entry("running"), f"after {delay:.2f} s")
        two.finish(), three.finish()

    def outsider(self):
        self.table.begin("A process outside the lock")
        outsider = self.rig.outsider("outsider", mib=_OUTSIDER_MIB, busy=True)
        self._await_load(outsider)
        if listed := self._listed():
            found = [each for each in self.rig.own(self.rig.status())["processes"] if each["pid"] in listed]
            seen = ", ".join(f"pid {each['pid']}, job {each['job']}" for each in found)
            self.table.check("it is listed, in no job", found and not any(each["job"] for each in found), seen)
            self.dashboard.check(self.table, {"it": _outsider(listed)})
        else:
            self.table.skip("it is listed, in no job", _NO_PIDS)
        if outsider.facts["pid"] in listed:
            named = [each["cmd"] for each in found if "tests.gpu.workload" in (each["cmd"] or "")]
            self.table.check("its command is known", named, "" if named else "it has none")
        elif listed:
            self.table.skip("its command is known", "the driver lists another namespace's pids")
        patient = self.rig.job("patient", mib=64)
        reason = patient.reason()
        self.table.check("a job waits for it", reason and "outside the lock" in reason, reason or "it ran")
        dismissed = time.monotonic()
        outsider.finish()
        delay = patient.ready().facts["started"] - dismissed
        self.table.check("and starts once it has gone", delay > 0, f"after {delay:.2f} s")
        patient.finish()

    def hand_off(self):
        """No two of these jobs fit together, so an heir fails if it starts before the driver has freed the memory."""
        self.table.begin("Hand-off after kill -9")
        mib = self.card.free_mib * 6 // 10
        victim = self.rig.job("victim", mib=mib, busy=True).ready()
        heir = self.rig.job("heir", "--mem", mib, mib=mib, busy=True)
        self._hand_off("of the job, to one with --mem", victim, heir, mib, victim.kill_command)
        heir.ready()
        # Nobody is left to wait for the job's end, so the lock goes while the driver may still be cleaning up.
        last = self.rig.job("second-heir", mib=mib)
        self._hand_off("of gpulock too, to one without --mem", heir, last, mib, heir.kill)
        last.finish()

    def out_of_memory(self):
        self.table.begin("Out of memory")
        job = self._sharer("greedy", mib=self.room // 12, overflow=2 * self.card.total_mib).ready()
        error = job.facts.get("overflow", "it got the memory")
        self.table.check("CUDA refuses twice the card's size", "CUDA_ERROR_OUT_OF_MEMORY" in error, error)
        job_id, alerts = job.id, []

        def reported():
            alerts[:] = [each for each in self.rig.status()["alerts"] if (each["kind"], each["job"]) == ("oom", job_id)]
            return alerts

        with contextlib.suppress(GaveUpError):
            self.rig.wait_for(reported, "the alert")
        self.table.check("the autopilot reports it", alerts, alerts[0]["message"] if alerts else "no alert")
        status = job.finish()
        self.table.check("the job's exit status comes through", status == 1, str(status))
        cause = self.rig.wait_for(lambda: self.rig.ending_of("greedy"), "its record").get("cause", "")
        self.table.check("its record gives the cause", "out of memory" in cause, cause)

    def screenshot(self):
        self.table.begin("All at once, in dashboard.png")
        mib = self.room // 12
        failed = self._sharer("too-big", mib=mib, busy=True, overflow=2 * self.card.total_mib).ready()
        meters = rf"│[ ▸]*{self.card.index} .*\b([5-9]\d|100)%.*\btoo-big\b.*"
        shown = {"the card, busy and held": meters, "the failed job": _holder(failed)}
        if not self.card.takes_one_process:
            shown["its neighbour"] = _holder(self._sharer("steady", mib=mib, busy=True).ready())
            self.rig.outsider("bystander", mib=min(_OUTSIDER_MIB, self.room // 4)).ready()
            if len(listed := self._listed()) == 3:
                shown["the outside process"] = _outsider(listed)
        (waiter := self.rig.job("next", mib=mib)).reason()
        shown |= {"the waiter": _waiter(waiter), "the alert": r"out of memory · too-big\S*"}
        self.dashboard.check(self.table, shown, self.out / "dashboard.png", self.label)
        status = self.dashboard.quit()
        self.table.check("q closes it", status == 0, f"exit status {status}")

    def _record(self, state):
        self.table.begin(f"Cost of each driver call, {state} (median)")
        path = self.out / f"{state}.nvml"
        self.recorded[path.name] = costs.record(self.rig, path, self.label)
        costs.judge(self.table, path)

    def _listed(self):
        return workers(self.rig.smi, self.card.uuid)

    def _sharer(self, name, share=1 / 3, **use):
        return self.rig.job(name, "--share", "--mem", int(self.room * share), **use)

    def _await_load(self, workload):
        def is_busy():
            return (self.rig.smi.reading("utilization.gpu", self.card.uuid) or 0) >= _BUSY_PERCENT

        self.rig.wait_for(lambda: workload.ready() and is_busy(), f"nvidia-smi to show {workload.name}'s load")

    def _check_memory_of(self, workload, mib, shared=False):
        check, listed = f"{workload.name}'s memory is attributed to it", self._listed()
        if not any(listed.values()):
            self.table.skip(check, "the driver gives no process's memory here")
        elif shared and workload.facts["pid"] not in listed:
            self.table.skip(check, "the driver lists another namespace's pids")
        else:
            processes = self.rig.own(self.rig.status())["processes"]
            taken = sum(each["used_mib"] or 0 for each in processes if each["job"] == workload.id)
            self.table.check(check, _is_about(taken, mib), f"{taken} MiB for {mib}")

    def _check_load_of(self, workload):
        check, seen = f"{workload.name}'s load is attributed to it", {}
        if not self._listed() or not self.rig.smi.loads(self.card.index):
            self.table.skip(check, "nvidia-smi pmon gives no process's load here")
            return

        def agrees():
            own = [each for each in self.rig.details().get("processes", ()) if each.get("job") == workload.id]
            loads = self.rig.smi.loads(self.card.index)
            seen["ours"] = sum(each.get("util", 0) for each in own)
            seen["theirs"] = sum(loads.get(each["pid"], 0) for each in own)
            return seen["ours"] >= _BUSY_PERCENT and abs(seen["ours"] - seen["theirs"]) <= 15

        holds = any(agrees() for _ in range(4))
        self.table.check(check, holds, f"{seen['ours']}%; nvidia-smi {seen['theirs']}%")

    def _hand_off(self, what, victim, heir, mib, kill):
        if not heir.reason():
            raise GaveUpError(f"{heir.name} did not wait")
        release = Release(self.rig.folder / f"lock/jobs/{victim.id}.json", self.card.uuid, mib)
        killed = time.monotonic()
        try:
            kill()
            facts = heir.outcome()
        finally:
            times = {f"{freed} free": at for freed, at in release.stop().items()}
        times |= {"heir started": facts["started"]} if facts else {}
        story = [f"{event} at {times[event] - killed:.3f} s" for event in sorted(times, key=times.get)]
        self.table.check(what, "ready" in facts, ", ".join([*story, *filter(None, [facts.get("error")])]))


def _is_about(used, asked):
    return used is not None and asked <= used <= asked + _CONTEXT_MIB


def _outsider(pids):
    return rf"◇.*outside the lock · pid ({'|'.join(map(str, pids))})\b"


def _holder(job):
    return rf"[●◐] +{job.id} .*\b{job.name}\b"


def _waiter(job):
    return rf"#\d +{job.id} .*\b{job.name}\b"
