"""A trial's own folder."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from gputop_lock.base.files import closing, describe, tail
from gputop_lock.base.masking import mask_message
from gputop_lock.base.text import clean
from gputop_lock.batch.tasks import OWN_LINE
from gputop_lock.errors import GpulockError

LOG, RECORD = "trial.log", "trial.json"
OWN_FILES = LOG, RECORD
_SRUNS_SUMMARY = re.compile(r"srun: error: \S+ task 0: Exited with")


def prepare_folder(folder: str, files: Mapping[str, str]) -> None:
    """What an interrupted attempt left is moved aside: its half results would pass for the next one's."""
    try:
        if os.path.exists(os.path.join(folder, LOG)):
            os.rename(folder, next(name for n in count(1) if not os.path.exists(name := f"{folder}.stopped-{n}")))
        os.makedirs(folder, exist_ok=True)
        for name, text in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8", "surrogateescape")
            if text.startswith("#!"):
                path.chmod(path.stat().st_mode | 0o100)
    except OSError as error:
        raise GpulockError(clean(f"can't prepare a trial's folder: {describe(error)}")) from None


def set_log_aside(folder: str) -> None:
    """Keeps the rest of the folder for the next attempt, which is not to be judged by how this one was stopped."""
    log = os.path.join(folder, LOG)
    with suppress(OSError):
        os.rename(log, next(name for n in count(1) if not os.path.exists(name := f"{log}.{n}")))


def last_line(folder: str) -> str:
    """The last line that the trial printed."""
    with suppress(OSError), closing(os.open(os.path.join(folder, LOG), os.O_RDONLY | os.O_NONBLOCK)) as fd:
        lines = map(str.strip, reversed(tail(fd, 4096).decode(errors="replace").splitlines()))
        own = (line for line in lines if line and not (line.startswith(OWN_LINE) or _SRUNS_SUMMARY.match(line)))
        return clean(mask_message(next(own, "")), 120)
    return ""


def leave_record(folder: str, record: Mapping[str, Any]) -> None:
    with suppress(OSError):  # the journal has it all
        Path(folder, RECORD).write_text(json.dumps(record, indent=2) + "\n")
