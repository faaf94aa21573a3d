"""The accounting logs of PBS Pro, OpenPBS and Torque."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

import polars as pl

from gpukit import _recipes
from gpukit._formats import TEXT, Format, Log, Rows
from gpukit._formats.numbers import number
from gpukit._formats.schedulers.records import Job, asks_for_accelerators, clock_seconds, job_frames, job_rows
from gpukit._formats.schedulers.slurm_values import mebibytes

_LINE = r"^\s*(?<stamp>\d\d/\d\d/\d{4} \d\d:\d\d:\d\d);(?<kind>[A-Za-z]);(?<id>[^;]*);(?<message>.*)"
_PAIR = re.compile(r"""(?<!\S)([\w.]+)=(?:"([^"]*)"|'([^']*)'|(\S*))""")
_GPUS = r"(?:n?gpus?|n?npus?|naccelerators)=(\d{1,9})"
_EXITS = {0: "completed", 271: "cancelled", -27: "out_of_memory", -29: "timeout", -14: "node_fail"}
_OWN_MOMENT = r";(?:Q;.*?\bqtime|S;.*?\bstart|E;.*?\bend)=(\d{10})\b"
_ADVICE = "GPUs are read from Resource_List.ngpus, and from gpus= in a request for nodes"


def read(log: Log) -> Iterator[Rows]:
    return job_rows(log, job_frames(log, _History(log).jobs()), _ADVICE)


def _records(log: Log) -> Iterator[tuple[int, float, str, str, str]]:
    """Each record's line, moment in epoch seconds, type, job id and message."""
    for chunk in log.chunks():
        rows = chunk.filter(TEXT.str.contains(r"\S")).with_columns(
            TEXT.str.extract_groups(_LINE).struct.unnest()
        )
        rows = rows.with_columns(moment=_moments(log, rows))
        reason = "is not an accounting record: `date time;type;id;key=value ...`"
        rows = log.keep(rows, pl.col("moment").is_not_null(), reason)
        yield from rows.select("line", "moment", "kind", "id", "message").iter_rows()


def _moments(log: Log, rows: pl.DataFrame) -> pl.Series:
    """Stamps are local. A record that also holds its own moment as an epoch time shows the offset."""
    stamps = rows["stamp"].str.replace(r"(..)/(..)/(....) ", "${3}-${1}-${2}T")
    wall = log.times(stamps + "+0000").dt.epoch("s")
    ahead = wall - rows["text"].str.extract(_OWN_MOMENT).cast(pl.Int64, strict=False)
    offset = (ahead / 900).round() * 900
    fits = (offset.abs() <= 14 * 3600) & ((ahead - offset).abs() < 60)
    offset = log.carried("offset", offset.set(~fits.fill_null(False), None)).backward_fill()
    return log.times(stamps).dt.epoch("s") if offset.has_nulls() else wall - offset


class _History:
    """Follows each job from record to record. One that has no end in the file is yielded as last seen."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._open: dict[str, Job] = {}
        self._deleted: set[str] = set()
        self._suspensions: dict[str, list[float]] = {}  # when a job was suspended, resumed, suspended, ...
        self._now = 0.0

    def jobs(self) -> Iterator[Job]:
        for record in _records(self._log):
            try:
                yield from self._take(*record)
            except ValueError as error:
                self._log.reject(record[0], str(error))
        for job in self._open.values():
            # The end of a job that runs on lies in a later file, whose record would overlap these spells.
            suspended = len(self._suspensions.get(job.job_id, ())) % 2
            yield from self._spells(job) if suspended or not job.started_at else [job]

    def _take(self, line: int, moment: float, kind: str, full_id: str, message: str) -> Iterator[Job]:
        job_id = full_id.partition(".")[0]
        if kind not in "QSREDAMzr" or "[]" in job_id:
            self._log.note("records of reservations, licences, changes and whole arrays were passed over")
            return
        values = {key.lower(): "".join(value) for key, *value in _PAIR.findall(message)}
        self._now = moment
        before = self._open.get(job_id)
        if kind in "DAM":
            self._withdraw(before or Job(line, job_id, "pending"), moment)
        elif kind in "zr":
            self._suspend_or_resume(before, kind, moment)
        elif kind in "QS":
            self._open[job_id] = _attempt(_job(line, full_id, values), kind, before, moment)
        else:
            job = _attempt(_job(line, full_id, values), kind, before, moment)
            self._open.pop(job_id, None)
            if job_id in self._deleted:
                self._deleted.remove(job_id)
                job.state = "cancelled"
            if kind == "R":
                again = replace(job, state="pending", started_at=None, ended_at=None, hosts=[])
                self._open[job_id] = replace(again, eligible_at=job.ended_at)
            yield from self._spells(job)

    def _withdraw(self, job: Job, moment: float) -> None:
        """Deleted, aborted or moved. A job that runs still gets its E record; one that waits may not."""
        if job.started_at:
            self._deleted.add(job.job_id)
        else:
            self._open[job.job_id] = replace(job, state="cancelled", ended_at=moment)

    def _suspend_or_resume(self, job: Job | None, kind: str, moment: float) -> None:
        if not (job and job.started_at):
            self._log.tally(
                "suspensions counted as run time, as the start is in another file (join the files)"
            )
        elif len(moments := self._suspensions.setdefault(job.job_id, [])) % 2 == (kind == "r"):
            moments.append(moment)

    def _spells(self, job: Job) -> Iterator[Job]:
        """A suspended job gives up its GPUs, so each spell of running is an attempt."""
        if job.eligible_at == 0 and not job.started_at:
            # It was never eligible, so none of its time was a wait for GPUs.
            job.eligible_at = job.ended_at or self._now
        moments = self._suspensions.pop(job.job_id, [])
        for suspended, resumed in zip_longest(moments[::2], moments[1::2]):
            yield replace(job, state="preempted", ended_at=suspended)
            state = job.state if resumed or job.ended_at else "pending"
            job = replace(job, state=state, eligible_at=suspended, started_at=resumed)
        yield job


def _attempt(job: Job, kind: str, before: Job | None, moment: float) -> Job:
    if kind == "Q":
        return replace(job, submitted_at=job.submitted_at or moment)
    if kind == "R" and not job.started_at and before:
        job = replace(before)  # Torque's R records can be empty.
    if kind == "E" and not job.ended_at:
        raise ValueError("this E record has no end time; it may be cut short")
    if before:
        # A rerun keeps its first ctime and etime, but has waited only since its last run ended.
        known = [moment for moment in (job.eligible_at, before.eligible_at) if moment is not None]
        job.eligible_at = max(known, default=None)
    if kind == "S":
        return replace(job, state="running", started_at=job.started_at or moment)
    return replace(job, state="requeued", ended_at=job.ended_at or moment) if kind == "R" else job


def _job(line: int, full_id: str, values: dict[str, str]) -> Job:
    asked = {key[14:]: value for key, value in values.items() if key.startswith("resource_list.")}
    hosts = list(dict.fromkeys(re.findall(r"(?:^|\+)([^/+]+)/", values.get("exec_host", ""))))
    requested = _gpus_asked(asked) if asked else None
    gpus = _gpus_held(values) or requested
    limit = clock_seconds(asked.get("walltime"))
    model = re.search(r"\bgpu_(?:type|model)=([^:+]+)", asked.get("select", ""))
    project = values.get("project", "").removeprefix("_pbs_project_default")
    return Job(
        line,
        full_id.partition(".")[0],
        _final_state(values, limit) if "end" in values else "pending",
        name=values.get("jobname"),
        user_name=values.get("user"),
        account=values.get("account") or project or None,
        queue=values.get("queue"),
        submitted_at=number(values.get("ctime")),
        eligible_at=number(values.get("etime")),
        started_at=number(values.get("start")),
        ended_at=number(values.get("end")),
        gpus=gpus,
        requested_gpus=requested or (None if gpus else requested),
        gpu_model=asked.get("gpu_type") or asked.get("gpu_model") or (model[1] if model else None),
        node_count=len(hosts) or number(asked.get("nodect", "").partition(":")[0]),
        cpus=_over_chunks(r"ppn=(\d{1,9})", asked.get("nodes", "")) or number(asked.get("ncpus")),
        mem_mib=mebibytes(asked.get("mem", ""), bare="b"),
        time_limit_s=limit,
        aliases=[full_id] if "." in full_id else [],
        hosts=hosts,
    )


def _final_state(values: dict[str, str], limit: float | None) -> str:
    status = number(values.get("exit_status"))
    used = clock_seconds(values.get("resources_used.walltime"))
    if status and limit and used and used >= limit:
        return "timeout"
    return "unknown" if status is None else _EXITS.get(int(status), "failed")


def _gpus_asked(asked: dict[str, str]) -> float | None:
    """The job's total where a site states one; else added up over the chunks or nodes of its request."""
    totals = (number(asked.get(name)) for name in ("ngpus", "gpus", "gpu", "nnpus", "naccelerators"))
    chunks = (_over_chunks(_GPUS, asked.get(name, "")) for name in ("select", "nodes", "nodect", "neednodes"))
    other = asks_for_accelerators(" ".join(map("=".join, asked.items())))
    return next(filter(None, (*totals, *chunks)), None if other else 0)


def _gpus_held(values: dict[str, str]) -> float:
    """From PBS Pro's `(n1:ngpus=2)+(n2:ngpus=2)` or Torque's `n1-gpu/0-3+n2-gpu/0`; 0 if neither says."""
    counted = sum(map(int, re.findall(rf":{_GPUS}", values.get("exec_vnode", ""))))
    runs = re.findall(r"[/,](\d{1,4})(?:-(\d{1,4}))?", values.get("exec_gpus", ""))
    return counted or sum(max(int(last or first) - int(first), 0) + 1 for first, last in runs)


def _over_chunks(pattern: str, request: str) -> float:
    """`2:ppn=8:gpus=4+node7:gpus=1` holds nine GPUs."""
    total = 0
    for chunk in request.split("+"):
        if found := re.search(rf"(?:^|:){pattern}", chunk):
            repeats = re.match(r"(\d{1,9}):", chunk)
            total += int(found[1]) * int(repeats[1] if repeats else 1)
    return total


def detect(log: Log) -> bool:
    return log.has(r"^[ \t]*\d\d/\d\d/\d{4} \d\d:\d\d:\d\d;[A-Z];[^;\n]*;")


FORMAT = Format("pbs", "Jobs", "PBS Pro, OpenPBS and Torque", _recipes.PBS, detect, read)
