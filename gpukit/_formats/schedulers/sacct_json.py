"""`sacct --json`, from Slurm 21.08 on."""

import re
from collections.abc import Iterator
from typing import Any

from gpukit import _recipes
from gpukit._formats import Format, Log, Rows
from gpukit._formats.json_stream import lists, paths_in, place_of
from gpukit._formats.schedulers.sacct import read_tables
from gpukit._formats.schedulers.slurm_values import json_records, text_frames

_PATHS = {
    **{name: name for name in ("user", "account", "cluster", "partition", "qos", "priority", "sluid")},
    **{name: f"time.{name}" for name in ("eligible", "start", "end")},
    "submit": "time.submission",
    "elapsedraw": "time.elapsed",
    "timelimitraw": "time.limit",
    "jobidraw": "job_id",
    "jobname": "name",
    "state": "state.current",
    "reason": "state.reason",
    "restarts": "restart_cnt",
    "nnodes": "allocation_nodes",
    "nodelist": "nodes",
    "alloctres": "tres.allocated",
    "reqtres": "tres.requested",
    **{path: path for path in ("array.job_id", "array.task_id", "array.task")},
    **{path: path for path in ("het.job_id", "het.job_offset")},
}


def detect(log: Log) -> bool:
    lists_no_jobs = {"jobs", "meta", "errors"} <= paths_in(log) and "jobs.item" not in paths_in(log)
    return lists_no_jobs or lists(log, "jobs", "time.submission", "derived_exit_code")


def read(log: Log) -> Iterator[Rows]:
    """Each job is put into sacct's text columns, and read as those are."""
    jobs = json_records(log, place_of(log, "jobs"), _PATHS)
    tables = text_frames(job | {"jobid": _job_id(job), "state": _state(job)} for job in jobs)
    return read_tables(log, tables)


def _state(job: dict[str, Any]) -> str:
    """An attempt that was requeued is PENDING with a flag, and the text commands print the flag."""
    words = (job["state"] or "").split(",")
    return next(word for word in ("REQUEUED", "RESIZING", *words) if word in words)


def _job_id(job: dict[str, Any]) -> str | None:
    array, leader = job["array.job_id"], job["het.job_id"]
    if array not in (None, "0"):
        if job["array.task_id"] is not None:
            return f"{array}_{job['array.task_id']}"
        if job["array.task"]:
            return f"{array}_[{_task_ranges(job['array.task'])}]"
    return job["jobidraw"] if leader in (None, "0") else f"{leader}+{job['het.job_offset'] or 0}"


def _task_ranges(tasks: str) -> str:
    """Waiting tasks are a hexadecimal mask: 0x1D is `0-0,2-4`."""
    if not re.fullmatch(r"0x[0-9A-Fa-f]+", tasks):
        return tasks
    bits = f"{int(tasks, 16):b}"[::-1]
    return ",".join(f"{run.start()}-{run.end() - 1}" for run in re.finditer("1+", bits))


FORMAT = Format(
    "sacct-json", "Jobs", "Slurm job history, from 21.08 on", _recipes.SACCT_JSON, detect, read, precedence=-1
)
