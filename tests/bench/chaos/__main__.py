"""The benchmark's command line. Progress and faults go to stderr, and the figures to stdout as JSON."""

import argparse
import json
import shutil
import sys
import textwrap

from tests.bench import chaos
from tests.bench.chaos.run import Chaos, Plan
from tests.support import driver
from tests.support.machine import Machine, install_for_everyone, open_folder

_MOST_CASES = 20  # shown of each kind of fault


def say(line):
    print(line, file=sys.stderr, flush=True)


def read_plan():
    parser = argparse.ArgumentParser(description=chaos.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--grants", type=int, help="go on until there have been this many")
    parser.add_argument("--seconds", type=float, help="start nothing after this long; what has started runs to its end")
    parser.add_argument("--seed", type=int)
    for act in ("kill", "stop", "wipe"):
        parser.add_argument(f"--{act}-every", type=float, metavar="GRANTS", help="default %(default)s; inf for never")
    parser.add_argument("--break-admission", action="store_true", help="show that the check can fail")
    parser.set_defaults(**Plan()._asdict())
    return Plan(**vars(parser.parse_args()))


def main():
    plan, folder = read_plan(), open_folder()
    try:
        everyones = install_for_everyone(folder / "everyone")
        server = Machine(driver.build(folder / "driver"), lambda: everyones, gpus=8)
        try:
            result = Chaos(server, plan, say).run()
        finally:
            server.close()
    finally:
        shutil.rmtree(folder)
    faults, wiped_at = result.pop("faults"), result.pop("wiped_at")
    for fault, cases in faults.items():
        for case in cases[:_MOST_CASES]:
            say(f"{fault}:\n{textwrap.indent(case, '    ')}")
    if faults:
        say(f"wipes at: {' '.join(f'{at:.3f}' for at in wiped_at)}")
    print(json.dumps(result | {"faults": {fault: len(cases) for fault, cases in faults.items()}}, indent=2))
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
