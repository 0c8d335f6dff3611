"""The round in a new ticket's name. Only 0.1.0's waiters go by it, and so take turns with ours. Pure."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

MOST_USERS_IN_A_ROUND = 32  # keeps a ticket small
_LAST_ROUND, _LAST_ARRIVAL = 10**15 - 1, 10**19 - 1  # what a ticket's name can hold, whatever a forged one says


class Turn(NamedTuple):
    """Tickets are served in the order of these."""

    round: int
    arrival_ns: int


class Seat(NamedTuple):
    turn: Turn
    uid: int
    gpus: tuple[str, ...]
    round_users: tuple[int, ...]  # who had a turn in this round when the ticket joined it, its owner included
    stalled: bool = False


class Started(NamedTuple):
    arrival_ns: int
    gpus: tuple[str, ...]


def take_seat(uid: int, gpus: tuple[str, ...], now_ns: int, queue: Sequence[Seat], running: Sequence[Started]) -> Seat:
    """The head's round if the user has had no turn in it, else one past the user's last. `queue` is in order."""
    awake = [seat for seat in queue if not seat.stalled]
    head = awake[0] if awake else queue[-1] if queue else None
    own_next = (seat.turn.round + 1 for seat in queue if seat.uid == uid)
    number = max([head.turn.round if head else 0, *own_next, *_rounds_not_to_pass(gpus, awake, running)])
    while True:
        # Without this memory, three users who each submit again as their job ends would keep a round open for ever.
        users = {user for seat in queue if seat.turn.round == number for user in (seat.uid, *seat.round_users)}
        if uid not in users and len(users) < MOST_USERS_IN_A_ROUND:
            break
        number += 1
    # A clock that was set back must not let a newcomer pass.
    arrival = max([now_ns, *(seat.turn.arrival_ns + 1 for seat in queue)])
    return Seat(Turn(min(number, _LAST_ROUND), min(arrival, _LAST_ARRIVAL)), uid, gpus, tuple(sorted({uid, *users})))


def _rounds_not_to_pass(gpus: Sequence[str], queue: Sequence[Seat], running: Sequence[Started]) -> Iterator[int]:
    """A head that is stuck on other GPUs holds its round open, and newcomers could go on joining it.

    So nobody passes a GPU's longest waiter while a job that has passed it is running.
    """
    for uuid in gpus:
        oldest = min((seat for seat in queue if uuid in seat.gpus), key=lambda seat: seat.turn.arrival_ns, default=None)
        if oldest and any(
            job.arrival_ns > oldest.turn.arrival_ns and set(job.gpus) & set(oldest.gpus) for job in running
        ):
            yield oldest.turn.round
