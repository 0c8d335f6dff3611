"""`gpulock band`: holders and waiters in a few rows, for a pane, a prompt or a status bar."""

import argparse
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from gputop_lock.base.folders import Folders
from gputop_lock.cli.parser import Parser
from gputop_lock.config import load_settings
from gputop_lock.errors import UsageError

if TYPE_CHECKING:
    from gputop_lock.model import Snapshot

DEFAULT_CELLS, MOST_CELLS = 80, 1000


def configure(parser: Parser) -> None:
    parser.examples(
        "gpulock band", "tmux set -g status-right-length 80 \\; set -g status-right '#(gpulock band --tmux)'"
    )
    parser.add_argument("--line", action="store_true", help="one line, for a prompt or an agent's status line")
    parser.add_argument("--tmux", action="store_true", help="one line for tmux's status-right")
    parser.add_argument(
        "--width", type=int, metavar="N", help="fit into N cells (default: the terminal's; 80 for tmux)"
    )


def main(args: argparse.Namespace) -> int:
    if args.width is not None and args.width < 1:
        raise UsageError("--width must be 1 or more")
    settings, folders = load_settings(), Folders.locate()
    if settings.band != "always" and not args.tmux and not folders.jobs.names() and not folders.waiting.names():
        return 0  # a prompt pays for this at every command

    from gputop_lock.monitor.offline import offline_snapshot
    from gputop_lock.render import band

    snapshot = offline_snapshot(settings, folders, brief=True)
    if args.tmux:  # tmux doesn't wait for a status command, so there is time for /proc/locks
        snapshot = _with_plain_holders(snapshot, folders)
    if not band.is_shown(snapshot, settings.band):
        return 0
    cells = min(MOST_CELLS, args.width or (DEFAULT_CELLS if args.tmux else _terminal_cells()))
    if args.tmux:
        print(band.for_tmux(band.band_line(snapshot, cells)))
    else:
        print(band.band_line(snapshot, cells) if args.line else "\n".join(band.band_rows(snapshot, cells)))
    return 0


def _with_plain_holders(snapshot: "Snapshot", folders: Folders) -> "Snapshot":

    from gputop_lock.locks.board import Board
    from gputop_lock.locks.plain import plain_users

    board = Board(folders)
    holders, _ = plain_users(board, [gpu.uuid for gpu in snapshot.gpus], board.claims(), ())
    return snapshot._replace(running=(*snapshot.running, *(each.job for each in holders)))


def _terminal_cells() -> int:
    """In a prompt stdout is a pipe, so the other streams are asked too."""
    with suppress(ValueError):
        if (stated := int(os.environ.get("COLUMNS", ""))) > 0:
            return stated
    for fd in (1, 2, 0):
        with suppress(OSError):
            return os.get_terminal_size(fd).columns or DEFAULT_CELLS
    return DEFAULT_CELLS
