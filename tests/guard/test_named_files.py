"""The guard reads the files that a line names."""

import os
import signal

import pytest

from gputop_lock.guard.classify import classify
from gputop_lock.guard.project import Project, disk
from gputop_lock.guard.rewrite import Setting, rewrite

ON_GPU = "import torch\n\ntorch.zeros(1).cuda()\n"
ON_CPU = "import torch\n\nprint(torch.zeros(1))\n"


@pytest.fixture
def judge(tmp_path):
    """judge(line, files) writes the files, and classifies the line in their folder with time to spare."""

    def judge(line, files=(), **limits):
        for name, content in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        with Project(str(tmp_path), **{"cpu_seconds": 30, "wait_seconds": 30} | limits) as project:
            return classify(line, project=project)

    return judge


@pytest.mark.parametrize(
    "code",
    [
        "import torch\ndevice = 'cuda' if torch.cuda.is_available() else 'cpu'",
        "import torch\ndevice = 0 if torch.cuda.is_available() else 'cpu'",
        "import torch\ntorch.ones(1).to(f'cuda:{rank}')",
        "import torch\ntorch.ones(1, device='cuda:' + str(0))",
        "parser.add_argument('--device', default='cuda')",
        "import os\ndevice = os.environ.get('DEVICE', 'cuda')",
        "net = load(path, device_map='auto')",
        "net.to(args.device)",
        "import jax.numpy as jnp\njnp.ones(3)",
        "import tensorflow.compat.v1 as tf\ndef main(_):\n    tf.Session()\ntf.app.run()",
        "import lightning as L\nL.Trainer().fit(net)",
        "from transformers import Trainer\nclass Mine(Trainer): pass",
        "@app.command()\ndef go():\n    net.cuda()\napp()",
        "def go():\n    from vllm import LLM\n    LLM('a')\ngo()",
        "import subprocess, sys\nsubprocess.run([sys.executable, '-m', 'torch.distributed.run', name])",
        "import warp_cuda\nwarp_cuda.forward(image)",
        "from libvoxelgpu import carve\ncarve(grid)",
        "print 'Python 2'\nnet.cuda()",
        "\ufeffimport torch\r\ntorch.zeros(1).cuda()\r\n",
    ],
)
def test_code_that_uses_a_gpu(judge, code):
    assert judge("python main.py", {"main.py": code}).gpu


@pytest.mark.parametrize(
    "code",
    [
        "'''Call .cuda() first.'''\n# device = 'cuda'\nprint('net.to(\"cuda\")', 'cuda')",
        "import torch\nwords = ['cuda', 'gpu']\nprint(text.count('cuda'), torch.cuda.is_available())",
        "import torch\ndevice = 'cpu'\nif device == 'cuda':\n    print('fast')\nnet.to(device)",
        "parser.add_argument('--device', default='cpu', choices=['cpu', 'cuda'])\nnet.to(args.device)",
        "def unused():\n    net.cuda()\nif __name__ == '__main__':\n    print(1)",
        "import os, jax\nos.environ['JAX_PLATFORMS'] = 'cpu'\njax.numpy.ones(3)",
        "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '-1'\nnet.cuda()",
        "import lightning as L\nL.Trainer(accelerator='cpu').fit(net)",
        "import tensorflow as tf\ntf.io.gfile.glob('*')",
        "import jax\nprint(jax.__version__, jax.devices())",
        "import submitit\nsubmitit.AutoExecutor('logs').submit(lambda: net.cuda())",
        "import nvgpu\nprint(nvgpu.gpu_info())",
        "print 'net.cuda()'  # .cuda()",
    ],
)
def test_code_that_does_not(judge, code):
    assert not judge("python main.py", {"main.py": code}).gpu


@pytest.mark.parametrize(
    ("line", "gpu"),
    [
        ("python pkg/main.py", True),
        ("python -m pkg.main", True),
        ("python -m pkg", True),
        ("cd pkg && uv run main.py", True),
        ("uv run --directory pkg python main.py", True),
        ("uv run mytool", True),
        ("D=pkg; timeout 5 python $D/main.py 2>&1 | tail", True),
        ("pushd pkg; popd; python pkg/main.py", True),
        ("pytest -q pkg/main.py::test_it", True),
        ("uvicorn pkg.main:app", True),
        ("python -c 'from pkg import main; main.go()'", True),
        ("./tool", True),
        ("(cd pkg); python main.py", False),
        ("cd $SOMEWHERE && python pkg/main.py", False),
        ("python pkg/main.py --help", False),
        ("python pkg/main.py --device cpu", False),
        ("CUDA_VISIBLE_DEVICES= python pkg/main.py", False),
        ("python pkg/main.py # nogpu", False),
        ("cat pkg/main.py", False),
        ("docker exec box python pkg/main.py", False),
        ("echo 'print(1)' > pkg/main.py; python pkg/main.py", False),
    ],
)
def test_the_way_to_the_file(judge, line, gpu):
    files = {
        "pkg/main.py": ON_GPU,
        "pkg/__main__.py": "from .main import go\ngo()",
        "pyproject.toml": '[project.scripts]\nmytool = "pkg.main:go"',
        "tool": f"#!/usr/bin/env python3\n{ON_GPU}",
    }
    assert judge(line, files).gpu is gpu


def test_only_what_a_program_uses_of_its_imports_counts(judge, tmp_path):
    library = """class Net:
    def size(self): pass
    def fit(self):
        self.cuda()
if __name__ == "__main__":
    Net().fit()
"""
    files = {"src/lib/__init__.py": "from .net import *", "src/lib/net.py": library}
    assert not judge("python a.py", files | {"a.py": "import lib\nlib.Net().size()"}).gpu
    verdict = judge("python a.py", {"a.py": "import lib\nlib.Net().fit()"})
    assert (verdict.why, verdict.file) == ("src/lib/net.py:4: code that calls .cuda", str(tmp_path / "src/lib/net.py"))


def test_imports_are_followed_three_deep_and_may_go_in_circles(judge):
    files = {f"m{at}.py": f"import m0, m{at + 1}\ndef go():\n    m0.go(), m{at + 1}.go()" for at in range(4)}
    assert not judge("python m0.py", files | {"m4.py": ON_GPU}).gpu
    assert judge("python m1.py").gpu


def test_a_switch_that_is_left_out_keeps_a_program_on_the_cpu(judge):
    code = """parser.add_argument("--cuda", action="store_true")
on_gpu = args.cuda and torch.cuda.is_available()
device = torch.device("cuda" if on_gpu else "cpu")
if args.cuda:
    net.cuda()
"""
    assert not judge("python main.py", {"main.py": code}).gpu
    assert judge("python main.py --cuda").file
    assert judge("python main.py $OPTIONS").gpu


def test_a_verb_chooses_its_branch(judge):
    code = "if args.verb == 'prepare':\n    print(1)\nelif args.verb == 'learn':\n    net.cuda()\n"
    assert not judge("python main.py prepare", {"main.py": code}).gpu
    assert not judge("python main.py --mode=prepare").gpu
    assert all(judge(f"python main.py {args}").gpu for args in ("learn", "", "--name prepare", "prepare learn"))


def test_a_name_is_overruled_only_by_code_that_is_plainly_on_the_cpu(judge):
    assert not judge("python train.py", {"train.py": ON_CPU}).gpu
    assert judge("python train.py --device cuda").gpu
    assert judge("python train.py", {"train.py": ON_CPU + "import unknown\nunknown.fit()"}).gpu
    assert not judge("python train.py", {"train.py": "import own\nown.fit()", "own.py": "def fit(): return 1"}).gpu
    assert judge("python train.py", {"own.py": "import unknown\ndef fit(): unknown.fit()"}).gpu


def test_settings_choose_the_device_where_the_code_does_not(judge):
    files = {
        "train.py": "import hydra\n@hydra.main(config_path='conf', config_name='all')\ndef main(cfg): pass",
        "conf/all.yaml": "defaults:\n  - trainer: small\n",
        "conf/trainer/small.yaml": "# device: cuda\naccelerator: cpu\n",
        "conf/trainer/big.yaml": "epochs: 1\naccelerator: gpu\n",
        "main.py": "import unknown\nunknown.go()",
    }
    assert not judge("python train.py", files).gpu
    for line in ("python train.py trainer=big", "python main.py --config=conf/trainer/big.yaml"):
        assert judge(line).why == "conf/trainer/big.yaml:2: a setting that chooses gpu"


@pytest.mark.parametrize(
    ("line", "script", "gpu"),
    [
        ("bash s/go.sh", 'cd "$(dirname "$0")/.."\npython gpu.py', True),
        ("cd / && sh FOLDER/s/go.sh", 'ROOT=$(git rev-parse --show-toplevel)\npython "$ROOT/gpu.py"', True),
        ("s/go.sh gpu.py", '#!/bin/bash\r\npython "$1"\r\n', True),
        ("s/go.sh", 'python "${1:-gpu.py}"', True),
        ("s/go.sh", "bash s/go.sh\npython gpu.py", True),
        ("s/go.sh cpu.py", 'python "${1:-gpu.py}"', False),
        ("s/go.sh", "# torchrun a.py\necho python gpu.py", False),
        ("s/go.sh --gpus 4", "sbatch job.sh", False),
        ("s/go.sh", "gpulock run -- python gpu.py", False),
        ("s/go.sh", "export CUDA_VISIBLE_DEVICES=\npython gpu.py", False),
    ],
)
def test_shell_scripts(judge, tmp_path, line, script, gpu):
    files = {"s/go.sh": script, "gpu.py": ON_GPU, "cpu.py": ON_CPU}
    assert judge(line.replace("FOLDER", str(tmp_path)), files).gpu is gpu


@pytest.mark.parametrize(
    ("line", "content", "options"),
    [
        ("bash job", "N=${N:-4}\ntorchrun --nproc_per_node $N a.py", "--gpus 4"),
        ("N=2 bash job", "torchrun --nproc_per_node ${N:-4} a.py", "--gpus 2"),
        ("bash job 3", "G=$1\nCUDA_VISIBLE_DEVICES=$G python a.py", "--devices 3 --keep-visible"),
        ("bash job", "export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-0}\npython a.py", "--gpus 1"),
        ("tmux new -d 'bash job'", "torchrun --nproc_per_node 2 a.py", "--gpus 2"),
        ("python job", "net.to('cuda:2')", "--devices 2 --keep-visible"),
        ("python job", "net.to('cuda:0')", "--gpus 1"),
        ("python job --device cuda", "parser.add_argument('--device', default='cuda:2')", "--gpus 1"),
        ("python job", "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '1'\nnet.cuda()", "--devices 1 --keep-visible"),
    ],
)
def test_the_gpus_that_a_file_states_are_asked_for(judge, tmp_path, line, content, options):
    verdict = judge(line, {"job": content})
    with Project(str(tmp_path), cpu_seconds=30, wait_seconds=30) as project:
        assert f"L {options} " in rewrite(line, verdict, Setting(["L"], None, 4, project)).line


MAKEFILE = """PY ?= python
NVCC := $(shell which nvcc)
include more.mk
all: train
train: train.c
\t$(CC) -o $@ $<
kernel: k.cu
\t$(NVCC) $^ -o $@
figures: results
\techo done
results:
\t@cd exp && \\
\t  $(PY) $(SCRIPT)
again:
\t$(MAKE) results
try-%:
\t$(PY) exp/$*.py
"""


@pytest.mark.parametrize(
    ("line", "gpu"),
    [
        ("make figures", True),
        ("make -j 4 again", True),
        ("make try-a", True),
        ("cd exp && make -C .. results", True),
        ("make kernel && ./kernel", True),
        ("make", False),
        ("make train && ./train", False),
        ("make kernel", False),
        ("make results SCRIPT=b.py", False),
        ("make -n results", False),
    ],
)
def test_make(judge, line, gpu):
    files = {
        "Makefile": MAKEFILE,
        "more.mk": "SCRIPT = a.py",
        "exp/a.py": ON_GPU,
        "train.c": "int x;",
        "k.cu": "int x;",
    }
    assert judge(line, files).gpu is gpu


@pytest.mark.parametrize(
    ("settings", "gpu"),
    [
        ("ROOT=.\nexport TOOLS=$ROOT/vendor/fast\n", True),
        ("TOOLS=vendor/fast\nTOOLS=vendor/plain\n", False),
        ("TOOLS=vendor/plain\n(TOOLS=vendor/fast)\n", False),
        ("TOOLS=vendor/plain\nTOOLS=vendor/fast true\n", False),
        ("TOOLS=vendor/fast\nexport CUDA_VISIBLE_DEVICES=\n", False),
        ("TOOLS=vendor/fast\nCUDA_VISIBLE_DEVICES=\n", True),
        ("TOOLS=vendor/fast\n[ -f slow ] && export CUDA_VISIBLE_DEVICES=\n", True),
        ("source paths.sh\nTOOLS=vendor/fast\n", True),
    ],
)
def test_a_script_knows_the_variables_of_a_file_that_it_sources(judge, settings, gpu):
    files = {"vendor/fast/mesh.py": ON_GPU, "vendor/plain/mesh.py": ON_CPU, "paths.sh": settings}
    assert judge("bash go.sh", files | {"go.sh": ". paths.sh\npython $TOOLS/mesh.py\n"}).gpu == gpu


def test_the_innermost_place_is_named(judge):
    files = {"Makefile": "a:\n\ttrue\n\ttorchrun a.py\nb:\n\tsh b.sh\n", "b.sh": "\n\n\nvllm serve x\n"}
    assert [judge(f"make {target}", files).why for target in "ab"] == ["Makefile:3: torchrun", "b.sh:4: vllm serve"]


def test_a_compiled_program_is_known_by_its_libraries(judge):
    assert judge("./solve", {"solve": b"\x7fELF\0\0libcudart.so.12\0"}).gpu
    assert not judge("./solve", {"solve": b"\x7fELF\0\0libc.so.6\0needs no cuda\0"}).gpu


def test_nothing_is_run(judge, tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    files = {"a.py": f"{touch}import b\nb.go()", "b.py": touch + ON_GPU}
    assert judge("make", files | {"Makefile": f"X := $(shell touch {tmp_path}/ran)\na:\n\tpython a.py $(X)"}).gpu
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("line", ["python {}.py", "bash {}.py", "./{}.py", "make -f {}.py {}"])
@pytest.mark.parametrize("kind", ["missing", "fifo", "device", "folder", "loop", "huge", "binary", "nested"])
def test_a_file_that_cannot_be_read_leaves_the_verdict_to_the_words(judge, tmp_path, line, kind):
    for name, gpu in (("main", False), ("train", True)):
        path = tmp_path / f"{name}.py"
        if kind == "fifo":
            os.mkfifo(path)
        elif kind in ("device", "loop"):
            path.symlink_to("/dev/zero" if kind == "device" else path)
        elif kind == "folder":
            path.mkdir()
        elif kind != "missing":
            path.write_bytes(b"x = " + b"[" * 1000 if kind == "nested" else b"\0\xff net.cuda()")
            if kind == "huge":
                os.truncate(path, 1 << 36)
        assert judge(line.format(name, name)).gpu is gpu


def test_a_disk_that_never_answers_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "_read", lambda path: signal.pause())
    with Project(str(tmp_path), wait_seconds=0.05) as project:
        assert classify("python main.py; python train.py", project=project).why == "the name train.py"
        assert project.hung_on == str(tmp_path / "main.py")


def test_a_file_too_long_to_follow_is_still_searched(judge):
    for rows, seconds in ((400, 0), (15_000, 30)):
        files = {"a.py": "print(1)\n" * rows + "net.cuda()"}
        assert judge("python a.py", files, cpu_seconds=seconds).line == rows + 1


def test_no_import_is_followed_once_the_time_is_up(judge):
    assert judge("python a.py", {"a.py": "import b\nb.go()", "b.py": ON_GPU}).gpu
    assert not judge("python a.py", cpu_seconds=0).gpu
