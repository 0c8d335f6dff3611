"""All that is needed to run a stored job, now or again. It may hold secrets."""

import json
import os
from binascii import a2b_base64, b2a_base64, crc32
from collections.abc import Mapping
from typing import NamedTuple

from gputop_lock.base import procfs
from gputop_lock.jobs import reports
from gputop_lock.jobs.commands.live_bars import STARTUP_FOLDER
from gputop_lock.jobs.spec import JobSpec, decode_spec, encode_spec
from gputop_lock.jobs.variables import ATTEMPT, JAX_FRACTIONS, NESTED
from gputop_lock.locks.tickets import Ticket
from gputop_lock.stored.context import Context

_OURS = "GPULOCK_JOB", "GPULOCK_GPU_UUIDS", ATTEMPT, NESTED, reports.VARIABLE
_SET_FOR_A_GRANT = "CUDA_VISIBLE_DEVICES", JAX_FRACTIONS[0]
_SETUP = "GPULOCK_CONFIG", "XDG_CONFIG_HOME", "HOME", "PYTHONHOME", "PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD"


class Recipe(NamedTuple):
    spec: JobSpec
    context: Context
    inputs: Mapping[int, bytes]  # what it reads, by descriptor
    scripts: Mapping[str, str]  # the digests at submission, by path


def encode_recipe(recipe: Recipe) -> bytes:
    inputs = {fd: b2a_base64(content, newline=False).decode() for fd, content in recipe.inputs.items()}
    parts = {"spec": json.loads(encode_spec(recipe.spec)), "context": recipe.context._asdict()}
    return json.dumps(parts | {"inputs": inputs, "scripts": recipe.scripts}).encode()


def decode_recipe(line: bytes) -> Recipe:
    stored = json.loads(line)
    inputs = {int(fd): a2b_base64(content) for fd, content in stored["inputs"].items()}
    return Recipe(decode_spec(json.dumps(stored["spec"])), Context.decode(stored["context"]), inputs, stored["scripts"])


def setup_of(spec: JobSpec) -> str:
    """A digest of the variables that can keep a job's front from joining the queue."""
    return f"{crc32(json.dumps([*map(dict(spec.environment).get, _SETUP)]).encode()):x}"


def apart_from(host: Ticket | None, environment: Mapping[str, str]) -> dict[str, str]:
    """The environment without what an enclosing job has put into it."""
    kept = {name: value for name, value in environment.items() if name not in _OURS}
    if host:
        given = procfs.environment(host.supervisors[0].pid) if host.supervisors and not host.job.contained else {}
        kept = {name: value for name, value in kept.items() if name not in _SET_FOR_A_GRANT}
        kept |= {name: given[name] for name in _SET_FOR_A_GRANT if name in given}
    if STARTUP_FOLDER in (paths := kept.get("PYTHONPATH", "").split(os.pathsep)):
        kept["PYTHONPATH"] = os.pathsep.join(path for path in paths if path != STARTUP_FOLDER)
    return {name: value for name, value in kept.items() if value or name != "PYTHONPATH"}
