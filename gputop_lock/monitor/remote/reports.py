"""Asks other hosts for their usage reports."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from gputop_lock.base.periods import Period
from gputop_lock.monitor.remote.ask import ask, ask_each
from gputop_lock.monitor.remote.host import Failure
from gputop_lock.monitor.remote.report_wire import Received, decode_old_report, decode_report
from gputop_lock.monitor.remote.wire import GarbledError, OtherFormatError
from gputop_lock.records.report import Report

PATIENCE_SECONDS = 30.0  # for each command; the far end waits up to 10 s for its driver
WIRE_OPTION = "--wire"
_OLD_SECONDS = 90 * 86400  # as far back as 0.1.0 reports
_NEARLY_NOW_SECONDS = 2.0


class HostReport(NamedTuple):
    name: str  # as the user gave it
    state: str  # "ok", "old" for 0.1.0, "duplicate", or the state of a Failure
    cause: str = ""  # what it lacks, or why it is missing
    release: str = ""
    report: Report | None = None

    @property
    def is_missing(self) -> bool:
        return self.report is None and self.state != "duplicate"


def host_reports(
    names: Sequence[str], command: str, period: Period, patience: float = PATIENCE_SECONDS
) -> list[HostReport]:
    """Each host with its Report, or with the cause of having none."""
    ends_now = time.time() - period.until < _NEARLY_NOW_SECONDS
    answers = ask_each(names, lambda name: _Asker(name, command, period, ends_now, patience).report())
    hosts, known = [], dict[str, str]()
    for name, answer in zip(names, answers, strict=True):
        if isinstance(answer, Failure):
            hosts.append(HostReport(name, answer.state, answer.cause))
            continue
        host, machine = answer
        if machine and (first := known.setdefault(machine, name)) != name:
            host = HostReport(name, "duplicate", f"the same server as {first}, so it is counted once", host.release)
        hosts.append(host)
    return hosts


class _Asker(NamedTuple):
    name: str
    command: str
    period: Period
    ends_now: bool
    patience: float

    def report(self) -> tuple[HostReport, str] | Failure:
        """With what tells its server from others."""
        since, until, _ = self.period
        answer = ask(self.name, self.command, ["report", WIRE_OPTION, f"{since:.3f}", f"{until:.3f}"], self.patience)
        try:
            if answer.status == 2 and f"unrecognized arguments: {WIRE_OPTION}".encode() in answer.errors:
                return self._old_report()
            return answer.failure or self._with(decode_report(answer.output, self.name, since, until), "ok")
        except OtherFormatError as error:
            return Failure(str(error), "other version")
        except GarbledError:
            return Failure("its answer is garbled: check remote_command and its login scripts")

    def _with(self, received: Received, state: str, cause: str = "") -> tuple[HostReport, str]:
        return HostReport(self.name, state, cause, received.release, received.report), received.machine

    def _old_report(self) -> tuple[HostReport, str] | Failure:
        since, until, _ = self.period
        if time.time() - until >= _OLD_SECONDS:
            return Failure("its gpulock 0.1.0 reports only the last 90 days", "other version")
        outputs = []
        for start in (since,) if self.ends_now else (since, until):
            ago = max(1.0, min(_OLD_SECONDS, time.time() - start))
            answer = ask(self.name, self.command, ["report", "--since", f"{ago:.3f}s", "--json"], self.patience)
            if answer.failure:
                return answer.failure
            outputs.append(answer.output)
        received = decode_old_report(outputs[0], None if self.ends_now else outputs[1], self.name, since, until)
        reach = ", for the last 90 days" * (time.time() - since > _OLD_SECONDS + self.patience)
        cause = f"gpulock 0.1.0 gives only sums by user and job{reach}: no GPUs, single waits or use outside the lock"
        return self._with(received, "old", cause)
