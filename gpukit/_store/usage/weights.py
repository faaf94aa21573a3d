"""How much time each sample stands for."""

import numpy as np
from numpy.typing import NDArray

# A weight depends on no sample farther away than this, which bounds what a grown log makes stale.
# It is also the longest sampling interval that is recognised: hourly, with some slack.
REACH_MS = 65 * 60_000
_GAP_INTERVALS = 3


def seconds_covered(moments_ms: NDArray[np.int64]) -> NDArray[np.float64]:
    """The time from each sample to the next, for sorted moments; series must lie beyond each other's reach.

    A gap of more than a few intervals counts as one interval, judged from the samples on either side.
    Samples of one moment share its time. A sample with no neighbour stands for no time.
    """
    gaps = np.diff(moments_ms, append=moments_ms[-1] + 2 * REACH_MS)
    if gaps.all():
        return _cap(gaps) / 1000
    lasts = np.flatnonzero(gaps)
    repeats = np.diff(lasts, prepend=-1)
    return np.repeat(_cap(gaps[lasts]) / 1000 / repeats, repeats)


def _cap(gaps: NDArray[np.int64]) -> NDArray[np.int64]:
    padded = np.pad(gaps, 2, constant_values=2 * REACH_MS)
    # Most gaps are much like the one before, and need no closer look.
    doubtful = np.flatnonzero(
        (2 * gaps > _GAP_INTERVALS * padded[1:-3]) | (padded[1:-3] > REACH_MS) | (gaps > REACH_MS)
    )
    gap = gaps[doubtful]
    before = _interval(padded[doubtful + 1], padded[doubtful], REACH_MS)
    after = _interval(padded[doubtful + 3], padded[doubtful + 4], REACH_MS - gap)
    longest = np.maximum(before, after)
    is_whole = (gap <= REACH_MS) & ((gap <= _GAP_INTERVALS * longest) | (longest == 0))
    gaps[doubtful] = np.where(is_whole, gap, np.where(before > 0, before, after))
    return gaps


def _interval(
    near: NDArray[np.int64], far: NDArray[np.int64], reach: NDArray[np.int64] | int
) -> NDArray[np.int64]:
    """The mean of two gaps, since two logs of a device interleave unevenly; 0 if out of reach."""
    return np.where(near + far <= reach, (near + far) // 2, np.where(near <= reach, near, 0))
