"""GPU samples as CSV, from `nvidia-smi --query-gpu` or a script, with what a shell loop put around them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import islice, takewhile
from statistics import mode

import polars as pl

from gpukit import _recipes
from gpukit._errors import UnreadableError
from gpukit._formats import Format, Log, Rows
from gpukit._formats.blocks import TEXT, Block
from gpukit._formats.clock import DATE_START, EPOCH, UTC_TIME
from gpukit._formats.gpu.headings import COLUMNS, MEASURES, are_of_gpus, check, has_measure, match, meaning_of
from gpukit._formats.gpu.samples import to_samples
from gpukit._formats.numbers import distinct
from gpukit._formats.table import Cells, cells_of, cut, separator_of, simplify, split, uses_decimal_comma
from gpukit._formats.tables.generic import parquet_batches, with_scale_checked
from gpukit._formats.ticks import dated, under_last_stamp

_LOST = r"(?i)unable to determine the device handle|gpu is lost"
IS_DRIVER_ERROR = TEXT.str.contains(
    rf"{_LOST}|^\s*(?:unable to determine|no devices were found|nvidia-smi has failed|failed to initialize"
    r'|field ".*" is not a valid|unknown error)'
)
_DECORATION = r"^\s*([-=#*_+~]{3,}|[|#]|sep=.$|[A-Z]:\\.*>|'CTRL' )"
# Many locales put commas in a date, but none between two numbers that stand alone.
_COMMA_OF_DATE = (
    r"^\W*\w+[^\W\d],|,( [^\W\d]+,)? \d\d?:\d\d|, \d{4}\b.*:|, [A-Z]{2,3}T$"
    r"|:\d\d,\d{3}\]? (- |\[|[A-Za-z]{4})"
)
_STARTS_AS_A_TIME = r'^[\s"\[]*(?:\d{4}(?:[-/]|$)|\d\d?[-/.:]\d\d?[-/.:]|\d{9}|[A-Z][a-z]{2},? )'
_SMI_MEASURE = re.compile(
    r"utilization(gpu|memory)|memory(used|total|free)|powerdraw\w*|temperaturegpu|clocks(current)?(sm|gr\w*)"
)
_WORDS = r"^[^\[]*[A-Za-z]{4}|:|^ *[A-Za-z][^/]"  # in place of a reading: a header, an error or a date
_BARE_ROW = re.compile(r"\d{4}/\d\d/\d\d [\d:.]+ ?,|(?:[^|]*, )?[\d.]+ (?:%|MiB|W)(?:,|$)")
_MAY_BE_HEADER = (
    r"util|mem|vram|po?we?r|temp|gpu|gfx|card|cuda|clock|energy|activ|occup|_mib|smact|gract|[率存功温]"
    r"|^\W*time\W.*[:/] ?\d"
)
_NO_HEADER = re.compile(r'^\||":|: +\d+\.\d|^ *\d\S*  +[^,;|\t]*$')  # a box, JSON, a value or an aligned row
_VALUE = re.compile(r"[-+]?\d|\[")
_COMMONEST_ROW = re.compile(r"\d+ %, \d+ MiB")
# What shell loops put before each line, with a space after it.
_LEADS = {
    "timestamp": r"^\[?(\d{4}[-/]\d\d[-/]\d\d[ T_]\d\d:\d\d:\d\d\S*?"
    r"|\w{3} \w{3} +\d+ [\d:]+ (?:\w+ )+\d{4})\]?:? +([\w\[])",
    "host": r"^\[?([A-Za-z][\w.-]*)\]?:?[ \t]+(\d|(?:timestamp|index|uuid|name|utilization|memory|power)\b)",
}


@dataclass
class _Layout:
    """Which field stands where, as the first lines of a log show."""

    separator: str
    fields: list[str]
    lead: str | None = None  # an extra first field that the header may not name
    lead_pattern: str | None = None  # matches that field, if no separator follows it
    own_header: str | None = None  # a home-made header, which --fields replaces

    def fields_in(self, log: Log, text: str) -> list[str] | None:
        """The fields that a header names; None for any other line."""
        if text.strip() == self.own_header:
            return self.fields
        names = _names(log, text, self.separator)
        if not names or (len(names) == 1 and names != self.fields and "." not in text):  # a title
            return None
        return [self.lead, *(names if meaning_of(names[0]) else names[1:])] if self.lead else names


def _names(log: Log, text: str, separator: str) -> list[str] | None:
    names = cells_of(text.lstrip("# "), separator)
    if any(map(_VALUE.match, names[1:])) or "pid" in map(str.lower, names):
        return None
    return names if has_measure(match(log, names)) else None


@lru_cache(maxsize=1)  # several formats ask
def _header_of(log: Log) -> tuple[str | None, list[str]]:
    """The first line that names a measure of a GPU and is not a title, with its names."""
    mapped = [re.escape(name) for name in (log.options.map or {}).values() if name]
    may_be_header = re.compile("|".join([_MAY_BE_HEADER, *mapped]), re.IGNORECASE)
    for text in islice(filter(may_be_header.search, dict.fromkeys(log.head)), 500):
        separator, bare = separator_of(text), re.sub(_LEADS["timestamp"], r"\2", text)
        if _NO_HEADER.search(text) or (len(text) > 500 and separator not in text):
            continue
        names = _names(log, bare, separator) or _names(log, re.sub(_LEADS["host"], r"\2", bare), separator)
        if not names:
            continue
        below = filter(str.strip, log.head[log.head.index(text) + 1 :][:39])
        rows = [cells_of(row, separator) for row in islice(below, 1 if len(names) == 1 else 9)]
        fits = any(0 <= len(row) - len(names) < 2 and any(map(_VALUE.match, row)) for row in rows)
        if fits or re.search(r"[a-z]\.[a-z]", text):
            return text, names
    return None, []


def _find_layout(log: Log) -> _Layout:
    (header, _), given = _header_of(log), log.options.field_names
    below = log.head[log.head.index(header) + 1 :] if header else log.head
    rows = [text for text in below[:60] if re.search(r"\d", text) and text != header]
    rows = [text for text in rows if re.search(r"[,;\t|] ?\S{0,40}\d|\d (%|MiB|W)", text)] or rows
    separator = separator_of(header if header and separator_of(header) in header else "\n".join(rows))
    layout = _Layout(separator, given or [])
    width = len(given) if given else mode([len(cells_of(row, separator)) for row in rows] or [0])
    first = next((text.strip() for text in log.head if len(cells_of(text, separator)) == width), "")
    home_made = None if re.search(r'(^|[ ,;\t|"])[\d\[]', re.sub(r"\[\w+\]|\[%\]", "", first)) else first
    if given:
        _check_width(given, rows, separator)
        layout.own_header = home_made
    elif not header:
        layout.fields = cells_of(home_made, separator) if home_made else _assume_fields(log, rows)
    names = layout.fields or cells_of((header or "").lstrip("# "), separator)
    if rows:
        heading = names[0] if header and not given else None
        leads = [_lead(cells_of(row, separator), names, heading) for row in rows[:7]]
        # Several rows vote, since any one may be damaged. But `date` may lead only the first GPU's row.
        layout.lead, layout.lead_pattern = leads[0] if leads[0][0] == "timestamp" != names[0] else mode(leads)
    if header and not given:
        if layout.lead_pattern:
            header = re.sub(layout.lead_pattern, rf"\1{separator}\2", header)
        layout.fields = names
        layout.fields = layout.fields_in(log, header) or names
    elif layout.lead:
        layout.fields = [layout.lead, *layout.fields]
    check(log, layout.fields)
    return layout


def _lead(cells: list[str], names: list[str], first_heading: str | None) -> tuple[str | None, str | None]:
    """What stands before the fields in a row, and its pattern if only a space follows it."""
    first, meaning = cells[0], meaning_of(names[0])
    column = meaning and meaning.column
    is_time = re.match(DATE_START, first) or re.match(EPOCH, first)
    # After nvidia-smi's own stamp comes only AM, PM or a zone.
    if re.match(_LEADS["timestamp"], first) and (
        column not in ("ts", "date", None) or re.search(r":.* \d{4}[-/]", first)
    ):
        return "timestamp", _LEADS["timestamp"]
    # After a model's first word comes the rest of it, and after `GPU` its number.
    is_name = column in ("gpu_model", None) or re.match(r"(?i)gpu \d+$", first)
    if re.match(_LEADS["host"], (first_heading or "") if is_name else first) and not is_time:
        return "host", _LEADS["host"]
    unnamed = len(cells) == len(names) + 1 and cells[-1] and (is_time or first[:1].isalpha())
    on_header_too = first_heading is not None and re.sub(r"\d", "", first_heading) == re.sub(r"\d", "", first)
    if unnamed or (on_header_too and first and not meaning and not first.isdigit()):
        return "timestamp" if is_time else "host", None
    return None, None


def _check_width(given: list[str], rows: list[str], separator: str) -> None:
    widths = {len(cells_of(row, separator)) for row in rows}
    if widths and widths.isdisjoint((len(given), len(given) + 1)):
        raise UnreadableError(
            f"--fields names {len(given)} fields, but the lines have {max(widths)} fields. "
            "Give the list that followed --query-gpu="
        )


def _assume_fields(log: Log, rows: list[str]) -> list[str]:
    if rows and all(_COMMONEST_ROW.fullmatch(row.strip()) for row in rows[:-1] or rows):
        log.note(
            "no header, so the fields were taken as utilization.gpu,memory.used; --fields says otherwise"
        )
        return ["utilization.gpu", "memory.used"]
    raise UnreadableError(
        "this looks like nvidia-smi --query-gpu output, but no header names its fields. Pass the list that "
        "followed --query-gpu=, such as --fields timestamp,index,utilization.gpu,memory.used"
    )


def headings_in(log: Log) -> list[str]:
    """Those of a GPU log, for detection. Empty for any other file."""
    if log.is_parquet:
        return next((cells.names for cells in parquet_batches(log)), [])
    return log.options.field_names or _header_of(log)[1]


def _detect_smi(log: Log) -> bool:
    if log.is_parquet or not set(log.options.map or {}) <= set(COLUMNS):
        return False
    if names := [simplify(name) for name in headings_in(log)]:
        return any(map(_SMI_MEASURE.fullmatch, names)) and "pid" not in names
    written = [text for text in log.head[:40] if text.strip()]
    is_bare = [_BARE_ROW.match(text[:500]) is not None for text in written]
    has_header = any("," in text and not re.search(r"(^|,) *[\d\[]", text) for text in written[:5])
    return 3 * sum(is_bare) >= len(written) > 0 and not has_header and not log.options.map


def _read_table(log: Log) -> Iterator[Rows]:
    return with_scale_checked(log, _read_parquet(log) if log.is_parquet else read(log))


def _read_parquet(log: Log) -> Iterator[Rows]:
    for cells in parquet_batches(log):
        check(log, cells.names)
        yield Rows("gpu_samples", to_samples(replace(cells, rows=under_last_stamp(log, cells.rows))))


def read(log: Log, own: Mapping[str, str] = {}) -> Iterator[Rows]:
    layout = _Layout(**log.state["layout"]) if "layout" in log.state else _find_layout(log)
    log.decimal_comma = uses_decimal_comma(log, layout.separator)
    for block in log.blocks():
        if layout.lead_pattern:
            separated = TEXT.str.replace(layout.lead_pattern, f"${{1}}{layout.separator}${{2}}")
            block = Block.of(block.frame().with_columns(separated))
        if (rows := _plain_rows(log, layout, block)) is not None:
            yield Rows("gpu_samples", _samples(Cells(log, rows, layout.fields), own))
        else:
            yield from _read_mixed(log, layout, block.frame(), own)
        log.state["layout"] = asdict(layout)


def _plain_rows(log: Log, layout: _Layout, block: Block) -> pl.DataFrame | None:
    """The quick way, for a block of nothing but samples under at most one header."""
    first, *below = block.data[: 1 << 14].decode(errors="ignore").split("\n", 2)
    header = block.numbers[0] if layout.fields_in(log, first) == layout.fields else None
    block = block.after(header) if header else block
    if len(layout.fields) == 1 or not block.data:
        return None
    measures = [at for at, meaning in match(log, layout.fields).items() if meaning.column in (*MEASURES, "")]
    row = [] if log.decimal_comma or log.torn else "".join(below[:1]).split(layout.separator)
    numbers = [at for at, cell in enumerate(row) if at in measures and re.fullmatch(r" *[\d.]+", cell)]
    cells, others = split(block, layout.separator, len(layout.fields), numbers=numbers)
    probe = cells[str(measures[0])]
    has_gaps = cells["0"].has_nulls() and probe.has_nulls()  # such as a date line that a spreadsheet padded
    if len(others) or has_gaps or (probe.dtype == pl.String and distinct(probe).str.contains(_WORDS).any()):
        return None
    header = log.carried("header_line", pl.Series([header], dtype=pl.Int64), 0).item()
    return under_last_stamp(log, cells.with_columns(header_line=header))


def _read_mixed(log: Log, layout: _Layout, lines: pl.DataFrame, own: Mapping[str, str]) -> Iterator[Rows]:
    """A block with dates, errors, rules or several headers. A header may change `layout.fields`."""
    # A row that is cut short looks like a date line, but nvidia-smi writes its own dates with slashes.
    is_cut = TEXT.str.contains(r"^\s*\d{4}/\d\d/\d") & (layout.fields[0].lower() == "timestamp")
    cells = TEXT.str.replace_all(_COMMA_OF_DATE, "")
    has_cells = cells.str.strip_chars(f"{layout.separator} ").str.contains(layout.separator, literal=True)
    lines = dated(log, lines, is_row=is_cut | has_cells, parts=True)
    lines, headers = _with_headers(log, layout, lines)
    is_title = (pl.col("header_line") == 0) & (pl.col("header_line").max() > 0) & ~has_cells
    lines = lines.with_columns(passed_over=is_title | TEXT.str.contains(_DECORATION))
    for part in lines.partition_by("part", maintain_order=True):
        layout.fields = headers[part["header"][0]]
        below = part.filter(pl.col("line") != pl.col("header_line"))
        errors, rows = below.filter(IS_DRIVER_ERROR), below.filter(~IS_DRIVER_ERROR)
        log.reject_all(errors, pl.format("nvidia-smi reported an error instead of a sample: {}", TEXT))
        note = "titles, rules, comments and plain tables between the samples were passed over"
        rows = log.pass_over(rows, pl.col("passed_over"), note).drop("passed_over", "header", "part")
        earlier = pl.lit(log.state.get("last_us"), pl.Int64).cast(UTC_TIME)
        samples = _samples(cut(log, _padded(rows, layout), layout.fields, layout.separator), own)
        if len(errors):
            # An error has no time of its own, so it takes that of the sample above it, or its date line's.
            times = samples.select("line", ts="ts" if "ts" in samples else pl.lit(None, UTC_TIME))
            errors = errors.join_asof(times, on="line", check_sortedness=False)
            yield driver_events(errors.with_columns(stamp=pl.coalesce("ts", earlier, "stamp")))
        yield Rows("gpu_samples", samples)


def _with_headers(log: Log, layout: _Layout, lines: pl.DataFrame) -> tuple[pl.DataFrame, list[list[str]]]:
    """Adds each line's `header_line`, its `header` in the list, and a `part` that changes with that."""
    has_values = TEXT.str.contains(rf'[{layout.separator}][ "]*[\d\[]|^[ \d.]*(?:%|MiB|W)?$')
    headers, places = [layout.fields], {}
    for text in lines.filter(~has_values)["text"].unique():
        if fields := layout.fields_in(log, text):
            fields = layout.fields if layout.own_header and len(fields) == len(layout.fields) else fields
            headers += [] if fields in headers else [fields]
            places[text] = headers.index(fields)
    declared = lines["text"].replace_strict(places, default=None, return_dtype=pl.Int64)
    header_lines = log.carried("header_line", lines["line"].set(declared.is_null(), None), 0)
    header = declared.forward_fill().fill_null(0)
    return lines.with_columns(header_lines, header=header, part=header.rle_id()), headers


def _padded(rows: pl.DataFrame, layout: _Layout) -> pl.DataFrame:
    """A loop that prints `date` before nvidia-smi's output leaves the later GPUs' rows without it."""
    columns = (meaning and meaning.column for meaning in map(meaning_of, layout.fields))
    leading = list(takewhile(lambda column: column in ("ts", "date", "host"), columns))
    if "ts" not in leading:
        return rows
    lacking = len(layout.fields) - 1 - TEXT.str.count_matches(layout.separator, literal=True)
    is_short = (lacking == len(leading)) & ~TEXT.str.contains(_STARTS_AS_A_TIME)
    padding = layout.separator * len(leading)
    return rows.with_columns(text=pl.when(is_short).then(padding + TEXT).otherwise(TEXT))


def _samples(cells: Cells, own: Mapping[str, str]) -> pl.DataFrame:
    """On a last line with no line end, `6` where others say `65 %` is not a reading of 6."""
    log, last = cells.log, pl.col(str(len(cells.names) - 1))
    if log.torn:
        above = "\n".join(log.head[:-1][:50])
        may_be_empty = re.search(r'(?m)[,;\t]"*$', above) is not None
        rows = log.keep(cells.rows, (last.str.strip_chars() != "") | may_be_empty, "it is cut short")
        lost_unit = last.str.contains(r"[\d.]$") & (re.search(r"(?m)\d (%|MiB|W|MHz) *$", above) is not None)
        cells = Cells(log, rows.with_columns(pl.when(~lost_unit).then(last)), cells.names)
    return to_samples(cells, own)


def driver_events(errors: pl.DataFrame) -> Rows:
    """Lines that match `IS_DRIVER_ERROR`, each with its `stamp`, as events."""
    bus_id = TEXT.str.extract(r"(?i)([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.\d)")
    events = errors.select(
        "line",
        ts="stamp",
        gpu=bus_id.fill_null(TEXT.str.extract(r"(?i)for GPU ?([0-9a-f:.]*[0-9a-f])")),
        kind=pl.when(TEXT.str.contains(_LOST)).then(pl.lit("lost")).otherwise(pl.lit("error")),
        detail=TEXT.str.strip_chars().str.slice(0, 300),
    )
    return Rows("gpu_events", events)


NVIDIA_SMI = Format(
    "nvidia-smi-csv",
    "GPU",
    "nvidia-smi --query-gpu, with any fields",
    _recipes.GPU_SAMPLES,
    _detect_smi,
    _read_table,
    precedence=25,
    resumable=True,
    plain_start=re.compile(rb"timestamp(?=.*, (index|uuid),)(?=.*, utilization\.gpu)[ -~]*\n(?=\d{4}/)"),
)
TABLE = Format(
    "gpu-table",
    "Tables",
    "GPU samples, also from Grafana and Weights & Biases",
    "gpukit ingest gpu.csv --format gpu-table --map ts=TIME --map gpu=DEVICE --map util_pct=LOAD",
    lambda log: are_of_gpus(log, headings_in(log)),
    _read_table,
    precedence=-24,
)
