"""Reads a whole sweep spec, or says on which line and in which field it is wrong."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from gputop_lock.base import checks
from gputop_lock.base.text import clean, plural
from gputop_lock.base.toml_file import read_toml
from gputop_lock.batch import values
from gputop_lock.batch.sweep import placeholders
from gputop_lock.batch.sweep.expressions import check_expression, scalar
from gputop_lock.batch.sweep.folder import OWN_FILES
from gputop_lock.batch.sweep.objective import Metric
from gputop_lock.batch.sweep.placeholders import fill_template, names_in_template
from gputop_lock.batch.sweep.points import continuous_parameter, count_points
from gputop_lock.batch.sweep.space import Space, parse_parameter
from gputop_lock.batch.tasks import Needs, digest_of
from gputop_lock.batch.values import FieldError, under
from gputop_lock.errors import UsageError

MAX_TRIALS = 100_000
_MAX_TEMPLATE_BYTES = 16 << 20
_BUILT_IN = ("spec_dir", "trial", "trial_dir")
_RELATIVE_PATH = re.compile(r"(?<![^\s=])[\w.][\w./-]*(?!\S)")


class Spec(NamedTuple):
    folder: str
    command: str
    setup: str
    trials: int
    direction: str
    needs: Needs
    time_limit: float | None
    parallel: int | None
    seed: int | None
    prune: bool
    space: Space
    templates: dict[str, str]  # each file's text, by its name in a trial's folder
    metric: Metric
    search: str
    cwd: str  # as written; empty for each trial's own folder
    give_up_after: int

    @property
    def working_folder(self) -> str | None:
        """Where all trials run, if that is not each in its own folder."""
        path = fill_template(self.cwd, self.space.constants | {"spec_dir": self.folder})
        return os.path.normpath(os.path.join(self.folder, os.path.expanduser(path))) if self.cwd else None

    @property
    def digest(self) -> str:
        """Of all that makes one trial's value comparable with another's."""
        constants, parameters, derived = self.space
        templates = {name: text.replace("\r\n", "\n") for name, text in self.templates.items()}
        tables = [sorted(table.items()) for table in (constants, parameters, derived, templates)]
        cwd = [self.cwd] if self.cwd else []  # without one, the digest is as 0.1.0 made it
        return digest_of(self.command, self.direction, self.needs.gpus, self.metric, *tables, *cwd)

    @property
    def names(self) -> list[str]:
        return [*self.space.constants, *self.space.parameters, *self.space.derived, *_BUILT_IN]


def read_spec(path: str) -> Spec:
    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(f"{clean(path)}: not a regular file: name the spec, a TOML file")
    table = read_toml(path)
    try:
        return _spec(values.read_keys(table.items(), _KEYS), os.path.dirname(os.path.abspath(path)))
    except FieldError as error:
        line = _line_of(error.keys, Path(path).read_text("utf-8-sig"))
        raise UsageError(clean(f"{path}: {f'line {line}: ' if line else ''}{error}", 1000)) from None


def _spec(keys: dict[str, Any], folder: str) -> Spec:
    for key in ("command", "parameters"):
        if not keys.get(key):
            raise FieldError("is missing", key)
    templates = {}
    for name, source in keys.get("templates", {}).items():
        with under("templates", name):
            templates[_inside(name)] = _template(os.path.join(folder, os.path.expanduser(values.filled(source))))
    space, search = _space(keys), keys.get("search", "tpe")
    usual_trials = _grid_size(space) if search == "grid" else 20
    spec = Spec(
        folder,
        keys["command"],
        keys.get("setup", ""),
        keys.get("trials", usual_trials),
        keys.get("direction", "minimize"),
        values.needs_of(keys),
        keys.get("time"),
        keys.get("parallel"),
        keys.get("seed"),
        keys.get("prune", True),
        space,
        templates,
        keys.get("metric", Metric()),
        search,
        keys.get("cwd", ""),
        keys.get("give_up_after", 5),
    )
    _require_known(spec.command, spec.names, "command")
    _require_known(spec.setup, [*spec.space.constants, "spec_dir"], "setup")
    _require_known(spec.metric.file, spec.names, "metric", "file")
    _require_known(spec.cwd, [*spec.space.constants, "spec_dir"], "cwd")
    if spec.working_folder and not spec.setup and not os.path.isdir(spec.working_folder):  # a setup may make it
        raise FieldError(f"there is no folder {spec.working_folder}", "cwd")
    return spec


def _grid_size(space: Space) -> int:
    if name := continuous_parameter(space):
        raise FieldError("a grid needs values that it can count: give a step, or choices", "parameters", name)
    if (size := count_points(space, MAX_TRIALS + 1)) > MAX_TRIALS:
        raise FieldError(f'the grid has more than the limit of {MAX_TRIALS:,} points: try "random"', "search")
    return size


def _space(keys: dict[str, Any]) -> Space:
    space, taken = Space({}, {}, {}), list(_BUILT_IN)
    for table in ("constants", "parameters", "derived"):
        for name, value in keys.get(table, {}).items():
            with under(table, name):
                if not re.fullmatch(placeholders.NAME, name):
                    raise UsageError("a name is made of letters, digits and _, and starts with no digit")
                if name in taken:
                    raise UsageError("that name is taken" + " by gpulock" * (name in _BUILT_IN))
                if table == "parameters" and name in _KEYS and not isinstance(value, dict | list):
                    raise UsageError("is not a key of [parameters]: move it above the first table")
                if table == "constants":
                    space.constants[name] = scalar(value)
                elif table == "parameters":
                    space.parameters[name] = parse_parameter(value, space.constants, space.parameters)
                else:
                    check_expression(values.filled(value), taken[len(_BUILT_IN) :])
                    space.derived[name] = value
            taken.append(name)
    return space


def _require_known(line: str, known: Collection[str], *keys: str) -> None:
    for name in placeholders.names_in_command(line):
        if name not in known:
            advice = f"{checks.guess(name, known, 'there are')} (write {{{{{name}}}}} to keep the braces)"
            raise FieldError(f"unknown placeholder {{{name}}}; {advice}", *keys)


def _inside(name: str) -> str:
    path = PurePath(values.filled(name))
    if path.is_absolute() or ".." in path.parts or not path.parts or path.parts[0] in OWN_FILES:
        raise UsageError(f"must name a file inside the trial's folder, other than {' and '.join(OWN_FILES)}")
    return name


def _template(path: str) -> str:
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _MAX_TEMPLATE_BYTES:
            raise UsageError(f"{path} is missing, or is no file of at most {_MAX_TEMPLATE_BYTES >> 20} MiB")
        return Path(path).read_text("utf-8-sig", "surrogateescape")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def _line_of(keys: Sequence[str], text: str) -> int | None:
    """tomllib keeps no positions: this finds each key in turn, from where the one before it stands."""
    at = None
    for key in keys:
        spelled = rf"""^(?![ \t]*#)(?:[ \t]*|.*[\[{{,.][ \t]*)["']?{re.escape(key)}["']?[ \t]*[\]=.]"""
        if found := re.compile(spelled, re.MULTILINE | re.IGNORECASE).search(text, at or 0):
            at = found.start()
    return None if at is None else text.count("\n", 0, at) + 1


def _table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise checks.wrong(value, "a table")
    return value


def _direction(value: Any) -> str:
    if found := re.fullmatch(r"(min|max)(imi[sz]e)?", str(value).strip().lower()):
        return f"{found[1]}imize"
    raise checks.wrong(value, '"minimize" or "maximize"')


def _pattern(value: Any) -> str:
    return checks.pattern(values.filled(value)).pattern


def _metric(table: Any) -> Metric:
    parsers = {"file": values.filled, "pattern": _pattern, "require": values.filled}
    return Metric(**values.read_keys(_table(table).items(), parsers))


_KEYS: values.Parsers = {
    "command": values.filled,
    "setup": values.text,
    "trials": checks.whole(1, MAX_TRIALS),
    "direction": _direction,
    "search": checks.one_of("tpe", "grid", "random"),
    "cwd": values.filled,
    "give_up_after": checks.whole(0, MAX_TRIALS),
    **values.RESOURCES,
    "parallel": values.parallel,
    "seed": checks.whole(0, 2**32 - 1),
    "prune": values.flag,
    **dict.fromkeys(("constants", "parameters", "derived", "templates"), _table),
    "metric": _metric,
}


def spec_warnings(spec: Spec) -> Iterator[str]:
    """What looks like a slip in a spec, but may be meant."""
    for name, text in spec.templates.items():
        if unknown := sorted(set(names_in_template(text)).difference(spec.names)):
            listed = ", ".join(f"{{{each}}}" for each in unknown)
            yield clean(f"template {name}: {listed}: no such value, left as it is")
    if not continuous_parameter(spec.space) and (points := count_points(spec.space, spec.trials)) < spec.trials:
        yield f"{spec.trials:,} trials for {plural(points, 'point')}: once each has been tried, they are tried again"
    if spec.cwd:
        own_files = [*spec.templates, *re.findall(r"^(?!/|\{spec_dir\}).+", spec.metric.file)]
        if own_files and "trial_dir" not in placeholders.names_in_command(spec.command):
            yield clean(f"trials run in cwd, but {own_files[0]} is in each one's own folder: use {{trial_dir}}")
    elif not re.search(r"\b(cd|cp|ln)\s", spec.command):
        for word in _RELATIVE_PATH.findall(spec.command):
            if os.path.normpath(word) not in spec.templates and os.path.isfile(os.path.join(spec.folder, word)):
                advice = f'for {word}, you may want {{spec_dir}}/{word}, or cwd = "."'
                yield clean(f"each trial runs in a folder of its own: {advice}")
