"""dcgm-exporter's metrics: scrapes of /metrics, and the answers to Prometheus queries."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl
from msgspec import Struct

from gpukit._errors import UnreadableError
from gpukit._formats import NO_HOST, TEXT, Format, Log, Rows, before, column, not_a_row
from gpukit._formats.blocks import spooled
from gpukit._formats.gpu.dcgm import PER_CARD, column_of, in_our_units, xid_events
from gpukit._formats.json_stream import is_json, objects
from gpukit._formats.numbers import each_distinct
from gpukit._formats.schedulers.records import card_share
from gpukit._formats.ticks import dated_lines, numbered_ticks, tick_times, whole_ticks

_SAMPLE = (
    r"^(?P<name>[A-Za-z_:][\w:]*) ?(?:\{(?P<labels>.*)\} ?| )"
    r"(?P<value>[^\s{}]+)(?: (?P<epoch>\d+(?:\.\d+)?))?$"
)
_LABEL = re.compile(r'(\w+) ?= ?"((?:[^"\\]|\\.)*)"')
_COMPLAINT = re.compile(rb'"(?:error":|warnings": ?\[)\s*"((?:[^"\\]|\\.){1,300})')
BATCH_POINTS = 500_000
_POINTS = pl.Schema({"line": pl.Int64, "epoch": pl.Float64, "value": pl.String})
_EXPORTER = "dcgm-exporter"
# What a series' labels say of its device and its workload.
_TEXT_LABELS = ("host", "gpu", "gpu_uuid", "instance", "gpu_model", "job_id", "pod_uid")
_LABELS = pl.Schema(dict.fromkeys(_TEXT_LABELS, str) | {"gpu_share": float})
_CARD = ("host", "gpu", "gpu_uuid")
_DEVICE = pl.concat_str("gpu", "instance", separator="/", ignore_nulls=True)


def _labels_of(log: Log, written: Mapping[str, object]) -> dict[str, Any]:
    labels = {name.lower(): str(value).strip() for name, value in written.items() if value not in (None, "")}

    def first(*names: str) -> str | None:
        return next((labels[name] for name in names if name in labels), None)

    uuid = first("uuid")
    # Prometheus may have put the exporter's own pod in `pod`, and moved the workload's.
    pod = first("exported_pod", "pod_name", "pod")
    namespace = first("exported_namespace", "pod_namespace", "namespace")
    pod = None if pod is None or _EXPORTER in pod else f"{namespace or 'default'}/{pod}"
    names = [labels.get(name, "") for name in ("kubernetes_node", "node", "hostname", "instance")]
    hosts = (re.sub(r":\d+$", "", name) for name in names)
    host = next((name for name in hosts if not re.match(NO_HOST, name)), None)
    if host and uuid and _EXPORTER in host:
        log.warn(
            "hosts are named after the exporter's pods. Set NODE_NAME in the exporter to join them to jobs"
        )
        host = log.state.setdefault("hosts", {}).setdefault(uuid, host)
    gpu = first("gpu", "device", "uuid")
    if not host and uuid and log.state.setdefault("cards", {}).setdefault(gpu, uuid) != uuid:
        log.warn("several machines call themselves localhost, so only UUIDs tell their GPUs apart")
        gpu = uuid
    return {
        "host": host,
        "gpu": gpu,
        "gpu_uuid": uuid,
        "instance": first("gpu_i_id"),
        "gpu_model": first("modelname"),
        "gpu_share": card_share(profile) if (profile := first("gpu_i_profile")) else None,
        "job_id": first("hpc_job") or pod,
        "pod_uid": first("pod_uid", "exported_pod_uid") if pod else None,
    }


def _rows_of(log: Log, points: pl.DataFrame) -> Iterator[Rows]:
    """`points` has `line`, `ts`, the `_LABELS`, `field`, `value`, and the `moment` of sampling."""
    if points.is_empty():
        return
    device = ("moment", *_CARD, "instance")
    fields = points["field"].unique().sort()
    # A device has a series for each workload on it, so its labels alone identify nothing.
    wide = points.with_columns(pl.when(field=field).then("value").alias(field) for field in fields)
    samples = wide.group_by(device).agg(
        pl.col("line", "ts").min(),
        pl.col("gpu_model", "gpu_share").first(ignore_nulls=True),
        pl.col(list(fields)).max(),
    )
    samples = _with_slices(in_our_units(log, samples.sort("moment", "line")))
    yield Rows("gpu_samples", samples)
    yield Rows("gpu_events", xid_events(log, samples))
    labelled = points.drop_nulls("job_id").group_by(*device, "job_id")
    jobs = labelled.agg(pl.col("line", "ts").min(), pl.col("pod_uid").max()).sort("moment", "line")
    yield Rows("gpu_processes", jobs.with_columns(_DEVICE))


def _with_slices(samples: pl.DataFrame) -> pl.DataFrame:
    """Under MIG, GPU_UTIL is 0 or absent, and every instance repeats the whole card's power."""
    if not samples["instance"].count():
        return samples
    of_card = pl.col(PER_CARD)
    once = pl.when((of_card.is_not_null().cum_sum() == 1).over("moment", *_CARD)).then(of_card)
    whole = pl.when(pl.col("instance").is_null()).then(pl.col("util_pct", "mem_io_pct"))
    return samples.with_columns(_DEVICE, once, whole)


def read_scrapes(log: Log) -> Iterator[Rows]:
    for points in whole_ticks(_with_moments(log, _points(log, lines)) for lines in dated_lines(log)):
        yield from _rows_of(log, points)


def _points(log: Log, lines: pl.DataFrame) -> pl.DataFrame:
    lines = lines.filter(~TEXT.str.starts_with("#"))
    lines = lines.with_columns(TEXT.str.extract_groups(_SAMPLE).struct.unnest())
    whole = pl.col("name").is_not_null() & ~pl.col("labels").fill_null("").str.contains(r"(?i)dcgm_\w+\{")
    lines = log.keep(lines, whole, not_a_row("dcgm-exporter"))
    fields = each_distinct(lines["name"], column_of, pl.String)
    lines = lines.with_columns(pl.col("labels").fill_null(""), field=fields).drop_nulls("field")
    spellings = lines["labels"].unique(maintain_order=True)
    labels = [_labels_of(log, dict(_LABEL.findall(text))) for text in spellings]
    lines = lines.join(pl.DataFrame(labels, _LABELS).with_columns(spellings), "labels", maintain_order="left")
    lines = log.keep(lines, pl.col("gpu").is_not_null(), "has no gpu or UUID label")
    return lines.with_columns(log.numbers(lines["value"]))


def _with_moments(log: Log, points: pl.DataFrame) -> pl.DataFrame:
    """A scrape ends where a device's metric comes again, unless at once and for another workload."""
    name = pl.concat_str("name", "host", "gpu", "instance", separator=" ", ignore_nulls=True)
    series, labels = column(points, name), points["labels"]
    shared = series.eq_missing(before(log, "series", series)) & labels.ne_missing(
        before(log, "labels", labels)
    )
    points = numbered_ticks(log, points, series.set(shared, None))
    own = log.times(points["epoch"].cast(pl.Float64, strict=False))
    times = own.fill_null(tick_times(log, points, points["opens"]))
    moments = pl.coalesce(own.cast(pl.Int64), "tick")
    return points.select("line", "tick", "field", "value", *_LABELS, ts=times, moment=moments)


def detect_prometheus(log: Log) -> bool:
    answer = r'"resultType"\s*:\s*"(vector|matrix)"|"result"\s*:\s*\[\s*\{\s*"metric"|"errorType"\s*:'
    return log.has(answer) and is_json(log)


def read_prometheus(log: Log) -> Iterator[Rows]:
    """A device's metrics lie far apart in the file, so points wait on disk until all have been seen."""
    known: list[dict[str, Any]] = []
    with spooled(_batches(log, known)) as files:
        for complaint in _complaints(log):
            if not files:
                raise UnreadableError(f"Prometheus answered: {complaint}. Correct or narrow the query")
            log.warn(f"samples may be missing, since Prometheus answered: {complaint}")
        if not files:
            raise UnreadableError(
                "it holds none of the DCGM metrics that gpukit reads. Query the raw series, as in "
                '{__name__=~"DCGM_FI_.+"}. Where a function dropped the name, give it with --fields'
            )
        series = pl.DataFrame(known, {"line": pl.Int64, "field": pl.String, "count": pl.Int64, **_LABELS})
        cards = series.group_by("host", "gpu", maintain_order=True).agg("line", pl.sum("count"))
        for _, batch in cards.group_by(pl.col("count").cum_sum() // BATCH_POINTS, maintain_order=True):
            wanted = pl.col("line").is_in(batch["line"].explode().implode())
            points = pl.scan_parquet(files, glob=False).filter(wanted).collect()
            points = points.join(series, "line", maintain_order="left")
            points = points.with_columns(log.numbers(points["value"]), ts=log.times(points["epoch"]))
            yield from _rows_of(log, points.with_columns(moment="ts"))


def _complaints(log: Log) -> list[str]:
    """Errors and warnings, which a loop may have appended after any answer."""
    found = (text for piece in log.pieces(1 << 24) for text in _COMPLAINT.findall(piece))
    return list(dict.fromkeys(text.decode(errors="replace") for text in found))[:5]


class _Series(Struct):
    metric: dict[str, Any]
    values: list[tuple[float, str | float]] | None = None
    value: tuple[float, str | float] | None = None


def _batches(log: Log, known: list[dict[str, Any]]) -> Iterator[pl.DataFrame]:
    """Frames of `_POINTS`. `known` gathers the facts of each series, whose number is its `line`."""
    columns: dict[str, list[Any]] = {name: [] for name in _POINTS}
    for number, series in objects(log, "data.result.item", _Series):
        labels, pairs = _labels_of(log, series.metric), [series.value] if series.value else series.values
        name = series.metric.get("__name__") or (log.options.field_names or [""])[0]
        if not (field := column_of(str(name))):
            log.note("only the metrics that have a column in gpu_samples were read")
        elif labels["gpu"] is None or pairs is None:
            advice = "query it without aggregating"
            log.reject(number, f"series {number} has no gpu or UUID label, or no values; {advice}")
        elif pairs:
            known.append(labels | {"line": number, "field": field, "count": len(pairs)})
            columns["line"] += [number] * len(pairs)
            columns["epoch"] += [epoch for epoch, _ in pairs]
            columns["value"] += [value for _, value in pairs]
        if len(columns["line"]) >= BATCH_POINTS:
            yield pl.DataFrame(columns, _POINTS, strict=False)
            columns = {name: [] for name in _POINTS}
    yield from filter(len, [pl.DataFrame(columns, _POINTS, strict=False)])


SCRAPES = Format(
    "dcgm-exporter",
    "GPU",
    "Scrapes of dcgm-exporter",
    "while sleep 60; do date -Is; curl -s localhost:9400/metrics; done >> $(hostname -s).prom",
    lambda log: log.has(r'(^|\s)dcgm_\w+\{[^}\n]*\b(gpu|uuid)="'),
    read_scrapes,
    precedence=30,
)
PROMETHEUS = Format(
    "prometheus",
    "GPU",
    "DCGM's metrics, from a Prometheus query",
    "curl -sG PROMETHEUS/api/v1/query_range --data-urlencode 'query={__name__=~\"DCGM_FI_.+\"}' "
    "-d start=$(date -d '7 days ago' +%s) -d end=$(date +%s) -d step=300 > dcgm.json",
    detect_prometheus,
    read_prometheus,
    precedence=30,
)
