"""How long people wait, and how far a replay rises above the GPUs on hand."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpukit._analysis.window import Window


def person_hours(jobs: pl.DataFrame) -> float | None:
    """The time in which each user had a job waiting, however many. None if the jobs name no users."""
    if not jobs["user_name"].count():
        return None
    start = pl.col("started_at").dt.epoch("ms") / 1000
    spells = (
        jobs.select("user_name", since=start - pl.col("queue_wait_s"), until=start).drop_nulls().sort("since")
    )
    counted_to = pl.col("until").cum_max().shift().over("user_name")
    fresh = (pl.col("until") - pl.max_horizontal("since", counted_to)).clip(0)
    return float(spells.select(fresh.sum()).item()) / 3600


def overflow(jobs: pl.DataFrame, period: Window, gpus: float, node_size: float) -> NDArray[np.float64]:
    """The GPUs to hire in each hour of `period`: whole nodes, for the hour's peak above `gpus`.

    Work that outlasts the period wraps round to its start, in place of the work carried into it.
    """
    hours = max(round(period.hours), 1)
    ran = jobs.drop_nulls("started_at")
    starts, ends = (
        np.maximum((ran[name].dt.epoch("s").to_numpy() - int(period.since.timestamp())) // 60, 0)
        for name in ("started_at", "ended_at")
    )
    minutes, size = hours * 60, ran["gpus"].to_numpy()
    length = (int(ends.max(initial=0)) // minutes + 1) * minutes
    held = np.cumsum(np.bincount(starts, size, length) - np.bincount(ends, size, length))
    peaks = held.reshape(-1, minutes).sum(axis=0).reshape(hours, 60).max(axis=1)
    return np.ceil(np.maximum(peaks - gpus, 0).round(6) / node_size) * node_size
