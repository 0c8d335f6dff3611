"""A program to run, not to import: it notes each attempt and each signal, and ends as its arguments say.

`exit=N` ends it with N on a signal; `held` first waits for the file `saved.go`. With neither it goes on. `forks` gives
it a helper that inherits its handlers. From its second attempt it ends at once, unless told to go on with `always`.
"""

import os
import signal
import sys
import time

options = dict(word.partition("=")[::2] for word in sys.argv[1:])
attempt, heard = os.environ["GPULOCK_ATTEMPT"], []


def note(name, *words):
    with open(name, "a") as file:
        print(*words, file=file)


def hear(number, _frame):
    note("signals", "saver" if os.getpid() == main else "helper", signal.Signals(number).name)
    heard.append(number)


main = os.getpid()
for each in (signal.SIGINT, signal.SIGUSR1, signal.SIGTERM):
    signal.signal(each, hear)
if "forks" in options and not os.fork():
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    time.sleep(600)
note("attempts", attempt)
print("attempt", attempt, flush=True)
note("saver.started", main, os.environ.get("GPULOCK_JOB"))
if attempt == "1" or "always" in options:
    while not heard or not options.keys() & {"exit", "held"}:
        time.sleep(0.02)
    while "held" in options and not os.path.exists("saved.go"):
        time.sleep(0.02)
    sys.exit(int(options.get("exit", 0)))
