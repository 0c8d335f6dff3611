"""A manifest's text, from a file or standard input, and the folders that go with it."""

import os
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gputop_lock.base.folders import private_folder
from gputop_lock.base.text import clean
from gputop_lock.batch.state import state_folder
from gputop_lock.batch.tasks import digest_of
from gputop_lock.errors import UsageError

FILE_NAME = "gpu_tasks.jsonl"
STDIN = "-"
MAX_BYTES, MAX_LINES = 256 << 20, 1_000_000


class Source(NamedTuple):
    path: str
    folder: str  # that its tasks' folders are relative to
    lines: list[str]


def manifest_file(path: str) -> str:
    return os.path.join(path, FILE_NAME) if path != STDIN and os.path.isdir(path) else path


def name_of(path: str) -> str:
    return "stdin" if path == STDIN else path


def read_source(path: str) -> Source:
    try:
        folder = os.getcwd() if path == STDIN else os.path.dirname(os.path.abspath(path))
        return Source(path, folder, _lines(_content(path)))
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"line {line}: not UTF-8 text: save it as UTF-8, which spreadsheets call CSV UTF-8"
    except UsageError as error:
        cause = str(error)
    raise UsageError(clean(f"{name_of(path)}: {cause}", 1000))


def state_folder_of(source: Source, named: str | None) -> str:
    """Gives the folder of the journal and logs. That of a piped list follows from its lines, in any order."""
    if named or source.path != STDIN:
        return state_folder(source.path, named)
    # Not in the current folder, where it would change a list that is made with `ls`.
    digest = digest_of(source.folder, sorted(line for _, line in filled_lines(source.lines)))
    return os.path.abspath(os.path.join(private_folder(), "batches", digest))


def filled_lines(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Gives the lines that are neither blank nor comments, each with its number."""
    for number, line in enumerate(lines, 1):
        if (line := line.rstrip()) and not line.lstrip().startswith("#"):
            yield number, line


def _content(path: str) -> bytes:
    if path != STDIN and not stat.S_ISREG(os.stat(path).st_mode):
        raise UsageError("not a regular file, which a run needs in order to resume; pipe a list to `gpulock batch -`")
    with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES or len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise UsageError(f"larger than the limit of {MAX_BYTES >> 20} MiB")
    return content


def _lines(content: bytes) -> list[str]:
    text = content.decode().replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > MAX_LINES:
        raise UsageError(f"longer than the limit of {MAX_LINES:,} lines")
    return [line.lstrip("\ufeff") for line in text.split("\n")]  # files joined with cat have a BOM in the middle
