"""What the tests and the benchmarks share."""

import os
import shutil
import sys
import time

import pytest

if sys.version_info >= (3, 11):
    import tomllib as tomllib
else:
    import tomli as tomllib  # noqa: F401

PATIENCE = 40  # generous, for a loaded machine: a wait ends as soon as its condition holds


def lacking(what):
    pytest.skip(f"needs {what}")


def need(program):
    """The path of a system program."""
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin") or lacking(program)


def need_root():
    if os.geteuid() != 0:
        lacking("root, to act as other users and to make namespaces")


def wait_for(condition, what="the condition", patience=PATIENCE):
    """The condition's first true value."""
    deadline, pause = time.monotonic() + patience, 0.01
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(pause)
        pause = min(0.1, pause * 1.5)
    return value
