"""`gpukit collect`: its flags, its signals and its exit status."""

import argparse
import math
import os
import re
import select
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpukit._collect import SHORTEST_INTERVAL_S, Clock, this_host
from gpukit._errors import GpukitError

_UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def main(argv: list[str]) -> int:
    flags = parser().parse_args(argv)
    try:
        _run(flags)
    except GpukitError as error:
        print(f"gpukit: {error}", file=sys.stderr)
        return 1
    return 0


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gpukit collect",
        description="Sample this host's GPUs, CPUs, disks and network into files that `gpukit ingest` reads.",
        epilog="A TIME is in seconds, or has a unit: 30s, 5m, 12h, 7d.",
        allow_abbrev=False,
    )
    add, length = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--out", type=Path, default="gpukit-logs", metavar="FOLDER", help="default: %(default)s")
    add("--interval", type=_seconds, default=10, metavar="TIME", help="between samples; default: 10")
    length("--duration", type=_seconds, default=math.inf, metavar="TIME", help="default: until a signal")
    length("--once", action="store_true", help="take one sample, as from cron")
    add("--host", type=_host, metavar="NAME", help="as the scheduler names it; default: the short host name")
    return parser


def _run(flags: argparse.Namespace) -> None:
    if sys.platform != "linux":
        raise GpukitError("The collector needs Linux. `gpukit formats` lists other ways to record GPUs.")
    try:
        from gpukit._collect.recording import record
    except ModuleNotFoundError as error:
        raise GpukitError(f"The collector lacks {error.name}. Run: pip install nvidia-ml-py psutil") from None
    # Slurm may hide other jobs' cards, and then every job's first card has the index 0.
    by_uuid = "SLURM_JOB_ID" in os.environ
    duration_s = flags.interval if flags.once else flags.duration
    with _stopped_by_signals() as clock:
        record(flags.out.expanduser(), flags.host or this_host(), flags.interval, duration_s, clock, by_uuid)


@contextmanager
def _stopped_by_signals() -> Iterator[Clock]:
    """A clock whose wait ends at a signal. A signal does nothing else, so no sample is cut."""
    inlet, outlet = socket.socketpair()
    inlet.setblocking(False)
    earlier_inlet = signal.set_wakeup_fd(inlet.fileno())
    handlers = {
        number: signal.signal(number, lambda *_: None)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) is not signal.SIG_IGN  # as under nohup
    }
    with inlet, outlet:
        try:
            yield Clock(lambda seconds: select.select([outlet], [], [], seconds)[0])
        finally:
            signal.set_wakeup_fd(earlier_inlet)
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _seconds(text: str) -> float:
    found = re.fullmatch(r"(\d{1,9}\.?\d*|\.\d+)([smhd]?)", text)
    if found and (seconds := float(found[1]) * _UNITS_S[found[2]]) >= SHORTEST_INTERVAL_S:
        return seconds
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a time of {SHORTEST_INTERVAL_S} s or more, like 10 or 5m"
    )


def _host(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a host name: letters, digits, dots and dashes")
    return text
