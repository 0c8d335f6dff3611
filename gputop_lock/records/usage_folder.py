"""The subfolder in which a user keeps a year of records for the report, in files named by day.

0.1.0 prunes nothing in it, and the commands that list a user's records on every start see only one more name.
"""

import re
import time

from gputop_lock.base.files import KEPT_FILE_MODE, Folder

NAME = "usage"
KEPT_DAYS = 400  # so that the past year is still whole in January
MAX_BYTES = 256 << 20  # of each kind of file
SAMPLES_FORMAT = 1
LATEST_SAMPLES = "samples-latest.jsonl"
MAX_LATEST_BYTES = 1 << 20
SLOT_SECONDS = 10  # for which a sample stands


def day_name(at: float) -> str:
    """YYYYMMDD, in UTC."""
    return time.strftime("%Y%m%d", time.gmtime(max(0.0, at)))


def made_in(mine: Folder) -> Folder:
    return mine.make(NAME, 0o1755)


def dated_files(usage: Folder, kind: str) -> list[tuple[str, str]]:
    """The day and the name of each file that is called KIND-YYYYMMDD….json, oldest first."""
    form = re.compile(rf"{kind}-([0-9]{{8}})(?:-[0-9]{{1,12}})*\.json")
    return sorted((found[1], name) for name in usage.names() if (found := form.fullmatch(name)))


def write(usage: Folder, name: str, content: bytes) -> None:
    usage.replace(name, content + b"\n", KEPT_FILE_MODE)


def prune(usage: Folder, kind: str) -> None:
    """Counts the days that have a file, and not their age, so that a jump of the clock can't empty the folder."""
    days, total = set(), 0
    for day, name in reversed(dated_files(usage, kind)):
        days.add(day)
        total += found.st_size if (found := usage.stat(name)) else 0
        if len(days) > KEPT_DAYS or total > MAX_BYTES:
            usage.remove(name)
