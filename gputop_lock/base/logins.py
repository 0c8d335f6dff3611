"""Short forms of login names that keep people apart, however alike directory services make their names."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache

from gputop_lock.base.text import cut, width


@lru_cache(maxsize=32)
def short_logins(logins: frozenset[str], room: int) -> Mapping[str, str]:
    """Gives each login a form within `room` cells that no other has. One that fits stays whole."""
    choices = {login: _forms(login, logins, room) for login in logins if width(login) > room}
    chosen = {login: next(choices[login]) if login in choices else login for login in logins}
    while True:
        uses = Counter([*chosen.values(), "you"])  # the dashboard's word for its viewer
        # All who clash give way: a form that could be either person's would mislead as one's.
        clashing = [login for login in choices if uses[chosen[login]] > 1]
        moves = {login: form for login in clashing if (form := next(choices[login], None)) is not None}
        if not moves:
            return chosen
        chosen |= moves


def _without_domain(login: str) -> str:
    return login.rpartition("\\")[2].partition("@")[0] or login


def _forms(login: str, logins: Collection[str], room: int) -> Iterator[str]:
    """Yields ever less readable forms: without the domain, with it, and at last with a number."""
    others = [other for other in logins if other != login]
    account, other_accounts = _without_domain(login), [*map(_without_domain, others)]
    if account not in other_accounts:
        yield from _around_the_difference(account, other_accounts, room)
    elif "\\" in login and (spare := room - width(account) - 1) > 1:
        yield f"{cut(login, spare)}\\{account}"
    yield from _around_the_difference(login, others, room)
    number = str(sorted(logins).index(login) + 1)
    yield cut(cut(account, room - len(number)) + number, room)


def _around_the_difference(name: str, others: Collection[str], room: int) -> Iterator[str]:
    """Yields the cuts that keep the first letter in which the name differs from the likest other one.

    The end goes first, then the middle up to that letter's word, then the middle up to the letter.
    """
    shared = (len(os.path.commonprefix([name, other])) for other in others)  # noqa: RUF071 (by letter, as meant)
    differs = min(len(name) - 1, max(shared, default=0))
    if width(name) <= room or width(name[: differs + 1]) < room:
        yield cut(name, room)
    word = len(re.sub(r"[^\W_]*$", "", name[:differs]))
    for start in range(word, differs + 1):
        head = max(2, room - width(name[start:]))
        tail = cut(name[start:], room - head)
        if head <= start and room > 3 and tail.startswith(name[start : differs + 1]):
            yield cut(name, head) + tail
    yield cut(f"…{name[differs:]}", room)
