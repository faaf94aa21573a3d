"""Timing whole processes, and printing the results."""

import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass

# A child's peak memory starts from its parent's, so a small process stands between the two.
_STOPWATCH = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call([sys.executable, *sys.argv[1:]])
print("", time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


@dataclass(frozen=True, order=True)
class Run:
    seconds: float
    peak_mb: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_mb:.0f} MB"


def python(*args: object) -> Run:
    command = [sys.executable, "-S", "-c", _STOPWATCH, *map(str, args)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise SystemExit(f"{args} failed:\n{done.stdout}")
    output, seconds, peak = done.stdout.rsplit(" ", 2)
    return Run(float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024), output)


def median_of(runs: int, measure: Callable[[], Run]) -> Run:
    return sorted(measure() for _ in range(runs))[runs // 2]


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(names: Iterable[str]) -> None:
    names = list(names)
    print_row(*names)
    print_row(*("---" for _ in names))
