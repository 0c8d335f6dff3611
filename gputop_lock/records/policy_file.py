"""Reads the policy file. What is wrong in it is reported and left out, and never stops a job."""

import os
import pwd
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from gputop_lock.base.checks import device_names, guess, time_limit, whole, wrong
from gputop_lock.base.files import closing, describe
from gputop_lock.base.folders import Folders
from gputop_lock.base.text import clean
from gputop_lock.base.toml_file import MAX_FILE_BYTES, parse_toml
from gputop_lock.errors import UsageError
from gputop_lock.scheduling.policy import Policy

SYSTEM_FILE, NAME = "/etc/gpulock-policy.toml", "policy.toml"
_MOST_NAMES = 1000


class PolicyFile(NamedTuple):
    policy: Policy = Policy()
    path: str = ""
    owner: int | None = None
    faults: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # such as a key that a later release may know


class PolicyReader:
    """Reads the file again whenever it has changed."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._known: tuple[object, PolicyFile] = None, PolicyFile()

    def read(self) -> PolicyFile:
        try:
            path, found = SYSTEM_FILE, os.stat(SYSTEM_FILE)
        except OSError:
            if (in_records := self._folders.records.stat(NAME)) is None:
                return PolicyFile()
            path, found = f"{self._folders.records.path}/{NAME}", in_records
            if found.st_uid not in (0, folder_owner(self._folders)):
                warning = f"{path} is ignored: it belongs neither to root nor to the folder's owner"
                return PolicyFile(warnings=(clean(warning, 1000),))
        version = path, found.st_ino, found.st_size, found.st_ctime_ns
        if version != self._known[0]:
            self._known = version, self._parsed(path)._replace(path=path, owner=found.st_uid)
        return self._known[1]

    def _parsed(self, path: str) -> PolicyFile:
        try:
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK) if path == SYSTEM_FILE else self._folders.records.open(NAME)
            with closing(fd):
                return parse_policy(os.read(fd, MAX_FILE_BYTES + 1), path)
        except OSError as error:
            return PolicyFile(faults=(clean(f"{describe(error)}; no policy is in force", 1000),))


def folder_owner(folders: Folders) -> int | None:
    found = folders.records.stat(".")
    return found.st_uid if found else None


def admins(policy: Policy, folders: Folders) -> set[int]:
    return {0, *policy.admins, *filter(None, [folder_owner(folders)])}


def parse_policy(content: bytes, path: str) -> PolicyFile:
    try:
        table = parse_toml(content, path)
    except UsageError as error:
        return PolicyFile(Policy(admins=_admins_in(content)), faults=(f"{error}; no policy is in force",))
    text = content.decode("utf-8-sig")
    values: dict[str, Any] = {}
    faults: list[str] = []
    warnings: list[str] = []

    def note(messages: list[str], key: str, message: str) -> None:
        if len(messages) < 20:
            messages.append(clean(f"{path}{_line_of(key, text)}: {message}", 1000))

    def uid_of(key: str, user: object) -> int | None:
        if (uid := _uid(str(user))) is None:
            note(warnings, key, f"there is no user {clean(str(user), 60)}")
        return uid

    shares: dict[int, float] = {}
    for spelled, value in _flattened(table):
        key = spelled.lower().replace("-", "_")
        try:
            if key.startswith("shares.") and len(shares) < _MOST_NAMES and not _is_misplaced(key):
                share, uid = _share(value), uid_of(spelled, spelled.partition(".")[2])
                shares |= {} if uid is None else {uid: share}
            elif key not in _KEYS:
                hint = "move it above the first table" if _is_misplaced(key) else guess(key, _KEYS, "the keys are")
                note(warnings, spelled, f"unknown key {clean(spelled, 60)}; {hint}")
            elif (field := key.replace(".", "_")) in values:
                raise UsageError("is set twice, in different spellings")
            else:
                values[field] = _KEYS[key](value)
                if _KEYS[key] is time_limit and re.fullmatch(r"[0-9.]+", str(value).strip()) and values[field] < 600:
                    note(warnings, spelled, f'{key} = {value} means {value} seconds; for hours, write "{value}h"')
        except UsageError as error:
            note(faults, spelled, f"{clean(spelled, 60)}: {error}; it is ignored")
    uids = [uid_of("admins", user) for user in values.pop("admins", ())]
    policy = Policy(**values, admins=tuple(uid for uid in uids if uid is not None), shares=shares)
    return PolicyFile(policy, faults=tuple(faults), warnings=tuple(warnings))


def _admins_in(broken: bytes) -> tuple[int, ...]:
    """A drain lapses with its author's rights, and a slip on another line must not put a faulty card back in use."""
    if line := re.search(rb"(?m)^[ \t]*admins[ \t]*=[ \t]*(\[[^]]{0,50000}]|.*)", broken):
        with suppress(UsageError):
            uids = (_uid(str(user)) for user in _users(parse_toml(line[0].strip(), "")["admins"]))
            return tuple(uid for uid in uids if uid is not None)
    return ()


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """With dotted keys, which also mends a login such as `first.last` that was not put in quotes."""
    for key, value in table.items():
        if isinstance(value, dict) and prefix.count(".") < 8:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _is_misplaced(key: str) -> bool:
    return key.partition(".")[2] in _KEYS


def _line_of(key: str, text: str) -> str:
    last = re.escape(key.rpartition(".")[2])
    found = re.search(rf"""(?m)^[^#\n=]{{0,200}}(?<![\w-]){last}["']?[ \t]*=""", text)
    return f", line {text.count(chr(10), 0, found.end()) + 1}" if found else ""


def _uid(user: str) -> int | None:
    for name in (user, user.strip().lower()):
        with suppress(KeyError, ValueError):
            return pwd.getpwnam(name).pw_uid
    return int(user) if re.fullmatch("[0-9]{1,10}", user) else None


def _share(value: Any) -> float:
    with suppress(ValueError, OverflowError):
        if type(value) in (int, float, str) and 0.001 <= float(value) <= 1e6:
            return float(value)
    raise wrong(value, "a number from 0.001 to 1,000,000")


def _users(value: Any) -> list[object]:
    users = value if isinstance(value, list) else [value]
    if len(users) <= _MOST_NAMES and all(type(user) in (str, int) for user in users):
        return users
    raise wrong(value, 'a list of up to 1,000 logins, such as ["ml1", "ml2"]')


_KEYS: dict[str, Callable[[Any], Any]] = {
    "half_life": time_limit,
    "max_gpus_per_user": whole(1, 10000),
    "max_time": time_limit,
    "admins": _users,
    "short.devices": lambda value: () if value == [] else device_names(value),
    "short.time": time_limit,
}
