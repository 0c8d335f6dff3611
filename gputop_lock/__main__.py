"""`python -m gputop_lock` is `gpulock`."""

from gputop_lock.cli.main import main

main()
