"""`gpustat`, as text and as JSON."""

from collections.abc import Iterator

import polars as pl

from gpukit._formats import TEXT, Format, Log, Rows, batches, host_named, matches, not_a_row
from gpukit._formats.gpu.samples import to_samples
from gpukit._formats.gpu.text import named_samples
from gpukit._formats.json_stream import items, paths_in
from gpukit._formats.table import Cells
from gpukit._formats.ticks import dated_lines, under_last_stamp

# A title is the host, the time in the user's locale and, but for old versions, the driver's version.
_TITLE = r"^([^\s\[]+) (?:.*\d{4}.* \d{3}\.[\d.]+|\S+ \S+ \d\d? [\d:]{8} \d{4})$"
_TITLE_DATE = r"^[^\s\[]+ (?:(.*\d{4}.*) \d{3}\.[\d.]+|(\S+ \S+ \d\d? [\d:]{8} \d{4}))$"
# The fan's speed, where it is shown, comes before the utilization.
_CARD = (
    r"^\[(?P<gpu>\d+)\] (?P<gpu_model>[^|]*?) ?\| ?(?P<temp_c>[\d?]+)\S?C, ?(?:[\d?]+ %, ?)?"
    r"(?P<util_pct>[\d?]+) %(?: \([^)]*\))?"
    r"(?:, ?(?P<power_w>[\d?]+)(?: / (?P<power_limit_w>[\d?]+))? ?W?)? ?"
    r"\| ?(?P<mem_used_mib>[\d?]+) / (?P<mem_total_mib>[\d?]+) MB"
)
_FIELDS = ["hostname", "timestamp", "index", "uuid", "name", "utilization.gpu", "memory.used", "memory.total"]
_FIELDS += ["temperature.gpu", "power.draw", "enforced.power.limit"]


def _read_text(log: Log) -> Iterator[Rows]:
    for lines in dated_lines(log, dates=_TITLE_DATE):
        lines = lines.with_columns(host_named(log.carried("host", lines["text"].str.extract(_TITLE))))
        lines = lines.filter(~TEXT.str.contains(rf"{_TITLE}|^[├└]"))  # with -f, a line for each process
        cards = matches(log.keep(lines, TEXT.str.contains(_CARD), not_a_row("gpustat")), _CARD)
        yield Rows("gpu_samples", named_samples(log, cards))


def _read_json(log: Log) -> Iterator[Rows]:
    for batch in batches(items(log, "")):
        cards = []
        for number, query in batch:
            try:
                facts = {"hostname": query["hostname"], "timestamp": query["query_time"]}
                gpus = [gpu | facts for gpu in query["gpus"]]
                cards += [[number, *(str(gpu.get(name)) for name in _FIELDS)] for gpu in gpus]
            except (KeyError, TypeError):
                log.reject(number, f"object {number:,} in the file is not a query of gpustat")
        schema = {"line": pl.Int64} | {str(at): pl.String for at in range(len(_FIELDS))}
        rows = under_last_stamp(log, pl.DataFrame(cards, schema, orient="row"))
        yield Rows("gpu_samples", to_samples(Cells(log, rows, _FIELDS)))


FORMAT = Format(
    "gpustat",
    "GPU",
    "gpustat, with or without --json",
    "while sleep 60; do gpustat -P; done >> $(hostname -s).log",
    lambda log: log.has(r"\[\d+\] [^|\n]{1,60}\| *[\d?]+\S?C,") or "query_time" in paths_in(log),
    lambda log: _read_json(log) if "query_time" in paths_in(log) else _read_text(log),
    precedence=10,
)
