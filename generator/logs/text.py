"""Numbers and times as the tools print them, a column at a time."""

import gzip
from pathlib import Path

import numpy as np
import polars as pl

from generator.model import Site

ISO = "%Y-%m-%dT%H:%M:%S"


def fixed(values: np.ndarray, width: int = 0) -> pl.Series:
    """Non-negative numbers with two decimals, right-aligned."""
    digits = pl.Series(np.rint(np.maximum(0, values) * 100).astype(np.int64)).cast(pl.String).str.zfill(3)
    return (digits.str.head(-2) + "." + digits.str.tail(2)).str.pad_start(width)


def clock(site: Site, seconds: np.ndarray | pl.Series, pattern: str = ISO) -> pl.Series:
    """The site's wall clock at those seconds."""
    milliseconds = ((pl.Series(seconds) + site.epoch) * 1000).round().cast(pl.Int64)
    return (
        milliseconds.cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(site.timezone).dt.strftime(pattern)
    )


def join(*parts: str | pl.Series, separator: str = "") -> pl.Series:
    return pl.select(pl.concat_str([pl.lit(part) for part in parts], separator=separator)).to_series()


def lines(rows: pl.Series) -> str:
    return (rows + "\n").str.join().item()


def save(path: Path, text: str) -> None:
    """Write the text, gzipped if the name says so; the same text always gives the same bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data = text.encode()
    path.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)
