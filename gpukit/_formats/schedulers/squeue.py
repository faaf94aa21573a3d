"""`squeue`: the GPUs that jobs hold and wait for at a moment. It gives no job history."""

from collections.abc import Iterable, Iterator

import polars as pl

from gpukit import _recipes
from gpukit._errors import UnreadableError
from gpukit._formats import Format, Log, Rows
from gpukit._formats.json_stream import lists, paths_in, place_of
from gpukit._formats.numbers import each_distinct
from gpukit._formats.schedulers import slurm_table as table
from gpukit._formats.schedulers import slurm_values as values
from gpukit._formats.schedulers.listings import Listings
from gpukit._formats.schedulers.records import MAX_GPUS, job_state
from gpukit._formats.schedulers.slurm_table import first_of
from gpukit._formats.schedulers.slurm_values import parse_gres, parse_tres, resources

_ONLY_IN_SQUEUE = {"st", "time", "nodelist(reason)", "tres_alloc", "tres_per_node", "tres_per_job"}
_JSON_PATHS = {
    **{name: name for name in ("partition", "tres_per_node", "tres_per_job")},
    "jobid": "job_id",
    "tasks": "array_task_string",
    "state": "job_state",
    "nodes": "node_count",
    "tres_alloc": "tres_alloc_str",
    "tres": "tres_req_str",
}
_COUNTS = pl.Schema(
    {"listing": pl.Int64, "queue": pl.String}
    | dict.fromkeys(("allocated_gpus", "pending_gpus", "pending_jobs"), pl.Float64)
)


def _accepts(names: set[str]) -> bool:
    telling = names & _ONLY_IN_SQUEUE or {"jobid", "nodes", "partition"} <= names
    # With START_TIME and END_TIME it looks like a history, but those times are only expected.
    is_certain = names & {"st", "tres_alloc", "nodelist(reason)"} or {"jobid", "tres_per_node"} <= names
    has_history = names & {"start", "end", "end_time", "gres_used"}
    return bool(telling and (is_certain or (names & {"jobid", "tres_per_node"} and not has_history)))


_COLUMNS = table.Columns(
    command="squeue",
    used={
        "jobid": table.JOB_ID,
        "partition": table.WORDS,
        **dict.fromkeys(("tres_alloc", "tres"), table.TRES),
        **dict.fromkeys(("state", "st"), table.STATE),
        **dict.fromkeys(("tres_per_node", "tres_per_job", "gres"), table.GRES),
        "nodes": table.NUMBER,
    },
    aliases={
        **{name.replace("_", mark): name for name in _ONLY_IN_SQUEUE for mark in ("-", "")},
        "jobarrayid": "jobid",
        "statecompact": "st",
        "timeused": "time",
        "numnodes": "nodes",
        "reasonlist": "nodelist(reason)",
    },
    unused={
        r"name|nodelist\(reason\)|reason|comment|command|work_?dir|features?|dependency": table.FREE_TEXT,
        "nodelist": table.HOSTS,
        r"time|priority|(num|min_?)?(cpus|tasks)|min_?memory": table.NUMBER,
        r"user(name|id)?|account|qos|group\w*|cluster|array\w+|tres.*": table.WORD,
        r"\w+time|time_?(limit|left)": table.WORD,
    },
    accepts=_accepts,
    looks_like_row=r"^\s*\d[\w+\[\]%,-]*[\s|;,](?:.*[\s|;,])?(?:PD|R|CG|PENDING|RUNNING)(?:[\s|;,]|$)",
)


def _read_table(log: Log) -> Iterator[Rows]:
    queue = table.SlurmTable(log, _COLUMNS)
    if not queue.names & {"state", "st"}:
        raise UnreadableError(f"this squeue listing has no job states. Record it with: {_recipes.SQUEUE}")
    yield _samples(log, queue, queue.listings)


def _is_json(log: Log) -> bool:
    return "last_backfill" in paths_in(log) or lists(log, "jobs", "job_state")


def _read_json(log: Log) -> Iterator[Rows]:
    jobs = values.json_records(log, place_of(log, "jobs"), _JSON_PATHS)
    named = (job | {"jobid": f"{job['jobid']}_[{job['tasks']}]"} if job["tasks"] else job for job in jobs)
    yield _samples(log, values.text_frames(named), Listings(log))
    log.warn(f"squeue shows one moment, and gives no job history or waits. For those, use: {_recipes.JOBS}")


def _samples(log: Log, tables: Iterable[pl.DataFrame], listings: Listings) -> Rows:
    counts = pl.concat([_COUNTS.to_frame(), *(_counts(log, rows) for rows in tables)])
    known = (pl.when(pl.col(name).count() > 0).then(pl.sum(name)).alias(name) for name in list(_COUNTS)[2:])
    return listings.pool_samples(counts.group_by("listing", "queue").agg(known), complete=True)


def _counts(log: Log, rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.with_columns(state=each_distinct(first_of(rows, "state", "st"), job_state, pl.String))
    rows = log.keep(rows, pl.col("state") != "unknown", "has no job state that squeue prints")
    _check_listings_apart(rows)
    gpus = _gpus(rows)
    if gpus.has_nulls():
        log.warn(
            f"some jobs show no GPU request, so GPU totals may be too low. Record it with: {_recipes.SQUEUE}"
        )
    tasks = each_distinct(first_of(rows, "jobid"), lambda job: values.array_tasks(job, 0)[1], pl.Float64)
    tasks = tasks.fill_null(1).clip(1)
    queue = first_of(rows, "partition").str.replace(",.*", "")
    jobs = rows.select("listing", "state", gpus=gpus * tasks, tasks=tasks, queue=queue)
    state = pl.col("state")

    def total(wanted: str) -> pl.Expr:
        cells = pl.col("gpus").filter(state == wanted)
        return pl.when((cells.count() > 0) | (cells.len() == 0), pl.col("gpus").count() > 0).then(cells.sum())

    return jobs.group_by("listing", "queue").agg(
        allocated_gpus=total("running"),
        pending_gpus=total("pending"),
        pending_jobs=pl.col("tasks").filter(state == "pending").sum(),
    )


def _check_listings_apart(rows: pl.DataFrame) -> None:
    running = rows.select("listing", first_of(rows, "jobid")).filter(rows["state"] == "running").drop_nulls()
    if 2 * running.is_duplicated().sum() > len(running):
        raise UnreadableError(
            f"its listings follow one another with no header or date between. Use: {_recipes.SQUEUE}"
        )


def _gpus(rows: pl.DataFrame) -> pl.Series:
    """tres-alloc shows the request of a job that waits. The per-node column is N/A for `--gpus` requests."""
    total = resources(first_of(rows, "tres_alloc", "tres"), parse_tres)["gpus"]
    per_job = resources(first_of(rows, "tres_per_job"), parse_gres)["gpus"]
    per_node = resources(first_of(rows, "tres_per_node", "gres"), parse_gres)["gpus"]
    nodes = first_of(rows, "nodes").str.extract(r"^([0-9]+)").cast(pl.Float64)
    if "nodes" not in rows.columns:
        nodes = nodes.fill_null(1)
    requested = per_job.fill_null(per_node * nodes)
    gpus = total.replace(0, None).fill_null(requested).fill_null(total)
    return gpus.set((gpus > MAX_GPUS).fill_null(False), None)


_SUMMARY = "GPUs held and awaited"
SQUEUE = Format("squeue", "Capacity", _SUMMARY, _recipes.SQUEUE, _COLUMNS.detect, _read_table, precedence=-10)
SQUEUE_JSON = Format("squeue-json", "Capacity", _SUMMARY, "squeue -a --json", _is_json, _read_json)
