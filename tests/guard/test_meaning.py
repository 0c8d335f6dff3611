"""Runs harmless lines in bash, as written and as the hook rewrites them, and compares what they do."""

import shutil

import pytest

from tests.guard.agent import wrapped
from tests.support import wait_for

# Reports what it was given; and to a side file, whether it held a lock and which GPUs it saw.
TRAIN = r"""#!/bin/bash
echo "${GPULOCK_JOB:+locked} ${CUDA_VISIBLE_DEVICES-unset}" >>"$(dirname "$0")/../runs"
printf '<%s>' "$@" "A=$A" "B=$B" "$PYTHONPATH" "${PWD##*/}"; echo
case $1 in
    read) cat ;;
    fd3) echo three >&3 ;;
    warn) echo warned >&2 ;;
    exit) exit "$2" ;;
    meet) touch "here$2"; until [ -e here1 ] && [ -e here2 ]; do sleep 0.02; done ;;
esac
"""
# Drops variables as sudo does, and changes no user.
SUDO = '#!/bin/sh\nexec env -u CUDA_VISIBLE_DEVICES -u A "$@"\n'

LINES = r"""
train.sh 'a b' "c'd" e\ f $'g\th' '' é '#' *.none {1,2} ~
A='x y' B=$A train.sh; echo "[$A]"
A=1 PATH=$PATH:/none train.sh
mkdir p; echo 'exit(9)' >p/argparse.py; PYTHONPATH=p A="a b" train.sh
PYTHONPATH=$PWD/none:$A train.sh | wc -l
>out 2>err train.sh warn after
train.sh >out warn 2>&1 more
train.sh fd3 3>three
train.sh warn 2>&1 >/dev/null | tr a-z A-Z
echo in | train.sh read | rev; echo "${PIPESTATUS[@]}"
train.sh read <<<"$((6 * 7))"
x=1; train.sh read <<EOF | rev⏎$x `echo y` train.sh⏎EOF⏎echo after
train.sh read <<'EOF'; echo next⏎$x train.sh # gpu⏎EOF
train.sh read <<-EOF >out &⏎	tabbed⏎	EOF⏎wait
cat <<EOF⏎$(train.sh inner)⏎EOF
train.sh exit 7 & wait $!; echo $?
nohup train.sh a >out 2>&1 & wait
TIMEFORMAT=timed; time A=1 train.sh
TIMEFORMAT=timed; time { train.sh a; echo b; }
exec train.sh exit 3; echo unreachable
exec -a other train.sh exit 3
command train.sh a && ! train.sh exit 1 && echo both
A=1 sudo train.sh a
timeout 60 env B=2 nice train.sh exit 4
go() { local A=$1; train.sh "$A" "$#"; return 5; }; go 'a b' c; echo $?; go d
train() { echo function; }; train; train.sh
source train.sh exit 6; echo unreachable
x=1; eval "train.sh $x; y=2"; echo $y
trap 'train.sh last' EXIT; echo first
cmd='train.sh a'; $cmd b
cmd='A=1 train.sh a'; eval "$cmd"
cmd='train.sh a | rev'; bash -c "$cmd"
cmd=(train.sh 'a b'); "${cmd[@]}" c
twice() { "$@"; "$@"; }; twice train.sh 'a b'
go() { train.sh meet $1 >out$1; }; go 1 & go 2 & wait
x=$(train.sh exit 2); echo "$? $x" "`train.sh b`"
diff <(train.sh a) <(train.sh b)
train.sh a | train.sh read
for i in 1 2; do train.sh "$i" || break; done; echo $i
for i in 1 2; do train.sh meet $i >out$i & done; wait
printf '1\n2\n' | while read -r n; do train.sh "$n" </dev/null; done
case a in a) train.sh;; *) train.sh no;; esac; if train.sh exit 1; then echo no; fi
printf 'a\nb\n' | xargs -n1 train.sh
mkdir d && cd d && (train.sh sub) && pwd | wc -l
# it's a comment⏎train.sh a \⏎  b # train.sh; "⏎\train.sh c
set -e; train.sh exit 8; echo unreachable
bash -c 'train.sh "$1"' zero 'one two'
echo é; cd . && seq 2 | rev # gpu 2g
./train_missing.sh 2>/dev/null; echo $?; train.sh
echo before⏎train.sh a⏎fi
"""


@pytest.fixture
def scene(machine):
    folder = machine.root / "bin"
    folder.mkdir()
    for name, text in (("train.sh", TRAIN), ("sudo", SUDO)):
        (folder / name).write_text(text.replace('$(dirname "$0")/..', str(machine.root)))
        (folder / name).chmod(0o755)
    machine.env["PATH"] = f"{folder}:{machine.env['PATH']}"
    return machine


def effect(machine, line):
    """What the line did, and a row for each start of train.sh."""
    folder, runs = machine.work / "here", machine.root / "runs"
    folder.mkdir()
    runs.write_text("")
    done = machine.call("bash", "-c", line, cwd=folder)
    files = {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}
    shutil.rmtree(folder)
    errors = done.stderr.replace("/bin/bash:", "bash:")
    return (done.returncode, done.stdout, errors, files), runs.read_text().splitlines()


@pytest.mark.parametrize("line", LINES.strip().splitlines())
def test_a_wrapped_line_does_the_same_under_the_lock(scene, line):
    line = line.replace("⏎", "\n")
    scene.driver.gpus(1)  # with one GPU, a job that waited for its neighbour in the line would be refused
    before, free_runs = effect(scene, line)
    after, locked_runs = effect(scene, wrapped(scene, line))
    assert after == before
    assert [run.split()[0] for run in locked_runs] == ["locked"] * len(free_runs)
    assert scene.events()


@pytest.mark.parametrize(
    ("line", "seen", "held"),
    [
        ("train.sh", ["1"], [("1",)]),
        ("train.sh --nproc_per_node 2", ["1,2"], [("1", "2")]),
        ("n=3; train.sh --nproc_per_node $n", ["1,2,3"], [("1", "2", "3")]),
        ("train.sh --device cuda:2", ["unset"], [("2",)]),
        ("CUDA_VISIBLE_DEVICES=3,1 train.sh --device cuda:1", ["3,1"], [("1", "3")]),
        ("export CUDA_VISIBLE_DEVICES=2; train.sh", ["2"], [("2",)]),
        ("export CUDA_VISIBLE_DEVICES=2,3; eval 'train.sh a'", ["2,3"], [("2", "3")]),
        (
            "if true; then export CUDA_VISIBLE_DEVICES=2; else export CUDA_VISIBLE_DEVICES=3; fi; train.sh",
            ["2"],
            [("2",)],
        ),
        ("more='--device cuda:2'; train.sh $more", ["unset"], [("2",)]),
        ("g=1; for i in a b; do g=$((g + 1)); train.sh --device cuda:$g; done", ["unset"] * 2, [("2",), ("3",)]),
        ("env CUDA_VISIBLE_DEVICES=3 train.sh", ["3"], [("3",)]),
        ("sudo CUDA_VISIBLE_DEVICES=3 train.sh", ["3"], [("3",)]),
        ("for g in 2 3; do train.sh --device cuda:$g; done", ["unset", "unset"], [("2",), ("3",)]),
        ("for g in 1 2; do CUDA_VISIBLE_DEVICES=$g train.sh meet $g & done; wait", ["1", "2"], [("1",), ("2",)]),
    ],
)
def test_the_devices_that_a_line_states_are_the_ones_locked(scene, line, seen, held):
    scene.hold("--devices", "0").running()
    (status, _, errors, _), runs = effect(scene, wrapped(scene, line))
    assert (status, errors) == (0, "")
    assert sorted(runs) == [f"locked {devices}" for devices in seen]
    assert sorted(tuple(sorted(event.gpus)) for event in scene.events() if event.kind == "ran") == held


@pytest.mark.parametrize("start", ["n=1", "n=1; export CUDA_VISIBLE_DEVICES=2"])
@pytest.mark.parametrize("number", ["$n", "$(echo 1)"])
def test_a_job_in_a_detached_tmux_window_holds_its_lock(scene, terminal, start, number):
    shell = terminal()
    shell.type(wrapped(scene, f"{start}; tmux new-window -d \"train.sh meet {number} 'a b' >out\""))
    wait_for((scene.work / "here1").exists)
    assert [job["session"] for job in scene.status()["running"]] == ["s-1"]
    (scene.work / "here2").touch()
    wait_for(scene.events)
    assert (scene.work / "out").read_text().startswith("<meet><1><a b>")
