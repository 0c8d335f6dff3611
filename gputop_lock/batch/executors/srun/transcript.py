"""What one srun has printed, and the script on the node whose lines are among that. Pure."""

import re
from typing import NamedTuple

from gputop_lock.base.text import clean
from gputop_lock.batch.executors.srun.messages import passing_trouble_in
from gputop_lock.batch.tasks import OWN_LINE, Outcome

# It takes the task's command and number of GPUs. For an overlapping step, which sees all of the allocation's GPUs, it
# also takes how many those are, and the task's places among them from 1.
# srun's own status won't do: a task that answers scancel's TERM with `exit 0` would pass for done.
# Slurm kills what is left of a step when this script ends, and TERM ends a shell long before its program has saved. So
# after a signal the script waits for the end of a pipe that the task's processes inherit, as descriptor 9.
_SIGNALS = "TERM INT HUP USR1 USR2"
ON_THE_NODE = f"""
trap : {_SIGNALS}
place="$SLURMD_NODENAME, as step $SLURM_STEP_ID, in $SLURM_CLUSTER_NAME"
[ "$SLURM_STEP_NUM_TASKS" = 1 ] || place="$place, as rank $SLURM_PROCID"
echo "{OWN_LINE}Slurm job $SLURM_JOB_ID began on $place"
[ "$2" != 0 ] || export CUDA_VISIBLE_DEVICES=
if [ -n "$4" ]; then
    seen=$(echo "$CUDA_VISIBLE_DEVICES" | tr , '\\n' | grep -c .)
    export CUDA_VISIBLE_DEVICES="$(echo "$CUDA_VISIBLE_DEVICES" | cut -d, -f"$4")"
    [ "$seen" = "$3" ] || set -- "echo 'error: Slurm gave this step $seen of $3 GPUs; see --cpus-per-gpu'; exit 1"
fi
exec 8>&1
(
    stopped=; trap 'stopped=1' {_SIGNALS}
    bash -c "$1" 9>&1 >&8 8>&-; status=$?
    [ -n "$stopped" ] || [ $status -le 128 ] || sleep 1  # a signal to every process may reach this one last
    [ -n "$stopped" ] || printf '\\nstatus %s\\n' $status
) | (
    trap '' {_SIGNALS}
    while read -r word status; do
        [ "$word" = status ] || continue
        printf '\\n{OWN_LINE}Slurm job %s ended with status %s\\n' "$SLURM_JOB_ID" $status
        exit $status
    done
    printf '\\n{OWN_LINE}Slurm job %s was stopped\\n' "$SLURM_JOB_ID"
    exit 143
)
"""
_TAIL_BYTES = 1 << 16
_BEGAN = re.compile(rf"{OWN_LINE}Slurm job (\d+) began on \S*, as step (\d+), in (\S*)(, as rank \d+)?\r?\n".encode())
_ENDED = re.compile(rf"{OWN_LINE}Slurm job (\d+) (?:ended with status (\d+)|was stopped)\r?\n".encode())
_QUEUED = re.compile(rb"^srun: (?:error: Unable to create step for )?[Jj]ob (\d+)[ :]", re.MULTILINE)
_REVOKED = re.compile(rb"has been revoked|Force Terminated|already complet")
_EXPIRED = re.compile(rb"Slurm job \d+ has expired")
_CANCELLED = re.compile(rb"\*\*\* ((?:STEP|JOB) \S+ ON \S+ CANCELLED AT .*) \*\*\*")
_FROM_SLURM = re.compile(rb"^(?:srun|slurmstepd[\w.-]*): (?:error: )?(.*)", re.MULTILINE)


def without_slurms_lines(output: bytes) -> bytes:
    """Leaves the task's own last words last, where they explain a failure."""
    return _ENDED.sub(b"", _FROM_SLURM.sub(b"", output))


class Step(NamedTuple):
    job: str
    number: str
    cluster: str

    @property
    def id(self) -> str:
        return f"{self.job}.{self.number}"


class Transcript:
    def __init__(self) -> None:
        self.job = ""  # once Slurm has taken it
        self.step: Step | None = None  # once the task has begun
        self._has_ranks = False  # under --ntasks=2 or more, one copy's end says nothing of the others
        self._tail = b""

    def feed(self, output: bytes) -> None:
        text = self._tail + output
        if not self.step and (began := _BEGAN.search(text)):
            self.step = Step(*(each.decode(errors="replace") for each in began.group(1, 2, 3)))
            self.job, self._has_ranks = self.step.job, bool(began[4])
        elif not self.job and (queued := _QUEUED.search(text)):
            self.job = queued[1].decode()
        self._tail = text[-_TAIL_BYTES:]

    @property
    def has_ended(self) -> bool:
        """Whether the node has told of the end of the task's command."""
        return bool(self._ends()) and not self._has_ranks

    @property
    def status(self) -> int | None:
        """That of the task's command, if it has ended without being told to."""
        return int(self._ends()[-1]) if self._ended_by_itself() and not self._has_ranks else None

    def mishap(self, srun_status: int) -> Outcome | None:
        """What has become of a task that has no status. None where srun's, which is the worst rank's, is the task's."""
        if self._ended_by_itself() and srun_status != 137:
            return None
        if not self.step and srun_status:
            # srun tries again by itself for some troubles, so only its last words tell why it gave up.
            last_words = b"\n".join(self._tail.splitlines()[-3:]).decode(errors="replace")
            if (trouble := passing_trouble_in(last_words)) and not _REVOKED.search(self._tail):
                return Outcome("deferred", trouble)
            if expired := _EXPIRED.search(self._tail):
                return Outcome("stopped", f"not started, because {expired[0].decode()}")
        said = _CANCELLED.findall(self._tail) or _FROM_SLURM.findall(self._tail)[-2:]
        words = b"; ".join(said).decode(errors="replace")
        if srun_status == 137 and b"task 0: Killed" not in self._tail:
            words = "its srun was killed"
        is_refusal = not self.step and srun_status == 1 and not _REVOKED.search(self._tail)
        what = "Slurm refuses it" if is_refusal else "the Slurm job was cancelled or lost"
        return Outcome("failed", clean(f"{what}: {words or f'srun ended with {srun_status}'}"), srun_status or None)

    def _ended_by_itself(self) -> bool:
        ends = self._ends()
        return bool(ends) and all(ends) and not _CANCELLED.search(self._tail)

    def _ends(self) -> list[bytes]:
        return [status for job, status in _ENDED.findall(self._tail) if job.decode() == self.job]
