"""Release 0.1.0, taken from the git history, to run beside the present code on one folder."""

import subprocess
import sysconfig
from pathlib import Path

from tests.support import lacking, need
from tests.support.machine import copy_dependencies, open_python

COMMIT = "1894546"
_CHECKOUT = Path(__file__).parent.parent.parent
_PROGRAMS = {"gpulock": "cli", "gpulock-tui": "tui"}


def install_release(folder):
    """The path of its `gpulock`, which any user can run. Its `gpulock-tui` lies beside it."""
    python = open_python((3, 11))
    git = [need("git"), "-c", f"safe.directory={_CHECKOUT}", "-C", _CHECKOUT]
    archive = subprocess.run([*git, "archive", COMMIT, "gputop_lock"], capture_output=True)
    if archive.returncode:
        lacking(f"a clone with commit {COMMIT}")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    copy_dependencies(folder)
    for program, package in _PROGRAMS.items():
        # A script's own folder comes first on its path, so the release wins over the present code. The tests'
        # packages come last: whoever can read them also has the verbs that need more than the driver.
        (folder / program).write_text(
            f"#!{python}\nimport sys\nsys.path.append({sysconfig.get_path('purelib')!r})\n"
            f"from gputop_lock.{package}.main import main\nsys.exit(main())\n"
        )
    subprocess.run([python, "-m", "compileall", "-q", folder / "gputop_lock"], check=True)
    subprocess.run(["chmod", "-R", "a+rx", folder], check=True)
    return folder / "gpulock"
