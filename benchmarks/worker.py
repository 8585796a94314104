"""A contender's process. It sets one task up, then times it for as many seconds as each line of its input asks."""

import importlib
import itertools
import json
import os
import resource
import sys
import time
from pathlib import Path

from benchmarks.contenders import CONTENDERS, Timed

QUIET_SECONDS, QUIET_TRIES = 0.01, 50


def peak_bytes() -> int:
    if sys.platform == "linux":  # where `getrusage` starts from the parent's peak
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def wait_for_threads_to_sleep() -> None:
    """Thread pools spin for a while after their work, which would slow the next contender."""
    for _ in range(QUIET_TRIES):
        before = time.process_time()
        time.sleep(QUIET_SECONDS)
        if time.process_time() - before < QUIET_SECONDS / 10:
            return


def timings(call: Timed, seconds: float) -> list[float]:
    """How long each call took, for one call or as many as begin within `seconds`."""
    marks = [time.perf_counter()]
    while len(marks) == 1 or marks[-1] - marks[0] < seconds:
        call()
        marks.append(time.perf_counter())
    return [after - before for before, after in itertools.pairwise(marks)]


def serve(name: str, task: str, arguments: str) -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints stays out of the replies
    contender = CONTENDERS[name]
    framework = importlib.import_module(f"benchmarks.contenders.on_{contender.framework}")
    after_import = peak_bytes()

    def reply(**facts: object) -> None:
        wait_for_threads_to_sleep()
        print(json.dumps({"memory": peak_bytes() - after_import, **facts}), file=replies)

    call = getattr(framework, task)(contender, *json.loads(arguments))
    first = call()
    reply(finished=time.time(), first_loss=first if isinstance(first, float) else None)
    for line in sys.stdin:
        reply(timings=timings(call, float(line)))


if __name__ == "__main__":
    serve(*sys.argv[1:])
