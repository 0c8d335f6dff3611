"""This machine's usage report, from its records and the jobs that run now."""

from itertools import chain

from gputop_lock.model import Snapshot
from gputop_lock.monitor.monitor import Monitor
from gputop_lock.records.gpu_time import sum_up
from gputop_lock.records.killed import killed_jobs
from gputop_lock.records.recorded_runs import has_records_before, roll_up_mine, runs_since
from gputop_lock.records.report import Report
from gputop_lock.records.runs import runs_of
from gputop_lock.records.sample_days import sampled_days
from gputop_lock.records.sampled_time import sum_samples


def usage_report(monitor: Monitor, snapshot: Snapshot, since: float, until: float) -> Report:
    folders, unrecorded = monitor.folders, killed_jobs(monitor.board)
    until = max(since, min(until, snapshot.at))  # it may have been asked for by another machine's clock
    roll_up_mine(folders, snapshot.at)
    labels = {gpu.uuid: gpu.label for gpu in snapshot.gpus}
    sampled = sum_samples(sampled_days(folders, since, until), labels, since, until)
    # Up to today, whatever the period: a run is recorded on the day on which it ends.
    runs = chain(runs_since(folders, since, snapshot.at), runs_of(unrecorded))
    report = sum_up(runs, snapshot, since, until, sampled)
    if report.records_begin and has_records_before(folders, since):
        return report._replace(records_begin=None)
    return report
