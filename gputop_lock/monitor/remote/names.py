"""Which hosts the values of `--host` mean, and the user's list of hosts for which `all` stands."""

import codecs
import os
import re
from collections.abc import Iterable, Mapping

from gputop_lock.base.text import clean
from gputop_lock.errors import UsageError

MOST_HOSTS = 64
ALL, ANY = "all", "any"
VARIABLE = "GPULOCK_HOSTS"
_MAX_FILE_BYTES = 1 << 16
# No shell character either: ssh puts the name into a ProxyCommand unquoted.
_HOST = re.compile(r"\w(?:[\w.:%/+\[\]-]|@(?!-)){0,254}|::[0-9a-fA-F:.]{1,40}")


def host_names(spelled: Iterable[str], environ: Mapping[str, str] = os.environ) -> list[str]:
    """The values of `--host`, each of which may list several with commas. Raises UsageError."""
    names = []
    for name in (name.strip() for each in spelled for name in each.strip(", ").split(",")):
        names += listed_hosts(environ) if name in (ALL, ANY) else [_checked(name, "--host")]
    return _distinct(names, "--host")


def listed_hosts(environ: Mapping[str, str] = os.environ) -> list[str]:
    """Those in GPULOCK_HOSTS, or else in the file `hosts`. Raises UsageError, also if there are none."""
    if names := _names_in(environ.get(VARIABLE, ""), VARIABLE):
        return _distinct(names, VARIABLE)
    path = _hosts_file(environ)
    shown = clean(path, 1000)
    for number, line in enumerate(_read(path).splitlines(), 1):
        names += _names_in(line.partition("#")[0], f"{shown}, line {number}")
    if not names:
        raise UsageError(f"no hosts are listed: write one on each line of {shown}, or set {VARIABLE}=node7,node8")
    return _distinct(names, shown)


def host_and_id(word: str) -> tuple[str, str] | None:
    """The parts of `H:ID`, or None for a word of another form."""
    host, _, job = word.strip().rpartition(":")
    return (host, job) if job and _HOST.fullmatch(host) and host not in (ALL, ANY) else None


def _hosts_file(environ: Mapping[str, str]) -> str:
    folder, name = os.path.split(environ.get("GPULOCK_CONFIG", ""))
    # Not beside a file of any other name: beside /etc/gpulock.toml lies the system's own `hosts`.
    if name == "config.toml" and os.path.exists(beside := os.path.join(folder, "hosts")):
        return beside
    return os.path.join(environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "gpulock", "hosts")


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise UsageError(clean(f"{path}: {error.strerror or error}", 1000)) from None
    if len(content) > _MAX_FILE_BYTES:
        raise UsageError(clean(f"{path}: larger than the limit of 64 KiB", 1000))
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell's `>` writes
    return content.decode("utf-16" if is_wide else "utf-8", errors="replace").replace("\ufeff", "")


def _names_in(text: str, where: str) -> list[str]:
    names = [_checked(name, where) for name in text.replace(",", " ").split()]
    if word := next((name for name in names if name in (ALL, ANY)), None):
        raise UsageError(f"{where}: '{word}' stands for this list, so it can't be on it")
    return names


def _checked(name: str, where: str) -> str:
    if not _HOST.fullmatch(name):
        raise UsageError(
            f"{where}: '{clean(name, 60)}' is not a host: write node7, ml1@node7 or a name from your ssh config"
        )
    return name


def _distinct(names: Iterable[str], where: str) -> list[str]:
    if len(distinct := list(dict.fromkeys(names))) > MOST_HOSTS:
        raise UsageError(f"{where}: {len(distinct)} hosts are more than the limit of {MOST_HOSTS}")
    return distinct
