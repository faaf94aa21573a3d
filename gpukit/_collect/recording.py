"""The collector's loop."""

import sys
from contextlib import closing
from pathlib import Path

from gpukit._collect.cadence import Clock, sampled
from gpukit._collect.files import DayFiles
from gpukit._collect.gpus import Gpus
from gpukit._collect.host import Host


def record(
    folder: Path, host: str, interval_s: float, duration_s: float, clock: Clock, by_uuid: bool = False
) -> None:
    with closing(Gpus(by_uuid)) as gpus, closing(DayFiles(folder, host)) as files:
        if sys.stderr.isatty():  # cron would mail every line
            print(f"Sampling into {folder}. Ctrl-C stops; then: gpukit ingest {folder}", file=sys.stderr)
        for moment, tables in sampled([Host().read, gpus.read], clock, interval_s, duration_s):
            files.append(moment, tables)
