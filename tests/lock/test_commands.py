"""Commands that need a shell's functions, scripts from Windows, and containers that reach beyond the grant."""

import shlex

import pytest

from gputop_lock.jobs.commands import containers
from gputop_lock.jobs.commands.shell_lines import commands_of, with_functions
from gputop_lock.model import Gpu
from tests.batch.runs import Runs, reasons, states

GPUS = [Gpu(index, f"GPU-{index}abc") for index in range(4)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())
    path.chmod(0o755)
    return path


@pytest.fixture
def home(machine):
    """An empty home folder, and none of the caller's own set-ups."""
    theirs = ("CONDA", "_CONDA", "MAMBA", "MODULE", "BASH_", "SPACK", "PYENV")
    machine.env = {name: value for name, value in machine.env.items() if not name.startswith(theirs)}
    machine.env["HOME"] = str(machine.work)
    return machine.work


def install_conda(root):
    """Laid out like the real one, whose program refuses to activate."""
    write(root / "etc/profile.d/conda.sh", "conda() { export ACTIVE=$2; }\n")
    return write(root / "bin/conda", "#!/bin/sh\necho \"Run 'conda init' first\" >&2; exit 1\n")


@pytest.mark.parametrize("start", [["-c"], ["--", "bash", "-c"]])
def test_conda_activate_works_in_a_line(machine, home, start):
    machine.env["CONDA_EXE"] = str(install_conda(home / "any where"))
    done = machine.gpulock("run", *start, "cd . && conda activate x && printenv ACTIVE")
    assert (done.returncode, done.stdout, done.stderr) == (0, "x\n", "")
    assert "shell_functions" not in machine.events()[0].cmd


def test_conda_is_found_on_a_path_that_the_line_sets(machine, home):
    install_conda(home / "site")
    assert machine.gpulock("run", "-c", "PATH=~/site/bin:$PATH; conda activate x; echo $ACTIVE").stdout == "x\n"


def test_a_task_can_activate_too(machine, home):
    machine.env["CONDA_EXE"] = str(install_conda(home / "site"))
    report = Runs(machine).manifest({"id": "a", "cmd": "cd . && conda activate x && test $ACTIVE = x"}).run()
    assert states(report) == {"a": "done"}


def test_micromamba_is_set_up_by_its_hook(machine, home):
    machine.env["MAMBA_EXE"] = str(write(home / "micromamba", "#!/bin/sh\necho 'micromamba() { ACTIVE=$2; }'\n"))
    assert machine.gpulock("run", "-c", "micromamba activate x && echo $ACTIVE").stdout == "x\n"


def test_module_is_set_up_unless_it_is_exported(machine, home):
    machine.env["MODULESHOME"] = str(write(home / "modules/init/bash", 'module() { echo "$@"; }\n').parent.parent)
    assert machine.gpulock("run", "-c", "module load cuda").stdout == "load cuda\n"
    exported = {"BASH_FUNC_module%%": "() { echo mine; }"}
    assert machine.gpulock("run", "-c", "module load cuda", env=exported).stdout == "mine\n"


@pytest.mark.parametrize("line", ["conda run -n x python a.py", "echo conda activate", "python -m module", "ls 'ml"])
def test_other_lines_are_left_as_they_are(line):
    assert with_functions(line) == line


@pytest.mark.parametrize(
    ("command", "status", "advice"),
    [
        (["--", "conda", "activate", "x"], 2, "-c 'conda activate x && COMMAND'"),
        (["--", "source", "env.sh"], 127, "write -c 'source … && COMMAND'"),
        (["-c", "spack load x && true"], 127, "start the line with: source"),
        (["-c", "my_function"], 127, "bash -ic"),
    ],
)
def test_where_a_function_is_missing_it_says_what_to_write(machine, home, command, status, advice):
    done = machine.gpulock("run", *command)
    assert done.returncode == status and advice in done.stderr


def test_the_advice_for_a_function_of_ones_own_works(machine, home):
    write(home / ".bashrc", "case $- in *i*) ;; *) return;; esac\nmy_function() { echo called; }\n")
    assert machine.gpulock("run", "--", "bash", "-ic", "my_function").stdout == "called\n"


@pytest.mark.parametrize("options", [[], ["--detach"]])
@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("#!/bin/bash\r\necho ran\r\n", "CRLF"),
        ("#!/usr/bin/env python3\r\nprint('ran')\r\n", "CRLF"),
        ("\ufeff#!/usr/bin/env python3\r\nprint('ran')\r\n", "BOM"),
    ],
)
def test_a_script_that_cannot_start_is_refused_before_it_waits_and_the_cure_works(one_gpu, options, content, name):
    write(one_gpu.work / "my train", content)
    holder = one_gpu.hold().running()
    done = one_gpu.gpulock("run", *options, "--", "./my train")
    assert done.returncode == 126 and name in done.stderr
    holder.finish()
    one_gpu.call("sh", "-c", done.stderr.partition("with: ")[2])
    assert one_gpu.gpulock("run", "--", "./my train").stdout == "ran\n"


@pytest.mark.parametrize(
    "command",
    [["--", "bash", "-e", "in/train.sh"], ["-c", "cd in && X=1 ./train.sh | cat"], ["-c", ". in/train.sh"]],
)
def test_a_shell_script_with_crlf_is_warned_of_before_it_waits(one_gpu, command):
    write(one_gpu.work / "in/train.sh", "#!/bin/bash\r\necho ran\r\n")
    one_gpu.hold().running()
    done = one_gpu.gpulock("run", "--detach", *command)
    assert done.returncode == 0 and "train.sh has Windows (CRLF) line ends" in done.stderr


def test_a_task_names_its_crlf_script(machine):
    write(machine.work / "train.sh", "#!/bin/bash\r\necho ran\r\n")
    assert "CRLF" in reasons(Runs(machine).manifest({"id": "a", "cmd": "./train.sh"}).run(status=1))["a"]


@pytest.mark.parametrize("line", ["python3 a.py", "./a.py", "bash <(echo echo ran)"])
def test_scripts_that_work_are_left_alone(machine, line):
    write(machine.work / "a.py", "#!/usr/bin/env -S python3 -u\r\nprint('ran')\r\n")
    done = machine.call("bash", "-c", f"gpulock run -- {line}")
    assert (done.stdout, done.stderr) == ("ran\n", "")


def test_a_missing_interpreter_is_named(machine):
    write(machine.work / "a.py", "#!/no/python\n")
    assert "its #! line names /no/python" in machine.gpulock("run", "--", "./a.py").stderr


def container_warnings(line, inherited="all"):
    choices = containers.choices_in(commands_of(["bash", "-c", line]), {"NVIDIA_VISIBLE_DEVICES": inherited})
    return containers.warnings(choices, GPUS[1:3], GPUS)


@pytest.mark.parametrize(
    "line",
    [
        "docker run --gpus all image",
        "sudo docker run --rm -it -v a:b --gpus=device=0 image",
        """docker container run --gpus '"device=1,3"' image""",
        "docker run --gpus 2 image",
        "docker run --gpus device=GPU-0abc -e CUDA_VISIBLE_DEVICES image",
        "cd x && podman run --device nvidia.com/gpu=all image",
        "podman run --device=nvidia.com/gpu=1 \\\n --device nvidia.com/gpu=3 image",
        "docker run --runtime=nvidia image",
        "docker run --runtime nvidia -e NVIDIA_VISIBLE_DEVICES=0,1 image",
        "docker run --env NVIDIA_VISIBLE_DEVICES image",
        "docker run -eNVIDIA_VISIBLE_DEVICES=$NVIDIA_VISIBLE_DEVICES image",
        "NVIDIA_VISIBLE_DEVICES=all docker compose up",
        "export NVIDIA_VISIBLE_DEVICES=all; ./start",
        "enroot start image",
        "apptainer exec --nvccli image.sif python",
    ],
)
def test_devices_outside_the_grant_are_warned_of(line):
    [warning] = container_warnings(line)
    assert "(GPU 1,2)" in warning


@pytest.mark.parametrize(
    "line",
    [
        "python train.py",
        "docker run image python train.py --gpus 4",
        "docker run --gpus device=1 image",
        """docker run --gpus '"device=2,GPU-1abc",capabilities=compute' image""",
        r'docker run --gpus "\"device=$GPULOCK_GPU_UUIDS\"" image',
        "docker run --gpus device=${CUDA_VISIBLE_DEVICES} image",
        "docker run --gpus all -e CUDA_VISIBLE_DEVICES image",
        "docker run --runtime=nvidia -e NVIDIA_VISIBLE_DEVICES=none image",
        "NVIDIA_VISIBLE_DEVICES=$GPULOCK_GPU_UUIDS docker run -e NVIDIA_VISIBLE_DEVICES image",
        "export NVIDIA_VISIBLE_DEVICES=1; enroot start image",
        "podman run --device nvidia.com/gpu=2 --device /dev/fuse image",
        "docker ps # --gpus all",
    ],
)
def test_devices_within_the_grant_are_not(line):
    assert container_warnings(line) == []


@pytest.mark.parametrize("option", ["--gpus device=0", "--device nvidia.com/gpu=all"])
def test_a_job_is_warned_and_the_advice_names_its_own_gpus(machine, option):
    docker = write(machine.work / "docker", '#!/bin/sh\necho "$@"\n')
    write(machine.work / "start.sh", f"#!/bin/sh\n{docker} run {option} image\n")
    warning = machine.gpulock("run", "--devices", "1,2", "--", "./start.sh").stderr
    done = machine.gpulock("run", "--devices", "1,2", "-c", f"{docker} run {warning.split('write ')[1].strip()} image")
    assert done.stdout.count("GPU-") == 2 and done.stderr == ""


def test_all_is_no_fault_where_the_grant_is_the_whole_machine(one_gpu):
    assert one_gpu.gpulock("run", "--", *shlex.split("true docker run --gpus all image")).stderr == ""


def test_a_task_is_warned_too(machine):
    report = Runs(machine).manifest({"id": "a", "cmd": "true docker run --gpus all image"}).run()
    assert "outside this job's grant" in reasons(report)["a"]
