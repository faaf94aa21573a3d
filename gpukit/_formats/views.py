"""Files that a reader sees rewritten.

Under pdsh or `srun -l`, each line is behind a `host: ` or a `3: `, and a reader gets one host's lines.
A table between blanks, in Markdown, or with a row for each metric reaches its reader as an ordinary one.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

import polars as pl

from gpukit._errors import UnreadableError
from gpukit._formats.blocks import TEXT, Block, spooled
from gpukit._formats.log import Log, Memory
from gpukit._formats.table import SEPARATORS, cells_of, cut, separator_of

# Words that tools themselves put before a colon are not hosts.
_PREFIX = r"^(?: *(\d+)|([A-Za-z0-9][\w.-]*)):(?: |$)"
_TOOL_WORD = r"(?i)^(?:device|avg-cpu|average|time|timestamp|date|step|error|warning|info)$"
_BARE = TEXT.str.strip_chars(" |")
# Ways to put tabs between a table's cells, the safest first.
_TABBED = (
    pl.when(TEXT.str.starts_with("|")).then(_BARE.str.replace_all(r" *\| *", "\t")).otherwise(TEXT),
    _BARE.str.replace_all(" {2,}", "\t"),
    _BARE.str.replace_all(" +", "\t"),
    _BARE.str.replace_all(" +", "\t").str.replace_all(r"(\d[-/.]\d+)\t(\d\d?:)", "$1 $2"),
)
_METRIC = re.compile(r"_?(?:metric|field|measurement|variable|key)(?:.?name)?|__name__")
MAX_METRIC_ROWS, MAX_METRICS = 20_000_000, 200


def first_host(log: Log) -> Log | None:
    """The head of a prefixed log as its most frequent host wrote it; None if it has no prefixes."""
    written = [text for text in log.head[:200] if text.strip()]
    if 2 * sum(re.match(_PREFIX, text) is not None for text in written) < len(written):
        return None
    lines = _label(_head(log))
    labels = lines["label"].drop_nulls()
    return _View(log, [_lines_of(lines.lazy(), labels.mode().sort()[0])]) if len(labels) else None


def split_by_host(log: Log) -> Iterator[tuple[str, Log]]:
    """Each prefix with a log of its own lines. Lines with no prefix, such as dates, go to all of them."""
    with spooled(_label(chunk).sort("label", "line") for chunk in log.chunks()) as files:
        labels = pl.scan_parquet(files, glob=False).select(pl.col("label").drop_nulls().unique().sort())
        for label in labels.collect()["label"]:
            yield label, _View(log, (_lines_of(pl.scan_parquet(file, glob=False), label) for file in files))


def _label(lines: pl.DataFrame) -> pl.DataFrame:
    label = pl.coalesce(TEXT.str.extract_groups(_PREFIX).struct.unnest())
    lines = lines.with_columns(label=pl.when(~label.str.contains(_TOOL_WORD)).then(label))
    bare = pl.when(pl.col("label").is_null()).then("text").otherwise(pl.col("text").str.replace(_PREFIX, ""))
    return lines.with_columns(pl.col("line").cast(pl.Int64), text=bare)


def _lines_of(lines: pl.LazyFrame, label: str) -> pl.DataFrame:
    is_its = (pl.col("label") == label) | pl.col("label").is_null()
    return lines.filter(is_its).sort("line").select("line", "text").collect()


def _head(log: Log) -> pl.DataFrame:
    return pl.DataFrame([log.head_numbers, log.head], {"line": pl.Int64, "text": pl.String}, orient="col")


def as_ordinary_table(log: Log, *, whole: bool) -> Log | None:
    """None unless it is a table of another shape. Without `whole`, only the head is read."""
    if log.is_parquet:
        return None
    is_written, chunks = TEXT.str.contains(r"\w"), log.chunks() if whole else iter([_head(log)])
    head, chunks = _head(log).filter(is_written).head(40), (lines.filter(is_written) for lines in chunks)
    header = next(iter(head["text"]), "")
    names = [name.lower().replace("_value", "value") for name in cells_of(header, separator_of(header))]
    if "value" in names and (metric := next(filter(_METRIC.fullmatch, names), None)):
        return _View(log, [_by_metric(log, chunks, head.row(0), names.index(metric), names.index("value"))])
    if 2 * head["text"].str.contains(f"^[^|].*[{SEPARATORS}]").sum() < len(head):
        for tabbed in _TABBED:
            gaps = head.select(tabbed).to_series().str.count_matches("\t")
            if len(gaps) > 1 and gaps[0] and (gaps == gaps[0]).mean() >= 0.8:
                return _View(log, (lines.with_columns(text=tabbed) for lines in chunks))
    return None


def _by_metric(
    log: Log, chunks: Iterator[pl.DataFrame], header: tuple[int, str], metric: int, value: int
) -> pl.DataFrame:
    """A column for each metric. Those of one sample may lie anywhere, so the file is held in memory."""
    names, parts = cells_of(header[1], separator := separator_of(header[1])), []
    for lines in chunks:
        parts.append(cut(log, lines.filter(header[1] != TEXT), names, separator).rows.drop("text"))
        if sum(map(len, parts)) > MAX_METRIC_ROWS or parts[-1][str(metric)].n_unique() > MAX_METRICS:
            limits = f"{MAX_METRIC_ROWS:,} rows or {MAX_METRICS} metrics"
            raise UnreadableError(f"it has a row for each metric, and passes the limit of {limits}. Split it")
    rows, name = pl.concat(parts), " " + pl.col(str(metric)).fill_null("")  # apart from our own columns
    labels = {str(at): one for at, one in enumerate(names) if at not in (metric, value)}
    for at in [at for at, one in labels.items() if one.lower() == "unit"]:
        name += (" (" + pl.col(at).replace("", None) + ")").fill_null("")
        del labels[at]
    rows = rows.with_columns(pl.min("line").over(*labels or [1]).alias("first"), metric=name)
    rows = log.keep(rows, pl.struct("first", "metric").is_first_distinct(), "repeats an earlier row's metric")
    wide = rows.pivot("metric", index=["first", *labels], values=str(value))
    texts = wide.select(pl.concat_str(pl.exclude("first").fill_null(""), separator="\t")).to_series()
    names = [*labels.values(), *wide.columns[len(labels) + 1 :]]
    return pl.DataFrame({"line": [header[0], *wide["first"]], "text": ["\t".join(names), *texts]})


class _View(Log):
    def __init__(self, whole: Log, chunks: Iterable[pl.DataFrame]) -> None:
        super().__init__(whole.path, whole.options, whole.name, Memory(remarks=whole.memory.remarks))
        self.rejects, self._whole, rest = whole.rejects, whole, filter(len, chunks)
        first = next(rest, pl.DataFrame(schema=["line", "text"]))
        self._chunks = chain([first], rest)
        self.head_numbers, self.head = first["line"][:2000].to_list(), first["text"][:2000].to_list()
        self.head_text = "\n".join(self.head)

    def blocks(self) -> Iterator[Block]:
        self.memory.clock = self._whole.memory.clock
        self.memory.clock.repeated_hours = {}
        for lines in filter(len, self._chunks):
            is_last = lines["line"][0] > self._whole.memory.position.line
            self.memory.position.torn = self._whole.torn and is_last
            yield Block.of(lines)

    def pieces(self, size: int) -> Iterator[bytes]:
        return (block.data for block in self.blocks())
