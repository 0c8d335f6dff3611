"""The simulated NVIDIA driver: building it, and setting what it reports."""

import os
import subprocess
import time
from importlib.metadata import files
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "nvml_sim"
_RELOAD_SECONDS = 0.025  # the library reads its files again after 20 ms


def build(folder):
    header = next(file.locate() for file in files("nvidia-nvml-dev") if file.name == "nvml.h")
    subprocess.run(["sh", SOURCE / "build.sh", folder, header], check=True, umask=0o022)
    return Path(folder)


def uuid(line):
    """Of the card on this line of the `gpus` file; an instance's begins with MIG instead."""
    return f"GPU-{0xA0000000 + line:08x}-5151-4000-8000-{line:012x}"


class Driver:
    def __init__(self, library, state):
        self.state = Path(state)
        (self.state / "procs").mkdir(parents=True)
        self.state.chmod(0o755)
        (self.state / "procs").chmod(0o777)
        self.environment = {"LD_LIBRARY_PATH": str(library), "NVML_SIM": str(state)}

    def _write(self, name, lines):
        draft = self.state / "draft"
        draft.write_text("".join(f"{line}\n" for line in lines))
        draft.chmod(0o644)
        os.replace(draft, self.state / name)
        time.sleep(_RELOAD_SECONDS)

    def gpus(self, *lines):
        """One line a GPU, or just their number."""
        self._write("gpus", ["reserved=480"] * lines[0] if isinstance(lines[0], int) else lines)

    def faults(self, *lines):
        self._write("faults", lines)

    def process(self, pid, *lines):
        self._write(f"procs/{pid}", lines)

    def cuda(self, options):
        """How the simulated libcuda behaves in processes that start from now on."""
        self._write("cuda", [options])
