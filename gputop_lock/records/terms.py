"""Reads all that the records tell the scheduler."""

import time
from collections.abc import Sequence
from functools import cache

from gputop_lock.base import procfs
from gputop_lock.base.folders import Folders
from gputop_lock.model import Job
from gputop_lock.records.bookings import BookingReader
from gputop_lock.records.drains import read_drains
from gputop_lock.records.pasts import PastReader
from gputop_lock.records.policy_file import PolicyFile, PolicyReader, admins
from gputop_lock.scheduling.machine import Terms


class TermsReader:
    def __init__(self, folders: Folders) -> None:
        self._folders, self._policy = folders, PolicyReader(folders)
        self.pasts, self._bookings = PastReader(folders), BookingReader(folders)
        self.policy_file = PolicyFile()  # as last read

    @property
    def faults(self) -> tuple[str, ...]:
        """What the last reading found wrong."""
        return (*self.policy_file.faults, *self._bookings.faults)

    def read(self, holders: Sequence[Job] | None = None) -> Terms:
        """Reads the policy, drains and bookings. Pass the holders whenever they have just been listed."""
        now, uptime = time.time(), procfs.uptime()
        self.policy_file = self._policy.read()
        policy = self.policy_file.policy
        if holders is not None:
            self.pasts.note(holders, now, uptime)
        past_of = cache(lambda uid: self.pasts.past_of(uid, policy.half_life, now))
        drains = read_drains(self._folders, admins(policy, self._folders))
        return Terms(now, uptime, policy, past_of, drains, self._bookings.in_force(policy, now))
