"""Which preemptible jobs have to make way for a regular one. Pure."""

from collections.abc import Callable, Collection, Sequence

from gputop_lock.model import Job


def least_victims(
    holders: Sequence[Job], leaving: Collection[str], suffices: Callable[[Collection[str]], bool]
) -> list[str]:
    """The ids of as few GPUs' jobs as will do, then as few jobs. All together must suffice.

    Those that are `leaving` anyway cost nothing. The widest and oldest are spared first, as they have most to lose.
    """

    def needed(among: Sequence[Job]) -> list[Job]:
        kept = list(among)
        for spared in among:
            if suffices({each.id for each in kept if each is not spared}):
                kept = [each for each in kept if each is not spared]
        return kept

    def loss(victims: Sequence[Job]) -> tuple[int, int]:
        staying = [each for each in victims if each.id not in leaving]
        return len({uuid for each in staying for uuid in each.gpus}), len(staying)

    holders = sorted(holders, key=lambda each: (each.id in leaving, -len(each.gpus), each.uptime))
    least = needed(holders)
    # That can leave many narrow ones, where clearing one job's GPUs would do.
    for gpus in dict.fromkeys(each.gpus for each in reversed(holders)) if loss(least)[1] > 1 else ():
        there = [each for each in holders if each.id in leaving or not set(gpus).isdisjoint(each.gpus)]
        if suffices({each.id for each in there}):
            least = min(least, needed(there), key=loss)
    return sorted(each.id for each in least)
