"""Downloads all that tests/gpu/run needs on a machine without a network, whichever Python it has."""

import argparse
import email
import platform
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

# pip's own copies, so that this runs on any Python that has pip.
from pip._vendor import tomli
from pip._vendor.packaging.requirements import Requirement

PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
LIMIT_MIB = 50
_GLIBC_MINORS = range(17, 29)  # to 2.28, as on RHEL 8; Ubuntu 20.04 has 2.31
_TOOLS = ("pip", "pyte", "pillow")
_FONTS = ("DejaVuSansMono.ttf", "DejaVuSansMono-Bold.ttf", "LICENSE_DEJAVU")


def download(requirements, folder, python, machine, *options):
    platforms = [f"manylinux2014_{machine}", *(f"manylinux_2_{minor}_{machine}" for minor in _GLIBC_MINORS)]
    command = [sys.executable, "-m", "pip", "download", "-qq", "--only-binary=:all:", "--python-version", python]
    command += [*(f"--platform={each}" for each in platforms), "-d", folder, *options, *sorted(requirements)]
    if subprocess.run(command).returncode:
        sys.exit(f"pip could not download the wheels for Python {python} on {machine}")


def applying(requirements, python, machine):
    """Those that the target needs, without their markers, which pip would judge by the Python that runs it."""
    target = {"python_version": python, "python_full_version": f"{python}.0", "platform_machine": machine, "extra": ""}
    target |= {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
    parsed = map(Requirement, requirements)
    return {str(each).partition(";")[0].strip() for each in parsed if not each.marker or each.marker.evaluate(target)}


def requirements_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        name = next(name for name in archive.namelist() if name.count("/") == 1 and name.endswith("-info/METADATA"))
        return email.message_from_bytes(archive.read(name)).get_all("Requires-Dist", [])


def gather(requirements, folder, python, machine):
    wanted = applying(requirements, python, machine)
    while True:
        with tempfile.TemporaryDirectory() as scratch:
            download(wanted, scratch, python, machine)
            wheels = list(Path(scratch).iterdir())
            conditional = [each for wheel in wheels for each in requirements_of(wheel) if ";" in each]
            if (more := applying(conditional, python, machine)) <= wanted:
                for wheel in wheels:
                    (folder / wheel.name).write_bytes(wheel.read_bytes())
                return
        wanted |= more


def gather_fonts(folder):
    """Takes the screenshot's font from Matplotlib's wheel, since a server seldom has one."""
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        download(["matplotlib"], scratch, PYTHONS[-1], "x86_64", "--no-deps")
        with zipfile.ZipFile(next(Path(scratch).iterdir())) as archive:
            for name in _FONTS:
                (folder / name).write_bytes(archive.read(f"matplotlib/mpl-data/fonts/ttf/{name}"))


def main():
    parser = argparse.ArgumentParser(prog="python3 -m tests.gpu.wheels", description=__doc__)
    parser.add_argument("folder", type=Path, help="where to put them")
    parser.add_argument("--python", action="append", choices=PYTHONS, help="only for this version; repeatable")
    parser.add_argument("--machine", default=platform.machine(), help="`uname -m` there; default %(default)s")
    args = parser.parse_args()
    project = tomli.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    requirements = [*project["project"]["dependencies"], *project["build-system"]["requires"], *_TOOLS]
    args.folder.mkdir(parents=True, exist_ok=True)
    for python in args.python or PYTHONS:
        print(f"Python {python}", flush=True)
        gather(requirements, args.folder, python, args.machine)
    gather_fonts(args.folder / "fonts")
    mib = sum(path.stat().st_size for path in args.folder.rglob("*")) / 2**20
    print(f"{args.folder}: {mib:.1f} MiB")
    if mib > LIMIT_MIB:
        sys.exit(f"that is over {LIMIT_MIB} MiB: begin with an empty folder, or name the version with --python")


if __name__ == "__main__":
    main()
