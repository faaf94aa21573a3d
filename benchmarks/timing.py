"""Timing whole processes, and printing the results."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Run:
    seconds: float
    peak_mb: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_mb:.0f} MB"


def python(*args: object) -> Run:
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, args)], stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{args} failed:\n{output}")
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return Run(time.perf_counter() - started, peak_mb, output)


def median_of(runs: int, measure: Callable[[], Run]) -> Run:
    return sorted(measure() for _ in range(runs))[runs // 2]


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(names: Iterable[str]) -> None:
    names = list(names)
    print_row(*names)
    print_row(*("---" for _ in names))
