"""Pushes every way of holding a GPU through simulated cards, under kills, stops and wipes of the state folder.

    python -m tests.bench.chaos [--grants 2000] [--seconds S] [--seed 1] [--break-admission]

It needs root, to act as other users. The verdict rests on the jobs' own records, not on what gpulock says.
"""

from tests.bench.chaos.records import JOB, Ask, violations

__all__ = ["JOB", "Ask", "violations"]
