"""Each user's on/off switch for this host."""

import os

from gputop_lock.base.files import KEPT_FILE_MODE, describe
from gputop_lock.base.folders import Folders
from gputop_lock.errors import GpulockError


def _marker() -> str:
    return f"off-{os.uname().nodename.replace('/', '_')}"


def is_enabled(folders: Folders) -> bool:
    mine = folders.records_of(os.geteuid())
    return mine is None or mine.stat(_marker()) is None


def set_enabled(folders: Folders, enabled: bool) -> None:
    folders.prepare()
    try:
        mine = folders.my_records()
        if enabled:
            mine.remove(_marker())
        else:
            os.close(mine.open_or_make(_marker(), mode=KEPT_FILE_MODE))
    except OSError as error:
        raise GpulockError(f"can't remember the switch: {describe(error)}") from None
    if is_enabled(folders) != enabled:
        raise GpulockError(f"can't remember the switch: {mine.path} is not writable")
