"""What the messages of Slurm's commands mean. Pure. The words are those of Slurm 22.05 to 26.05."""

import re

from gputop_lock.base.text import clean

_NO_ANSWER = re.compile(
    r"Unable to contact slurm controller|controller not responding|Socket timed out on send/recv|Connection timed out|"
    r"Zero Bytes were transmitted|Communication \w+ failure|Message (send|receive) failure|Connection re(set|fused)|"
    r"Unexpected missing socket|in standby mode|Protocol authentication error|Rate limit exceeded|"
    r"Resource temporarily unavailable"
)
# "Job violates accounting/QOS policy" alone won't do: it is also said of a job that is too large ever to run.
_NO_ROOM = re.compile(
    r"(Assoc|QOS)\w*Submit\w*Limit|MaxSubmitJobsPerAccount|job queue full|MaxJobCount limit|"
    r"Unable to create job record|System submissions disabled|partition not available \(inactive or drain\)"
)
# Of these a real job waits in the queue, or --test-only itself is what can't be had.
_NO_VERDICT = re.compile(
    r"presently disabled|not supported|test-only|nodes are busy|node not available \(down|not available now"
)
_SUBMIT_LIMIT_OR_OTHER = re.compile(r"[^\n]*violates accounting/QOS policy[^\n]*\s*")
_PREFIX = re.compile(r"^(\w+: (error|fatal): |\w+: )?(Unable to allocate resources: |allocation failure: )?")


def no_answer_in(said: str) -> str:
    """The line that says that the controller can't be reached, if there is one."""
    return _line_with(_NO_ANSWER, said)


def passing_trouble_in(said: str) -> str:
    """The line that says why Slurm takes no job now, if it may well take the same one later."""
    return no_answer_in(said) or _line_with(_NO_ROOM, said)


def is_verdict(said: str, is_step: bool) -> bool:
    """Whether a failed `srun --test-only` shows that the job itself would be refused."""
    if is_step and "allocation failure" in said:  # it has judged a new job, and no step
        return False
    return not (passing_trouble_in(said) or _NO_VERDICT.search(said) or _SUBMIT_LIMIT_OR_OTHER.fullmatch(said))


def _line_with(words: re.Pattern[str], said: str) -> str:
    return clean(_PREFIX.sub("", next(filter(words.search, said.splitlines()), "")))
