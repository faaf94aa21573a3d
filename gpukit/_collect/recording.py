"""The collector's loop and its log: a file for each host and UTC day, and a line of JSON for each sample."""

import fcntl
import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

from gpukit._collect import FILE_VERSION, Clock, Row, Tables, sampled
from gpukit._collect.gpus import Gpus
from gpukit._collect.host import Host
from gpukit._errors import GpukitError


def record(
    folder: Path, host: str, interval_s: float, duration_s: float, clock: Clock, by_uuid: bool = False
) -> None:
    try:
        with closing(Gpus(by_uuid)) as gpus, _locked(folder, host):
            if sys.stderr.isatty():  # cron would mail every line
                print(f"Sampling into {folder}. Ctrl-C stops; then: gpukit ingest {folder}", file=sys.stderr)
            for moment, tables in sampled([Host().read, gpus.read], clock, interval_s, duration_s):
                _append(folder, host, moment, tables)
    except OSError as error:
        advice = "Check its permissions and free space, or choose another --out."
        raise GpukitError(f"Cannot write in {folder}: {error.strerror}. {advice}") from None


@contextmanager
def _locked(folder: Path, host: str) -> Iterator[None]:
    (locks := folder / ".locks").mkdir(parents=True, exist_ok=True)  # hidden, so that ingest passes it by
    with (locks / host).open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            advice = "Stop it, or choose another --out."
            raise GpukitError(f"Another collector is writing {host}'s files in {folder}. {advice}") from None
        except OSError as error:  # Lustre, unless it is mounted with flock
            warning = f"{folder} has no locks ({error.strerror}), so a second collector would not be refused."
            print(f"gpukit: warning: {warning}", file=sys.stderr)
        yield


def _append(folder: Path, host: str, moment: datetime, tables: Tables) -> None:
    stamp = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    known = {table: [_known(row) for row in rows] for table, rows in tables.items() if rows}
    line = json.dumps({"gpukit": FILE_VERSION, "ts": stamp, "host": host, **known}, separators=(",", ":"))
    # Opened each time: closing hands the line to an NFS server, and the file may be moved at any time.
    with (folder / f"{host}-{moment:%Y-%m-%d}.jsonl").open("a+b") as file:
        size = file.tell()
        torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write(b"\n" * torn + line.encode() + b"\n")


def _known(row: Row) -> Row:
    return {
        name: round(value, 9 if name.endswith("_share") else 2) if isinstance(value, float) else value
        for name, value in row.items()
        if value is not None and (not isinstance(value, float) or math.isfinite(value))
    }
