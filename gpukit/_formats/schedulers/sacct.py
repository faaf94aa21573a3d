"""Slurm's job history, as `sacct` prints it in text."""

import re
from collections.abc import Iterable, Iterator

import polars as pl

from gpukit import _recipes
from gpukit._errors import UnreadableError
from gpukit._formats import Format, Log, Rows, column
from gpukit._formats.numbers import ROUNDED, each_distinct, text_or_null
from gpukit._formats.schedulers import slurm_table as table
from gpukit._formats.schedulers import slurm_values as values
from gpukit._formats.schedulers.records import as_duration, job_rows, job_state, state_from_times
from gpukit._formats.schedulers.slurm_table import first_of, whole_numbers
from gpukit._formats.schedulers.slurm_values import duration_s, resources
from gpukit._thresholds import Thresholds

MAX_ARRAY_TASKS = 10_000
_MAX_TASKS_AT_ONCE = 1_000_000
_WHOLE_ID = r"^\d+(?:_\d+|\+\d+|_\[[\d,:%.-]+\]?\+?)?$"
_FORMATTED_ID = r"^(?:\d+[.,]00?|\d{1,3}(?:[.,' ]\d{3})+)$"
_NEVER_IN_STEPS = ("user", "uid", "partition", "timelimit", "timelimitraw")
_ADVICE = (
    "Otherwise check that slurm.conf lists gres/gpu in AccountingStorageTRES, "
    f"and export AllocTRES in full: {_recipes.JOBS}"
)
_TIMES = {"submit": "submitted_at", "eligible": "eligible_at", "start": "started_at", "end": "ended_at"}
_RUNAWAYS = "jobs still running long past their limit, counted up to it (see `sacctmgr show runawayjobs`)"
_HOUR_S = 3600
_FINAL_STATE = r"\b(?:COMPLETED|FAILED|CANCELLED|TIMEOUT)\b"
_STAMP = r"\dT\d\d:\d\d:\d\d"


def _accepts(names: set[str]) -> bool:
    # sacct has no column that is named after GPUs; a table that has one is somebody's own.
    telling = {"jobid", "jobidraw", "alloctres", "reqtres", "alloccpus", "elapsedraw"}
    return bool(names & telling) and not any(re.search("gpu|^gres$", name) for name in names)


_COLUMNS = table.Columns(
    command="sacct",
    used={
        "jobid": table.JOB_ID,
        "user": table.WORD,
        "state": table.STATE,
        "jobidraw": table.JOB_ID,
        "jobname": table.FREE_TEXT,
        "nodelist": table.HOSTS,
        **dict.fromkeys(_TIMES, table.TIME),
        **dict.fromkeys(("alloctres", "reqtres"), table.TRES),
        **dict.fromkeys(("partition", "allocgres", "reqgres"), table.WORDS),
        **dict.fromkeys(("cluster", "account", "qos", "reason", "timelimit", "timelimitraw"), table.WORD),
        **dict.fromkeys(("elapsed", "planned", "reqmem", "sluid"), table.WORD),
        **dict.fromkeys(("uid", "exitcode", "elapsedraw", "suspended", "restarts", "priority"), table.NUMBER),
        **dict.fromkeys(("nnodes", "allocnodes", "reqnodes", "ncpus", "alloccpus", "reqcpus"), table.NUMBER),
    },
    # The last two are headings that a fixed column cuts short.
    aliases={"reserved": "planned", "timelimitr": "timelimitraw", "allocnode": "allocnodes"},
    unused={
        r"\w*comment|constraints|extra|submitline|workdir|std(in|out|err)|container": table.FREE_TEXT,
        r"tresusage\w*|flags|licenses": table.WORDS,
        r"gid|associd|dbindex|ntasks|cputime(raw)?|\w+exitcode|(total|user|system)cpu": table.NUMBER,
        r"(ave|max|min|req|consumed|planned|resv|reservation|qos|wckey|derived)\w*": table.WORD,
        r"group|layout|blockid|mcslabel|failednode|originalsluid": table.WORD,
    },
    accepts=_accepts,
    looks_like_row=(
        rf"^\s*\d[\w.+\[\]%,-]*[\s|;,^#].*(?:{_FINAL_STATE}|{_STAMP}.*(?:{_STAMP}|Unknown))"
        rf"|^(?=.*{_FINAL_STATE}).*{_STAMP}|\bbilling=\d+,cpu=\d"
    ),
)


def read(log: Log) -> Iterator[Rows]:
    export = table.SlurmTable(log, _COLUMNS)
    has_id = bool(export.names & {"jobid", "jobidraw"})
    known_times = len(export.names & {"start", "end"}) + bool(export.names & {"elapsed", "elapsedraw"})
    if not has_id or known_times < 2:
        wanted = ["Submit", "Start", "End", "AllocTRES"] if has_id else ["JobID"]
        lacking = ", ".join(name for name in wanted if name.lower() not in export.names)
        raise UnreadableError(f"this sacct export lacks {lacking}. Export again with: {_recipes.JOBS}")
    if not export.names & {"submit", "eligible", "planned"}:
        log.warn(f"it has no Submit column, so waits are unknown. Export again with: {_recipes.JOBS}")
    return read_tables(log, export)


def read_tables(log: Log, tables: Iterable[pl.DataFrame]) -> Iterator[Rows]:
    return job_rows(log, _frames(log, tables), _ADVICE)


def _frames(log: Log, tables: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    seen: list[pl.DataFrame] = []  # what `_audit` needs of each job, in a few bytes
    owners = pl.Series(dtype=pl.UInt64)  # the hash of each step's job
    for written in tables:
        rows, steps = _jobs_and_steps(log, written)
        owner = steps.str.extract(r"^([\d_+]+)[.,]")
        owners.append(owner.hash().set(owner.is_null(), None))
        if len(rows := _with_times(log, rows, first=not seen)):
            jobs = _records(log, rows)
            overdue = rows["elapsed_s"] > jobs["time_limit_s"] + Thresholds.runaway_grace_s
            log.tally(_RUNAWAYS, overdue & (jobs["state"] == "running"))
            restarted = first_of(rows, "restarts").str.contains("^[1-9]")
            waited = jobs["submitted_at"] < jobs["started_at"]
            seen.append(
                jobs.select(pl.col("job_id").hash(), "started_at", restarted=restarted, waited=waited)
            )
            yield _with_array_tasks(log, jobs)
    if len(owners):
        log.note(f"job steps repeat their job's GPUs, and were passed over: {len(owners):,}")
    ids = pl.concat([owners.clear(), *(jobs["job_id"] for jobs in seen)])
    log.tally("jobs of which the export holds only steps, left out", ~owners.unique().is_in(ids.implode()))
    if seen:
        _audit(log, pl.concat(seen))


def _audit(log: Log, jobs: pl.DataFrame) -> None:
    """What only a whole export shows: lost attempts, and clipped times."""
    attempts = jobs.join(jobs.filter("restarted"), "job_id", "semi")["job_id"]
    if len(attempts) and not attempts.is_duplicated().any():
        log.warn("jobs were restarted, but their earlier attempts are missing. Export with -D")
    start = pl.col("started_at")
    clipped = jobs.filter("waited", start == start.min(), start.dt.second() == 0, start.dt.minute() % 15 == 0)
    if len(clipped) >= Thresholds.clipped_starts:
        log.warn("several jobs start at the export's very start, as -T makes them. Export without -T")


def _jobs_and_steps(log: Log, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """Steps repeat their job's GPUs. A narrow column or a spreadsheet can take the dot out of their id."""
    job_id, raw = pl.col("job_id"), pl.col("raw")
    rows = rows.with_columns(job_id=first_of(rows, "jobid", "jobidraw"), raw=first_of(rows, "jobidraw"))
    owned = [name for name in _NEVER_IN_STEPS if name in rows.columns]
    ownerless = pl.all_horizontal(pl.col(owned).is_null()) if owned else pl.lit(True)
    # A spreadsheet or pandas writes the id 1000 as 1000.0 or 1,000, which would pass for a step.
    for name in ("job_id", "raw"):
        if (formatted := rows[name].str.contains(_FORMATTED_ID)).any():
            plain = rows[name].str.replace_all(r"[.,]00?$|\D", "")
            is_job = (~ownerless if owned else pl.lit(formatted.all())) & formatted
            rows = rows.with_columns(pl.when(is_job).then(plain).otherwise(name))
    was_cut, rounded = job_id.str.ends_with("+"), job_id.str.contains(ROUNDED)
    if owned:
        bare = ownerless & (was_cut | rounded | (len(owned) > 1))
    else:
        bare = (was_cut | rounded) & first_of(rows, "jobname").is_in(["batch", "extern", "interactive"])
    dotted = pl.any_horizontal(pl.col("job_id", "raw").str.contains(r"^\d[\d_+]*[.,][^E]*$"))
    is_step = column(rows, dotted | (bare & job_id.str.contains(r"^\d")))
    uncut = pl.when(was_cut).then(pl.coalesce(raw, job_id)).otherwise(job_id)
    no_id = pl.format("its JobID is not a job id: '{}'", job_id.fill_null("").str.slice(0, 40))
    reason = pl.when(was_cut).then(pl.lit("its JobID is cut short; export with -P")).otherwise(no_id)
    jobs = rows.remove(is_step).with_columns(job_id=uncut)
    return log.keep(jobs, job_id.str.contains(_WHOLE_ID) | rounded, reason), rows["job_id"].filter(is_step)


def _records(log: Log, rows: pl.DataFrame) -> pl.DataFrame:
    job_id, raw = pl.col("job_id"), pl.col("raw")
    rows = rows.with_columns(
        hosts=values.host_lists(log, first_of(rows, "nodelist")),
        reported=each_distinct(first_of(rows, "state"), job_state, pl.String),
    )
    rows = rows.with_columns(started_at=pl.when(~_never_ran(rows)).then("started_at"))
    # A job that was cancelled or ran out of time has the exit code 0 too.
    failure = first_of(rows, "exitcode").str.extract("^0*([1-9])").cast(pl.Float64)
    rounded = rows["raw"].str.contains("[eE]")
    log.tally("JobIDRaw values in scientific notation, by which no GPU process can find its job", rounded)
    # From 26.05 on, a job's cgroup, and so its telemetry, carries the SLUID.
    aliases = [
        pl.when(raw != job_id, raw.str.contains("^[0-9]+$"), ~job_id.str.contains(r"\[")).then(raw),
        first_of(rows, "sluid"),
    ]
    minutes = whole_numbers(log, rows, "timelimitraw")
    return rows.select(
        "line",
        "job_id",
        *_TIMES.values(),
        **_sizes(log, rows),
        cluster=first_of(rows, "cluster"),
        # Through text, which is many times quicker than building lists that have NULLs.
        aliases=pl.concat_str(aliases, separator="|", ignore_nulls=True).replace("", None).str.split("|"),
        name=first_of(rows, "jobname"),
        user_name=first_of(rows, "user", "uid"),
        account=first_of(rows, "account"),
        # A job that waits may name several partitions.
        queue=first_of(rows, "partition").str.replace(",.*", ""),
        qos=first_of(rows, "qos"),
        priority=whole_numbers(log, rows, "priority"),
        state=pl.coalesce("reported", state_from_times(failure)),
        reason=text_or_null(pl.lit(first_of(rows, "reason"))),
        time_limit_s=duration_s(first_of(rows, "timelimit")).fill_null(minutes * 60),
        hosts=pl.when(pl.col("started_at").is_not_null()).then("hosts"),
    )


def _never_ran(rows: pl.DataFrame) -> pl.Expr:
    """A Start alone proves nothing: old versions, and `-T`, give one to jobs cancelled while they waited."""
    hosts = pl.col("hosts").list.len()
    unallocated = first_of(rows, "alloctres").is_null() & (hosts.fill_null(0) == 0)
    no_time = (pl.col("started_at") == pl.col("ended_at")) | (pl.col("elapsed_s") == 0)
    over = pl.col("ended_at").is_not_null()
    never_ran = (pl.col("reported") == "pending") | (hosts == 0) | (unallocated & no_time & over)
    return never_ran.fill_null(False)


def _sizes(log: Log, rows: pl.DataFrame) -> dict[str, pl.Series]:
    """What each job held; or, where it never ran, what it asked for."""
    held = resources(first_of(rows, "alloctres"), values.parse_tres)
    asked = resources(first_of(rows, "reqtres"), values.parse_tres)
    ran = rows["started_at"].is_not_null()

    def either(name: str) -> pl.Series:
        return held[name].fill_null(asked[name]).zip_with(ran, asked[name].fill_null(held[name]))

    def count(*names: str) -> pl.Series:
        return whole_numbers(log, rows, *names).replace(0, None)

    nodes = either("nodes").fill_null(count("nnodes", "allocnodes", "reqnodes"))
    nodes = nodes.fill_null(rows["hosts"].list.len().replace(0, None))
    cpus = either("cpus").fill_null(count("ncpus", "alloccpus")).fill_null(count("reqcpus"))
    gpus, model = either("gpus"), either("gpu_model")
    if {"allocgres", "reqgres"} & set(rows.columns):
        old_gpus, old_model = _gres_before_tres(rows, nodes)
        gpus = old_gpus.zip_with(gpus.fill_null(0) == 0, gpus)
        model = model.fill_null(old_model)
    # Old versions leave GPUs out of ReqTRES.
    requested = asked["gpus"].set(((asked["gpus"] == 0) & (gpus > 0)).fill_null(False), None)
    was_cut = first_of(rows, "alloctres", "reqtres").str.ends_with("+") & gpus.is_null()
    log.tally("jobs whose AllocTRES is cut short, which hides their GPUs; export with -P", was_cut)
    return {
        "gpus": gpus,
        "requested_gpus": requested,
        "gpu_model": model,
        "node_count": nodes,
        "cpus": cpus,
        "mem_mib": either("mem_mib").fill_null(_requested_memory(first_of(rows, "reqmem"), nodes, cpus)),
    }


def _gres_before_tres(rows: pl.DataFrame, nodes: pl.Series) -> tuple[pl.Series, pl.Series]:
    """AllocGRES is the job's total, and ReqGRES is per node unless it says otherwise."""
    allocation, request = (first_of(rows, name).fill_null("") for name in ("allocgres", "reqgres"))
    held, asked = (resources(cells, values.parse_gres) for cells in (allocation, request))
    is_total = request.str.contains("(?i)per_job") | asked["gpus"].eq_missing(0)
    total = asked["gpus"].zip_with(is_total, asked["gpus"] * nodes)
    gpus = held["gpus"].zip_with((held["gpus"].fill_null(0) > 0) | total.eq_missing(0), total)
    return gpus, held["gpu_model"].fill_null(asked["gpu_model"])


def _requested_memory(cells: pl.Series, nodes: pl.Series, cpus: pl.Series) -> pl.Series:
    """Before 21.08, ReqMem ends in n (per node) or c (per CPU)."""
    amount = each_distinct(cells, values.mebibytes, pl.Float64)
    per_node, per_cpu = (cells.str.ends_with(suffix).fill_null(False) for suffix in "nc")
    return (amount * nodes).zip_with(per_node, (amount * cpus).zip_with(per_cpu, amount))


def _with_array_tasks(log: Log, jobs: pl.DataFrame) -> pl.DataFrame:
    """Tasks that have not started share a row, such as `12_[3-9]`."""
    is_range = pl.col("job_id").str.contains("[", literal=True) & pl.col("started_at").is_null()
    ranges = jobs.filter(is_range)
    if not len(ranges):
        return jobs
    room, ids = _MAX_TASKS_AT_ONCE, []
    for job_id in ranges["job_id"]:
        tasks, total = values.array_tasks(job_id, max(min(MAX_ARRAY_TASKS, room), 1))
        surplus = total - len(tasks)
        log.tally(f"waiting array tasks left out, past the limit of {MAX_ARRAY_TASKS:,} a row", surplus)
        was_cut = "..." in job_id or not job_id.endswith("]")
        log.tally("array ranges that Slurm cut short; export with SLURM_BITSTR_LEN=0", was_cut)
        room -= len(tasks)
        ids.append(tasks or [job_id])
    tasks_frame = ranges.with_columns(job_id=pl.Series(ids)).explode("job_id")
    return pl.concat([jobs.filter(~is_range), tasks_frame]).sort("line", maintain_order=True)


def _with_times(log: Log, rows: pl.DataFrame, first: bool) -> pl.DataFrame:
    """Adds the times and `elapsed_s`, and rejects the rows that have an unreadable time."""
    cells = {name: table.time_cells(rows, name) for name in _TIMES}
    elapsed = whole_numbers(log, rows, "elapsedraw").fill_null(duration_s(first_of(rows, "elapsed")))
    span = elapsed + duration_s(first_of(rows, "suspended")).fill_null(0)

    # In the hour that daylight saving repeats, a job's other times say which reading is meant.
    submitted = log.times(cells["submit"])
    eligible = log.times(cells["eligible"], not_before=submitted)
    started = log.times(cells["start"], not_before=eligible.fill_null(submitted))
    earliest_end = started + as_duration((span - _HOUR_S / 2).clip(0).fill_null(0))
    ended = log.times(cells["end"], not_before=earliest_end.fill_null(submitted))
    if len(early := ((ended - started).dt.total_seconds() - span == _HOUR_S).arg_true()):
        later = log.times(cells["start"].gather(early), not_before=(ended - as_duration(span)).gather(early))
        started = started.scatter(early, later)

    times = dict(zip(_TIMES.values(), (submitted, eligible, started, ended), strict=True))
    unread = pl.coalesce(pl.when(times[ours].is_null()).then(cells[name]) for name, ours in _TIMES.items())
    rows = rows.with_columns(**times, elapsed_s=elapsed, unread=unread)
    bad = rows.drop_nulls("unread")
    if first and not log.torn and 2 * len(bad) > len(rows):
        raise UnreadableError(
            f"its times, such as {bad['unread'][0][:40]!r} on line {bad['line'][0]}, are not full dates. "
            f"Set SLURM_TIME_FORMAT and export again: {_recipes.JOBS}"
        )
    reason = pl.format("'{}' is not a full date; check SLURM_TIME_FORMAT", pl.col("unread").str.slice(0, 40))
    return log.keep(rows.with_columns(_derived(rows, as_duration(span))), pl.col("unread").is_null(), reason)


def _derived(rows: pl.DataFrame, span: pl.Series) -> Iterator[pl.Expr]:
    """Times that the export lacks but implies."""
    if "start" not in rows.columns:
        yield (pl.col("ended_at") - span).alias("started_at")
    if "end" not in rows.columns:
        going = first_of(rows, "state").str.contains("(?i)^(running|suspended|r$|s$)").fill_null(False)
        yield pl.when(~going).then(pl.col("started_at") + span).alias("ended_at")
    if "eligible" not in rows.columns and "planned" in rows.columns:
        yield (pl.col("started_at") - as_duration(duration_s(rows["planned"]))).alias("eligible_at")


FORMAT = Format(
    "sacct",
    "Jobs",
    "Slurm job history",
    _recipes.JOBS,
    _COLUMNS.detect,
    read,
    precedence=-11,
    plain_start=re.compile(rb"[A-Za-z|]+\n(?=.*\dT\d\d:)"),
)
