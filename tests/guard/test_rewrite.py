"""The text of rewritten lines. None is run here; test_meaning.py runs harmless ones."""

import re

import pytest

from gputop_lock.guard.classify import classify
from gputop_lock.guard.rewrite import Setting, rewrite


def rewritten(line, inherited=None):
    wrapped = rewrite(line, classify(line), Setting(["L"], inherited, gpu_count=4))
    return re.sub(r"""('"'"'|')?--why=.*? (--|-c)(?= )""", r"\2", wrapped.line)


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("python train.py", "--gpus 1"),
        ("torchrun --nproc_per_node 4 a.py", "--gpus 4"),
        ("torchrun --nproc-per-node=gpu a.py", "--gpus all"),
        ('torchrun --nproc_per_node="$N" a.py', '--gpus "$N"'),
        ("torchrun --nproc_per_node=$(count) a.py", "--gpus all"),
        ("torchrun --nproc_per_node 2 a.py --device cuda:0", "--gpus 2"),
        ("accelerate launch --multi_gpu a.py", "--gpus all"),
        ("vllm serve m --tensor-parallel-size 2 --pipeline-parallel-size 2", "--gpus 4"),
        ("mpirun -np 2 python train.py", "--gpus 2"),
        ("mpirun -np 16 python train.py", "--gpus 4"),
        ("python a.py --device cuda:1", "--devices 1 --keep-visible"),
        ("python a.py --device cuda:$i", '--devices "$i" --keep-visible'),
        ("python -c 'x.to(\"cuda:2\")'", "--devices 2 --keep-visible"),
        ("deepspeed --num_gpus 2 a.py", "--devices 0,1 --keep-visible"),
        ("docker run --gpus all image", "--gpus all"),
        ("docker run --gpus 2 image", "--devices 0,1 --keep-visible"),
        ("docker run --gpus device=3 image python a.py --device cuda:0", "--devices 3 --keep-visible"),
        ("apptainer exec --nv a.sif python a.py", "--gpus 1"),
        ("sudo python train.py", "--devices 0 --keep-visible"),
        ("sudo -E python train.py", "--gpus 1"),
        ("env CUDA_VISIBLE_DEVICES=2 python a.py", "--devices 2 --keep-visible"),
        ("bash -c 'CUDA_VISIBLE_DEVICES=$i python a.py'", "--gpus all --keep-visible"),
        ("xargs -I{} sh -c 'CUDA_VISIBLE_DEVICES={} python a.py'", "--gpus all --keep-visible"),
        ("bash -c 'python a.py --device cuda:2; python train.py'", "--devices 2,0 --keep-visible"),
        ("vllm serve m -tp 2 -pp 2", "--gpus 4"),
        ("accelerate launch --gpu_ids all a.py", "--gpus all"),
        ("python -c 'torch.cuda.set_device(2); x.cuda()'", "--devices 2 --keep-visible"),
        ("""python -c 'os.environ["CUDA_VISIBLE_DEVICES"] = "3"; x.cuda()'""", "--devices 3 --keep-visible"),
        ("python -c 'import vllm; vllm.LLM(m, tensor_parallel_size=2)'", "--gpus 2"),
        ("timeout 5m python train.py", "--gpus 1"),
    ],
)
def test_what_is_asked_for(line, options):
    assert rewritten(line) == f"L {options} -- {line}"


@pytest.mark.parametrize(
    "expected",
    [
        "cd x && conda activate y && «--gpus 1»python train.py | tee log",
        "CUDA_VISIBLE_DEVICES=3,1 «--devices 3,1»python a.py --device cuda:1",
        "export CUDA_VISIBLE_DEVICES=2; «--devices 2»./a.out",
        "export CUDA_VISIBLE_DEVICES=2; «--devices 2 --keep-visible»docker run --gpus device=2 image",
        "for g in 0 1; do CUDA_VISIBLE_DEVICES=$g «»python a.py & done",
        "CUDA_VISIBLE_DEVICES=0 «--devices 0»./a & CUDA_VISIBLE_DEVICES=1 «--devices 1»./a &",
        "nohup «--gpus 1»python train.py > log 2>&1 &",
        "screen -dmS a «--gpus 1»python train.py",
        "tmux new -d -s a «--gpus 1»python train.py",
        "tmux new -d -s a 'cd x && «--gpus 1»python train.py'",
        "tmux send-keys -t a '«--gpus 1»./x' Enter # gpu",
        "tmux new -d '«--gpus 1»python train.py' \\; splitw -h '«--gpus 1»python infer.py' \\; neww top",
        "tmux send-keys -t a 'cd x' Enter '«--gpus 1»python train.py' C-m",
        "DEVICE=cuda:1 «--devices 1 --keep-visible»python a.py",
        "CUDA_VISIBLE_DEVICES=2 «--devices 0 --keep-visible»sudo python a.py",
        "export CUDA_VISIBLE_DEVICES=2; «--devices 0,1,2,3 --keep-visible»docker run --gpus all image",
        "cd x && «--gpus 1»./start.sh | tee log # gpu",
        "source venv/bin/activate && «--gpus 1»make # gpu",
        "python prepare.py && «--gpus 1»python train.py && echo done",
        "conda activate y; «--gpus 1»python train.py & «--gpus 1»python infer.py",
    ],
)
def test_where_the_lock_goes(expected):
    line = re.sub("«.*?»", "", expected)
    assert rewritten(line) == re.sub("«(.*?)»", lambda found: " ".join(["L", *found[1].split(), "-- "]), expected)


def test_a_device_number_counts_among_the_inherited_ones():
    assert rewritten("./a --device cuda:1", inherited="2,3").startswith("L --devices 3 --keep-visible --")
    assert "--devices 1 " in rewritten("unset CUDA_VISIBLE_DEVICES; ./a --device cuda:1", inherited="2,3")


@pytest.mark.parametrize(
    "line", ["python infer.py | python train.py", "for s in 1 2; do python train.py & done", "source train.sh"]
)
def test_jobs_that_overlap_and_builtins_get_one_lock_around_the_line(line):
    assert rewritten(line) == f"L --gpus 1 -c '{line}'"


def test_no_lock_goes_around_tmux():
    line = 'tmux new -d "cd $(pwd) && python train.py"'
    assert rewritten(line) == line.replace("-d ", "-d L --gpus 1 -c ")
    line = 'tmux send-keys "cd $(pwd) && python train.py" Enter'
    assert rewrite(line, classify(line), Setting(["L"])) is None


def test_a_line_too_long_for_one_argument_is_not_wrapped_whole():
    line = "source train.sh " + "a" * 200_000
    assert rewrite(line, classify(line), Setting(["L"])) is None
