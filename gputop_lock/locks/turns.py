"""Where a new ticket joins the queue, so that users take turns. Pure."""

from collections.abc import Sequence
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
    round_users: tuple[int, ...]  # who had a turn in this round when the ticket joined it, its owner included
    stalled: bool = False


def take_seat(uid: int, now_ns: int, queue: Sequence[Seat]) -> Seat:
    """The head's round if the user has had no turn in it, else one past the user's last. `queue` is in order."""
    head = next((seat for seat in queue if not seat.stalled), queue[-1] if queue else None)
    number = max([head.turn.round if head else 0, *(seat.turn.round + 1 for seat in queue if seat.uid == uid)])
    while True:
        # Without this memory, three users who each submit again as their job ends would keep a round open for ever.
        users = {user for seat in queue if seat.turn.round == number for user in (seat.uid, *seat.round_users)}
        if uid not in users and len(users) < MOST_USERS_IN_A_ROUND:
            break
        number += 1
    # A clock that was set back must not let a newcomer pass.
    arrival = max([now_ns, *(seat.turn.arrival_ns + 1 for seat in queue)])
    return Seat(Turn(min(number, _LAST_ROUND), min(arrival, _LAST_ARRIVAL)), uid, tuple(sorted({uid, *users})))
