"""When to sample, and when to stop."""

import math
import select
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from gpukit._collect import Tables

_WARM_UP_S = 1.0  # a rate needs two readings


@dataclass(frozen=True)
class Clock:
    wait: Callable[[float], object] = time.sleep  # gives a true value if told to stop
    monotonic: Callable[[], float] = time.monotonic
    wall: Callable[[], float] = time.time


def sampled(
    sources: Sequence[Callable[[float], Tables]],
    clock: Clock,
    interval_s: float,
    duration_s: float = math.inf,
) -> Iterator[tuple[datetime, Tables]]:
    """The time and the rows of each sample. A source is told the seconds since it was last read."""
    last = clock.monotonic()
    for read in sources:
        read(math.inf)
    for _ in _ticks(clock, interval_s, duration_s):
        now, moment = clock.monotonic(), datetime.fromtimestamp(clock.wall(), UTC)
        yield moment, {table: rows for read in sources for table, rows in read(now - last).items()}
        last = now


def _ticks(clock: Clock, interval_s: float, duration_s: float) -> Iterator[None]:
    """Yields at whole intervals from its start, so delays never add up. A missed tick is left out."""
    start = clock.monotonic() + min(_WARM_UP_S, interval_s)
    tick = 0
    while round(tick * interval_s, 6) < duration_s:
        if clock.wait(max(start + tick * interval_s - clock.monotonic(), 0)):
            return
        yield
        tick = max(tick + 1, math.ceil((clock.monotonic() - start) / interval_s))


@contextmanager
def stopped_by_signals() -> Iterator[Clock]:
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
