"""Settings: their defaults, what each may hold, and the files that they are read from."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from gputop_lock.checks import guess, whole, wrong
from gputop_lock.errors import UsageError
from gputop_lock.text import clean
from gputop_lock.units import parse_duration, parse_size

SYSTEM_FILE = "/etc/gpulock.toml"
MAX_FILE_BYTES = 1 << 20

T = TypeVar("T")


def _setting(default: T, parse: Callable[[Any], Any]) -> T:
    return field(default=default, metadata={"parse": parse})


def _one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if isinstance(value, str) and value.strip().lower() in choices:
            return value.strip().lower()
        raise wrong(value, " or ".join(f'"{choice}"' for choice in choices))

    return parse


def _text(value: Any) -> str:
    if isinstance(value, str) and "\0" not in value:
        return value
    raise wrong(value, "text in quotes")


def _texts(value: Any) -> tuple[str, ...]:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return tuple(value)
    raise wrong(value, "a list of texts, such as ['one', 'two']")


def _devices(value: Any) -> tuple[str, ...]:
    if isinstance(value, list) and value:
        names = tuple(str(item).strip() for item in value)
        if all(re.fullmatch(r"(?i)[0-9]+(:[0-9]+)?|(GPU|MIG)-[\w/-]+", name) for name in names):
            return names
    raise wrong(value, "a list of GPU indexes or UUIDs, such as [0, 1]")


def _loss_pattern(value: Any) -> str:
    try:
        if not _text(value) or re.compile(value).groups:
            return str(value)
    except re.error as error:
        raise UsageError(f"is not a regular expression: {error}") from None
    raise wrong(value, r"a regular expression with a group around the number, such as 'cost=(\S+)'")


@dataclass(frozen=True)
class GuardSettings:
    """The [guard] table."""

    wait: float = _setting(0.0, parse_duration)
    extra_patterns: tuple[str, ...] = _setting((), _texts)
    skip_patterns: tuple[str, ...] = _setting((), _texts)

    def invalid_patterns(self) -> list[str]:
        """One message for each pattern that the guard has to ignore."""
        messages = []
        for key in ("extra_patterns", "skip_patterns"):
            for pattern in getattr(self, key):
                try:
                    re.compile(pattern)
                except (re.error, OverflowError, RecursionError) as error:
                    messages.append(clean(f"guard.{key}: ignoring '{clean(pattern, 60)}': {error}"))
        return messages


@dataclass(frozen=True)
class AlertSettings:
    """The [alerts] table."""

    thermal_c: int = _setting(80, whole(1, 150))
    thermal_margin_c: int = _setting(5, whole(0, 50))
    thermal_critical_c: int = _setting(90, whole(1, 150))
    memory_percent: int = _setting(90, whole(1, 100, "%"))
    memory_growing_percent: int = _setting(95, whole(1, 100, "%"))
    power_percent: int = _setting(95, whole(1, 200, "%"))
    idle_after: float = _setting(30.0, parse_duration)
    idle_critical_after: float = _setting(300.0, parse_duration)
    starved_percent: int = _setting(30, whole(0, 100, "%"))
    starved_after: float = _setting(60.0, parse_duration)
    hang_power_percent: int = _setting(30, whole(0, 100, "%"))
    hang_after: float = _setting(120.0, parse_duration)
    overuse_percent: int = _setting(125, whole(100, 10000, "%"))
    loss_pattern: str = _setting("", _loss_pattern)


@dataclass(frozen=True)
class Settings:
    """Sizes are in MiB, and durations in seconds."""

    mode: str = _setting("exclusive", _one_of("exclusive", "shared"))
    max_memory_percent: int = _setting(75, whole(10, 100, "%"))
    min_free: int = _setting(1024, parse_size)
    busy_memory: int = _setting(1024, parse_size)
    devices: tuple[str, ...] = _setting((), _devices)
    backfill: float = _setting(600.0, parse_duration)
    leftover_grace: float = _setting(120.0, parse_duration)
    kill_grace: float = _setting(10.0, parse_duration)
    band: str = _setting("auto", _one_of("auto", "always", "never"))
    notify_command: str = _setting("", _text)
    remote_command: str = _setting("gpulock", _text)
    guard: GuardSettings = field(default_factory=GuardSettings)
    alerts: AlertSettings = field(default_factory=AlertSettings)


def settings_files(environ: Mapping[str, str] = os.environ) -> list[str]:
    """The files in force, weakest first. Only the one that GPULOCK_CONFIG names has to exist."""
    home = environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    found = [path for path in (SYSTEM_FILE, f"{home}/gpulock/config.toml") if os.path.exists(path)]
    return [*found, named] if (named := environ.get("GPULOCK_CONFIG")) else found


def load_settings(environ: Mapping[str, str] = os.environ) -> Settings:
    settings = Settings()
    for path in settings_files(environ):
        table = read_toml(path)
        try:
            settings = _overlay(settings, table, "")
        except UsageError as error:
            raise UsageError(f"{clean(path)}: {error}") from None
    return settings


def read_toml(path: str) -> dict[str, Any]:
    import tomllib  # most runs have no file to read

    text = ""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) <= MAX_FILE_BYTES:
            return tomllib.loads(text := content.decode("utf-8-sig"))
        cause = "larger than the limit of 1 MiB"
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeDecodeError:
        cause = "not UTF-8 text: save it as UTF-8"
    except (ValueError, RecursionError) as error:
        cause = f"not valid TOML: {error}"
        if odd := re.search("[\xa0\u200b‘’“”]|\r(?!\n)", text):
            cause += f"; the file holds the character {odd[0]!a}, which editors put in for a plain one"
        elif "Invalid value" in cause or "Expected newline" in cause:
            cause += '; words, sizes and durations go in quotes, as in min_free = "2g"'
    raise UsageError(clean(f"{path}: {cause}", 1000))


def _overlay(section: Any, table: dict[str, Any], prefix: str) -> Any:
    known = {each.name: each for each in fields(section)}
    changes: dict[str, Any] = {}
    for spelled, value in table.items():
        key = spelled.lower().replace("-", "_")
        if key not in known:
            raise UsageError(_unknown_key(prefix, spelled, list(known)))
        if key in changes:
            raise UsageError(f"{prefix}{key} is set twice, in different spellings")
        if parse := known[key].metadata.get("parse"):
            try:
                changes[key] = parse(value)
            except UsageError as error:
                raise UsageError(f"{prefix}{key}: {error}") from None
        elif isinstance(value, dict):
            changes[key] = _overlay(getattr(section, key), value, f"{key}.")
        else:
            raise UsageError(f"{key} must be a table: write [{key}] on a line of its own")
    return replace(section, **changes)


def _unknown_key(prefix: str, key: str, known: list[str]) -> str:
    if prefix and key.lower() in {each.name for each in fields(Settings)}:
        return f"{key} is not a key of [{prefix[:-1]}]: move it above the first table"
    for table, section in (("guard", GuardSettings), ("alerts", AlertSettings)):
        if key.lower() in {each.name for each in fields(section)}:
            return f"{key} belongs under [{table}]"
    return f"unknown key {prefix}{clean(key, 60)}; {guess(key, known, 'the keys are')}"
