"""Everyone's runs for as far back as they are kept: from the roll-ups, and from the ledger where there is none."""

import os
from collections.abc import Iterator

from gputop_lock.base.files import Folder
from gputop_lock.base.folders import Folders
from gputop_lock.base.procfs import user_name
from gputop_lock.records import ledger, sample_days, usage_folder
from gputop_lock.records.runs import Run, decode_runs, runs_of
from gputop_lock.records.usage_folder import dated_files, day_name

_MAX_BYTES = 2 * ledger.MAX_FILE_BYTES


def roll_up_mine(folders: Folders, now: float) -> None:
    """Works off the caller's whole backlog, as after an upgrade from 0.1.0."""
    if mine := folders.records_of(os.geteuid()):
        ledger.roll_up(mine, [name for name in ledger.ledger_files(mine, now) if name[7:15] < day_name(now)])


def runs_since(folders: Folders, since: float, now: float) -> Iterator[Run]:
    """User by user. It may give some that ended earlier on that day."""
    first_day = day_name(since)
    for uid, folder in folders.everyones_records():
        # The ledger is listed first: a file that is pruned meanwhile has its roll-up by then.
        files = {name[7:20]: name for name in ledger.ledger_files(folder, now)}
        roll_ups = {name[5:18]: name for _, name in dated_files(folder / usage_folder.NAME, ledger.ROLL_UP)}
        user = user_name(uid)
        for key in sorted(files.keys() | roll_ups.keys()):
            if key >= first_day:
                yield from _runs(folder, uid, user, files.get(key), roll_ups.get(key))


def _runs(folder: Folder, uid: int, user: str, file: str | None, roll_up: str | None) -> list[Run]:
    found = folder.stat(file) if file else None
    if roll_up and not (file and found and ledger.roll_up_name(file, found.st_size) > roll_up):
        read = (folder / usage_folder.NAME).read(roll_up, _MAX_BYTES)
        if read and (runs := decode_runs(read[0], uid, user)) is not None:
            return runs
    read = folder.read(file, _MAX_BYTES) if file else None
    return list(runs_of(ledger.ends_in(read[0], uid))) if read else []


def has_records_before(folders: Folders, at: float) -> bool:
    """Whether any file is of an earlier day."""
    for _, folder in folders.everyones_records():
        days = [name[7:15] for name in ledger.ledger_files(folder, at)]
        for kind in (ledger.ROLL_UP, sample_days.KIND):
            days += (day for day, _ in dated_files(folder / usage_folder.NAME, kind))
        if days and min(days) < day_name(at):
            return True
    return False
