"""A table of jobs, from any scheduler or a published trace."""

from collections.abc import Iterable, Iterator

import polars as pl

from gpukit._formats import Format, Log, Rows
from gpukit._formats.clock import UTC_TIME
from gpukit._formats.numbers import each_distinct
from gpukit._formats.schedulers import records
from gpukit._formats.schedulers.records import TIMES, as_duration
from gpukit._formats.schedulers.slurm_values import host_lists, parse_tres, resources
from gpukit._formats.tables.generic import GenericTable, as_text, as_time, counting_repeats
from gpukit._site import to_moment

_HELD, _ASKED = "(alloc|allocated|used|assigned)", "(req|requests?|requested|plan|limit)"


def _event(*words: str) -> str:
    """The headings of a time, such as `time_start` or `Started (UTC)`, for each word in turn."""
    return " ".join(f"(job|time|date)?({word})(date)?(time|timestamp|ts|at|on)?(utc)?" for word in words)


def counts_of(thing: str, *qualifiers: str) -> str:
    """The headings of a count of things, such as `num_gpus_alloc`, for each qualifier in turn."""
    count = f"(n|num|numberof|noof|total)?{thing}s?(num|count|cnt)?"
    return " ".join(f"{word}{count}|{count}{word}" for word in qualifiers)


# In the order of choice. A heading that reads two ways goes to the number first, if it holds numbers.
_SYNONYMS = {
    "job_id": "(slurm|pbs|lsf|local)?job(id|number|num|no)(raw)? idjob job id (pod|instance|task)(id|sn)",
    "submitted_at": _event("submit|submitted|submission|queued|enqueued?|arrival", "creat(ed?|ion)|[cq]time"),
    "eligible_at": _event("eligible"),
    "started_at": _event("start|started|begin", "scheduled|dispatch|launch"),
    "ended_at": _event("end|ended|finish|finished|completion", "completed?|deletion|stop"),
    "gpus_per_node": "n?(um)?gpus?pernode (req)?gres(req)?|trespernode",
    "gpus": counts_of("(gpu|accelerator)", _HELD, "") + " allocgres|gresalloc",
    "requested_gpus": counts_of("gpu", _ASKED),
    "gpu_share": "gpumilli",
    "workers": "numinst|instnum|workernum",
    "node_count": counts_of("node", _HELD, "", _ASKED),
    "cpus": counts_of("(cpu|core)", _HELD, "", _ASKED) + " cpumilli",
    "mem_mib": f"{_ASKED}?mem(ory)?{_ASKED}?[kmgt]i?b",
    "run_s": "(job|total)?(runtime|run|duration|elapsed(time|raw)?|executiontime|wall(time|clock)used)",
    "time_limit_s": f"timelimit {_ASKED}(wall)?time|wall(time|clock){_ASKED}?",
    "queue_wait_s": "eligiblewait",
    "submit_wait_s": "(queued?|total)?(wait(ing)?(time)?|pendingtime) queue(ing)?(time|delay) queue",
    "exit_code": "exit(code|status)",
    "name": "(job|pod)name",
    "user_name": "user(name)?(id|genid|hash)? iduser|owner|uid|submitter",
    "account": "(account|project)(name)?(id|genid)? team|group|org|organi[sz]ation",
    "queue": "(partition|queue)(name)? vc|virtualcluster|namespace",
    "state": "(job|final)?(state|status) (pod)?phase|result",
    "gpu_model": "gpu(type|model|name|spec)",
    "hosts": "(node|host)(list|names?|s)?",
    "tres": "alloctres|tresalloc reqtres|tresreq",
}
TABLE = GenericTable(
    "jobs-table",
    texts=(
        *("job_id", "name", "user_name", "account", "cluster", "pool", "queue", "qos"),
        *("state", "reason", "gpu_model", "tres"),
    ),
    numbers=(
        *("gpus", "requested_gpus", "node_count", "cpus", "mem_mib", "time_limit_s", "priority"),
        *("submit_wait_s", "queue_wait_s", "run_s", "gpus_per_node", "gpu_share", "workers", "exit_code"),
    ),
    others=(*TIMES, "hosts"),
    needs=(("submitted_at", "started_at"),),
    synonyms=_SYNONYMS,
    usual=("job_id", "submitted_at", "started_at", "ended_at", "gpus"),
)


def detect(log: Log) -> bool:
    """A start and an end alone might be any events."""
    present = TABLE.present(log)
    of_jobs = present & {"submitted_at", "job_id", "gpus", "requested_gpus", "node_count", "user_name"}
    return bool(present & set(TABLE.needs[0]) and of_jobs and len(present) > 1)


def read_jobs(log: Log, tables: Iterable[pl.DataFrame]) -> Iterator[Rows]:
    """Job records from rows that have any of the table's columns."""
    jobs = records.job_rows(log, (_records(log, rows) for rows in tables), "Otherwise add --map gpus=COLUMN")
    repeats = "rows with the job_id and start of another, of which only one counts"
    return counting_repeats(log, jobs, repeats, "started_at", "cluster", "job_id")


def _records(log: Log, rows: pl.DataFrame) -> pl.DataFrame:
    present = set(rows.columns)
    if "job_id" not in present:
        log.note("with no job_id, jobs are named after their lines, and overlapping exports count twice")
        rows = rows.with_columns(job_id=pl.format("{}:{}", pl.lit(log.name), "line"))
    rows = rows.with_columns(
        pl.lit(None, pl.Float64 if name in TABLE.numbers else pl.String).alias(name)
        for name in TABLE.columns
        if name not in rows
    )
    rows = log.keep(rows, pl.col("job_id").is_not_null(), "has no job_id")
    rows = rows.with_columns(named=each_distinct(rows["state"], _state_named, pl.String))
    rows = _with_stand_ins(log, _with_times(log, rows), present)
    rows = log.keep(rows, pl.coalesce(TIMES[:3]).is_not_null(), "has neither a submit time nor a start time")
    return _with_sizes(log, _with_states(log, rows)).with_columns(hosts_in(log, rows["hosts"]))


def _with_times(log: Log, rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.with_columns(earlier=pl.lit(None, UTC_TIME))
    for name in TIMES:
        # Traces write -1 or 0 for what never happened.
        written = as_time(rows[name])
        count = written.cast(pl.String).cast(pl.Float64, strict=False)
        unset = (count == -1) | ((count == 0) & (rows["earlier"].cast(pl.Int64) > 0))
        written = written.set(unset.fill_null(False), None)
        rows = rows.with_columns(log.times(written, not_before=rows["earlier"]).alias(name), written=written)
        reason = pl.format(f"{name} is '{{}}', which is not a time", "written")
        rows = log.keep(rows, pl.col(name).is_not_null() | pl.col("written").is_null(), reason)
        rows = rows.with_columns(earlier=pl.coalesce(name, "earlier"))
    if not (rows["earlier"] < records.REAL_DATES_FROM).all() or not rows["earlier"].count():
        return rows
    if log.options.start is None:
        log.note("its times count from zero, so they show as dates in 1970; --start gives the date of zero")
        return rows
    zero = to_moment(log.options.start, log.zone, "start")
    return rows.with_columns(pl.col(TIMES) + pl.duration(seconds=int(zero.timestamp())))


def _with_stand_ins(log: Log, rows: pl.DataFrame, present: set[str]) -> pl.DataFrame:
    """Times that no column gives, but that follow from a wait or a run time."""
    submitted, eligible, started, ended = map(pl.col, TIMES)
    wait, queue_wait, run = (as_duration(rows[name]) for name in ("submit_wait_s", "queue_wait_s", "run_s"))
    if "started_at" not in present:
        if "submit_wait_s" in present:
            rows = rows.with_columns(started_at=submitted + wait)
        elif {"ended_at", "run_s"} <= present:
            rows = rows.with_columns(started_at=pl.when(pl.col("run_s") > 0).then(ended - run))
        elif "run_s" in present:
            log.warn("it has no start times, so waits are unknown, and jobs are shown to start at once")
            rows = rows.with_columns(started_at=submitted, submitted_at=pl.lit(None, UTC_TIME))
        else:
            log.warn("it has no start times, so waits and allocation are unknown. Map started_at")
    if not present & {"ended_at", "run_s"} and rows["started_at"].count():
        log.warn("it has no end times, so no job seems to have ended. Map ended_at or run_s")
    return rows.with_columns(
        submitted if "submitted_at" in present else (started - wait).alias("submitted_at"),
        eligible.fill_null(started - queue_wait),
        ended.fill_null(pl.when(pl.col("named").ne_missing("running")).then(started + run)),
    )


def _state_named(text: str) -> str | None:
    # Only in Slurm does a stopped job keep its GPUs.
    state = records.job_state(text.lower().replace("stopped", "cancelled"))
    return None if state == "unknown" else state


def _with_states(log: Log, rows: pl.DataFrame) -> pl.DataFrame:
    for state in rows.filter(pl.col("named").is_null())["state"].drop_nulls().unique().sort().head(5):
        log.note(f"the state {state[:40]!r} is not one that gpukit knows, and was inferred from the times")
    # A trace of pods gives the phase that each was in when it was deleted.
    outdated = pl.col("named").is_in(["pending", "running"]) & pl.col("ended_at").is_not_null()
    expected = (
        (rows["named"] == "pending") & rows["started_at"].is_not_null() & rows["ended_at"].is_not_null()
    )
    log.tally("waiting jobs with a start and an end, which squeue only expects", expected)
    rows = rows.with_columns(pl.when(~expected.fill_null(False)).then(pl.col(TIMES[2:])))
    log.state["has_starts"] = log.state.get("has_starts") or rows["started_at"].count() > 0
    unnamed = records.state_from_times(rows["exit_code"]) if log.state["has_starts"] else pl.lit("unknown")
    return rows.with_columns(state=pl.coalesce(pl.when(~outdated).then("named"), unnamed))


def _with_sizes(log: Log, rows: pl.DataFrame) -> pl.DataFrame:
    """A trace may give each worker's GPUs, and a part of a card in a column of its own."""
    workers = pl.col("workers").fill_null(1)
    each = workers * pl.when(pl.col("gpu_share") > 0).then("gpu_share").otherwise(1)
    listed = resources(rows["tres"].str.extract(r"(.*(?:cpu=|gres).*)"), parse_tres)["gpus"]
    by_node = pl.col("gpus_per_node") * pl.col("node_count")
    rows = rows.with_columns(pl.col("gpus", "requested_gpus") * each, pl.col("cpus", "mem_mib") * workers)
    # A job that never ran was allocated no GPUs, but asked for some.
    allocated = pl.when((pl.col("gpus") > 0) | pl.col("started_at").is_not_null()).then("gpus")
    rows = rows.with_columns(gpus=pl.coalesce(allocated, "requested_gpus", "gpus", by_node, listed))
    overruns = (rows["ended_at"] - rows["started_at"]).dt.total_seconds() > 2 * rows["time_limit_s"] + 600
    if 4 * overruns.sum() > overruns.count():
        log.warn("many jobs ran far past their time limit, so it cannot be in seconds, and was left out")
        return rows.with_columns(time_limit_s=pl.lit(None, pl.Float64))
    return rows


def hosts_in(log: Log, cells: pl.Series) -> pl.Series:
    if isinstance(cells.dtype, pl.List) and not cells.dtype.inner.is_nested():
        return cells.cast(pl.List(pl.String))
    # A list that was saved as text: [a, b] or ['a', 'b'].
    text = as_text(cells).replace("None assigned", None).str.replace(r"^\[(.*)\]$", "$1")
    return host_lists(log, text.str.replace_all(r"""['";|\s]+""", ","))


FORMAT = Format(
    TABLE.name,
    "Tables",
    "Jobs",
    "gpukit ingest jobs.csv --format jobs-table --map job_id=ID --map submitted_at=SUBMIT "
    "--map started_at=START --map ended_at=END --map gpus=GPUS",
    detect,
    lambda log: read_jobs(log, TABLE.read(log)),
    precedence=-21,
)
