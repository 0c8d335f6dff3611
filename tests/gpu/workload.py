"""A CUDA program that holds memory, and keeps its GPU busy if asked, until its stdin closes.

It appends what happens to it to a file, as JSON lines. Without arguments, it prints the UUIDs that CUDA sees.
"""

import argparse
import json
import os
import select
import sys
import time
import traceback

from tests.gpu.cuda import Cuda, CudaError


def is_dismissed(seconds):
    return bool(select.select([sys.stdin], [], [], seconds)[0])


def run(args, tell):
    cuda = Cuda()
    tell(sees=(sees := cuda.uuids()))
    if sees != [args.uuid]:  # someone else may be working there
        raise CudaError(f"CUDA sees {', '.join(sees)}, not {args.uuid} alone")
    cuda.open()
    cuda.allocate(args.mib)
    cuda.work()
    status = 0
    if args.overflow:
        try:
            cuda.allocate(args.overflow)
        except CudaError as error:
            traceback.print_exc()  # and stays, as a trainer does whose other ranks live on
            tell(overflow=str(error))
            status = 1
    tell(ready=time.monotonic())
    while args.busy and not is_dismissed(0):
        cuda.work()
    is_dismissed(None)
    return status


def main():
    if not sys.argv[1:]:
        return print(*Cuda().uuids())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, required=True)
    parser.add_argument("--busy", action="store_true")
    parser.add_argument("--overflow", type=int, metavar="MIB", help="then ask for this much more")
    parser.add_argument("--uuid", required=True, help="the only GPU that it may touch")
    parser.add_argument("--facts", required=True, metavar="FILE")
    args = parser.parse_args()

    def tell(**facts):
        with open(args.facts, "a") as file:
            file.write(json.dumps(facts) + "\n")

    tell(pid=os.getpid(), started=time.monotonic(), granted=os.environ.get("GPULOCK_GPU_UUIDS"))
    try:
        return run(args, tell)
    except CudaError as error:
        tell(error=str(error))
        raise


if __name__ == "__main__":
    sys.exit(main())
