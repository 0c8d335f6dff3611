"""A keeper that is forked while its job is next in line, and is sent the lease when that comes.

The fork would otherwise be a quarter of the time for which the GPUs stand empty between two jobs.
"""

import os
import pickle
import socket
from array import array
from contextlib import suppress

from gputop_lock.jobs.lifecycle import Lifecycle
from gputop_lock.locks.held_locks import HeldLocks

_MOST_BYTES = 1 << 17
_MOST_DESCRIPTORS = 253  # the kernel's limit for one message


class LeaseLine:
    """A private line between a front and its spare keeper. Make it before the fork."""

    def __init__(self) -> None:
        self._front_end, self._keeper_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)

    def forked(self) -> None:
        """In the front, so that it learns of the spare's death."""
        self._keeper_end.close()

    def send(self, life: Lifecycle) -> bool:
        """False if the spare has not got the lease. It then ends, as it does when the front has gone."""
        with self._front_end as line, suppress(OSError):
            if grant := life.lease.grant:
                lease, descriptors = life.lease._replace(locks=None, machine=None), grant.descriptors
                message = pickle.dumps((lease, life.waited, grant.bequest(), descriptors))
                if len(message) <= _MOST_BYTES:
                    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors)
                    return line.sendmsg([message], [rights], socket.MSG_NOSIGNAL) > 0
        return False

    def receive(self, life: Lifecycle) -> bool:
        """In the spare: waits for the lease, and gives it to `life`. False if none will come."""
        self._front_end.close()
        received = array("i")
        room = socket.CMSG_SPACE(_MOST_DESCRIPTORS * received.itemsize)
        with self._keeper_end as line:
            message, attached, _, _ = line.recvmsg(_MOST_BYTES, room, socket.MSG_CMSG_CLOEXEC)
        if not message:
            return False
        received.frombytes(attached[0][2])
        lease, waited, bequest, sent = pickle.loads(message)
        here = dict(zip(sent, received, strict=True))
        bequest |= {"claim": here[bequest["claim"]], "marks": here.get(bequest["marks"])}
        bequest["files"] = [[*file, here[fd]] for *file, fd in bequest["files"]]
        life.resume(lease._replace(locks=HeldLocks.inherit(life.monitor.folders, bequest)), waited)
        return True


def has_room_for_descriptors() -> bool:
    """Those that a process has no room for are dropped on the way, and its job would be lost."""
    return os.sysconf("SC_OPEN_MAX") > 2 * _MOST_DESCRIPTORS
