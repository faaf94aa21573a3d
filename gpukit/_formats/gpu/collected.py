"""What `gpukit collect` writes: a line of JSON for each sample, with a list of rows for each table."""

from collections.abc import Iterator

import polars as pl

from gpukit._collect import FILE_VERSION
from gpukit._errors import UnreadableError
from gpukit._formats import TEXT, Format, Log, Rows
from gpukit._formats.gpu.headings import HELPERS, MEASURES
from gpukit._formats.json_stream import paths_in, record_lines


def _rows(texts: str, numbers: str) -> pl.List:
    fields = dict.fromkeys(texts.split(), pl.String()) | dict.fromkeys(numbers.split(), pl.Float64())
    return pl.List(pl.Struct(fields))


_FIELDS = {
    "gpu_samples": (
        "gpu gpu_uuid gpu_model",
        " ".join(["throttle_reasons", *(name for name in MEASURES if name not in HELPERS)]),
    ),
    "gpu_processes": ("gpu gpu_uuid command job_id pod_uid", "pid sm_pct mem_used_mib"),
    "gpu_events": ("gpu kind detail", ""),
    "cpu_samples": ("cpu", "user_pct system_pct iowait_pct steal_pct idle_pct cpu_count"),
    "disk_samples": ("device", "read_kib_s write_kib_s await_ms queue_length util_pct"),
    "net_samples": ("interface", "rx_kib_s tx_kib_s util_pct"),
}
_TABLES = {table: _rows(*fields) for table, fields in _FIELDS.items()}
_SAMPLE = pl.Struct({"gpukit": pl.Int64, "ts": pl.String, "host": pl.String, **_TABLES})

_FLAT = r'(?:"(?:[^"\\]|\\.)*"|[^"\[\]{}])'
# An object of lists of flat objects, so that nothing cut, glued or deeply nested reaches the parser.
_WHOLE = rf"^\s*\{{(?:{_FLAT}|\[(?:\{{{_FLAT}*\}}|[,\s])*\])*\}}\s*$"
_NUMBERS = "|".join(["gpukit", *(name for _, numbers in _FIELDS.values() for name in numbers.split())])
_QUOTED_NUMBER = rf'("(?:{_NUMBERS})"\s*:\s*)"([-+.\deE]+)"'
_DAMAGED = "not a whole sample of gpukit collect, which writes one line of strict JSON for each"


def read(log: Log) -> Iterator[Rows]:
    for lines in record_lines(log):
        lines = log.keep(lines.filter(TEXT.str.contains(r"\S")), TEXT.str.contains(_WHOLE), _DAMAGED)
        samples = _decoded(log, lines)
        if (samples["gpukit"] > FILE_VERSION).any():
            raise UnreadableError("a newer gpukit collected it. Upgrade gpukit on this machine")
        samples = samples.with_columns(ts=_times(samples["ts"]))
        samples = log.keep(samples, pl.col("ts").is_not_null(), "its time is missing, or has no zone")
        for table in _TABLES:
            listed = samples.select("line", "ts", "host", table).filter(pl.col(table).list.len() > 0)
            rows = listed.explode(table).unnest(table)
            cpus = pl.col("^cpu$").str.normalize("NFKC").str.to_lowercase().str.strip_chars(" .")
            yield Rows(table, rows.with_columns(cpus))


def _decoded(log: Log, lines: pl.DataFrame) -> pl.DataFrame:
    """One bad line fails a whole block, so that is halved until the line is found."""
    try:
        return lines.select("line", TEXT.str.json_decode(_SAMPLE)).unnest("text")
    except pl.exceptions.PolarsError:
        if not (bare := lines.with_columns(TEXT.str.replace_all(_QUOTED_NUMBER, "$1$2"))).equals(lines):
            return _decoded(log, bare)
        if len(lines) == 1:
            log.reject_all(lines, _DAMAGED)
            return _decoded(log, lines.clear())
    half = len(lines) // 2
    return pl.concat([_decoded(log, lines[:half]), _decoded(log, lines[half:])])


def _times(stamps: pl.Series) -> pl.Series:
    stamps = stamps.str.replace(" ", "T")
    return stamps.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", time_zone="UTC", strict=False)


FORMAT = Format(
    "gpukit-collect",
    "GPU",
    "GPUs, jobs and hosts, from gpukit collect",
    "gpukit collect --interval 60",
    lambda log: log.has(r'^[ \t]*\{(.*,)?\s*"gpukit"\s*:\s*"?\d') or "item.gpukit" in paths_in(log),
    read,
    precedence=30,
    resumable=True,
)
