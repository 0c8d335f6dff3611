"""Settings: their defaults, what each may hold, and the files that they are read from."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, get_type_hints

from gputop_lock.base.checks import device_names, guess, one_of, pattern, whole, wrong
from gputop_lock.base.text import clean
from gputop_lock.base.toml_file import read_toml
from gputop_lock.base.units import parse_duration, parse_size
from gputop_lock.errors import UsageError

SYSTEM_FILE = "/etc/gpulock.toml"
DEFAULT_BACKFILL = 600.0


def _text(value: Any) -> str:
    if isinstance(value, str) and "\0" not in value:
        return value
    raise wrong(value, "text in quotes")


def _remote_command(value: Any) -> str:
    return _text(value).strip() or "gpulock"


def _texts(value: Any) -> tuple[str, ...]:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return tuple(value)
    raise wrong(value, "a list of texts, such as ['one', 'two']")


def _loss_pattern(value: Any) -> str:
    if not _text(value) or pattern(value).groups:
        return str(value)
    raise wrong(value, r"a regular expression with a group around the number, such as 'cost=(\S+)'")


class GuardSettings(NamedTuple):
    """The [guard] table."""

    wait: Annotated[float, parse_duration] = 0.0
    extra_patterns: Annotated[tuple[str, ...], _texts] = ()
    skip_patterns: Annotated[tuple[str, ...], _texts] = ()

    def invalid_patterns(self) -> list[str]:
        """One message for each pattern that the guard has to ignore."""
        messages = []
        for key in ("extra_patterns", "skip_patterns"):
            for each in getattr(self, key):
                try:
                    re.compile(each)
                except (re.error, OverflowError, RecursionError) as error:
                    messages.append(clean(f"guard.{key}: ignoring '{clean(each, 60)}': {error}"))
        return messages


class AlertSettings(NamedTuple):
    """The [alerts] table."""

    thermal_c: Annotated[int, whole(1, 150)] = 80
    thermal_margin_c: Annotated[int, whole(0, 50)] = 5
    thermal_critical_c: Annotated[int, whole(1, 150)] = 90
    memory_percent: Annotated[int, whole(1, 100, "%")] = 90
    memory_growing_percent: Annotated[int, whole(1, 100, "%")] = 95
    power_percent: Annotated[int, whole(1, 200, "%")] = 95
    idle_after: Annotated[float, parse_duration] = 30.0
    idle_critical_after: Annotated[float, parse_duration] = 300.0
    starved_percent: Annotated[int, whole(0, 100, "%")] = 30
    starved_after: Annotated[float, parse_duration] = 60.0
    hang_power_percent: Annotated[int, whole(0, 100, "%")] = 30
    hang_after: Annotated[float, parse_duration] = 120.0
    overuse_percent: Annotated[int, whole(100, 10000, "%")] = 125
    loss_pattern: Annotated[str, _loss_pattern] = ""


class Settings(NamedTuple):
    """Sizes are in MiB, and durations in seconds. Each key is annotated with what checks its value."""

    mode: Annotated[str, one_of("exclusive", "shared")] = "exclusive"
    max_memory_percent: Annotated[int, whole(10, 100, "%")] = 75
    min_free: Annotated[int, parse_size] = 1024
    busy_memory: Annotated[int, parse_size] = 1024
    devices: Annotated[tuple[str, ...], device_names] = ()
    backfill: Annotated[float | None, parse_duration] = None
    leftover_grace: Annotated[float, parse_duration] = 120.0
    kill_grace: Annotated[float, parse_duration] = 10.0
    band: Annotated[str, one_of("auto", "always", "never")] = "auto"
    notify_command: Annotated[str, _text] = ""
    remote_command: Annotated[str, _remote_command] = "gpulock"
    guard: GuardSettings = GuardSettings()
    alerts: AlertSettings = AlertSettings()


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


def _overlay(section: Any, table: dict[str, Any], prefix: str) -> Any:
    known = get_type_hints(type(section), include_extras=True)
    changes: dict[str, Any] = {}
    for spelled, value in table.items():
        key = spelled.lower().replace("-", "_")
        if key not in known:
            raise UsageError(_unknown_key(prefix, spelled, list(known)))
        if key in changes:
            raise UsageError(f"{prefix}{key} is set twice, in different spellings")
        if parsers := getattr(known[key], "__metadata__", ()):
            try:
                changes[key] = parsers[0](value)
            except UsageError as error:
                raise UsageError(f"{prefix}{key}: {error}") from None
        elif isinstance(value, dict):
            changes[key] = _overlay(getattr(section, key), value, f"{key}.")
        else:
            raise UsageError(f"{key} must be a table: write [{key}] on a line of its own")
    return section._replace(**changes)


def _unknown_key(prefix: str, key: str, known: list[str]) -> str:
    if prefix and key.lower() in Settings._fields:
        return f"{key} is not a key of [{prefix[:-1]}]: move it above the first table"
    for table, section in (("guard", GuardSettings), ("alerts", AlertSettings)):
        if key.lower() in section._fields:
            return f"{key} belongs under [{table}]"
    return f"unknown key {prefix}{clean(key, 60)}; {guess(key, known, 'the keys are')}"
