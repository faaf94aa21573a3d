"""What the readers of job history share: the record of an attempt, its state, and the count of its GPUs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from typing import Any
from unicodedata import normalize

import polars as pl

from gpukit._formats import Log, Rows, batches
from gpukit._formats.numbers import ROUNDED

TIMES = ("submitted_at", "eligible_at", "started_at", "ended_at")
# Names of resources that are whole cards: those of other makers, and the models that sites name them after.
_MODEL = r"(?:ascend|rtx|tesla)[\w-]*|(?:(?:[abhlptv]|g[abh]|mi)\d{1,3}|k[248]0)(?:[a-z_-][\w-]*)?"
CARD = rf"[gnhx]pu|[dg]cu|mlu\d*|gaudi\d?|(?:(?:nvidia|amd|gpu)[_-])?(?:{_MODEL}|gpu)"
# Any other resource that has one of these in its name is an accelerator too, of a size that is not known.
ACCELERATOR = (
    r"gpu|cuda|accel|fpga|neuron|ascend|gaudi|habana|kunlun|biren|metax|qaic|spyre|furiosa|rebellions"
    r"|tenstorrent|px_nps|(?<![a-z])[nv]?(?:[ntihxp]pu|[dg]cu|mlu|mig)(?!t|r)"
)

_MIG_PROFILE = re.compile(r"(?:^|[^a-z0-9])(?:(\d)c\.)?([1-7])g[._-]?(\d{1,4})gb", re.IGNORECASE)
# The A30 and the RTX PRO cards split into four, and every other card into seven.
_FOUR_SLICE_MODELS = re.compile(r"(?<![a-z])a30(?!\d)|rtx|pro.?[456][05]00", re.IGNORECASE)
_FOUR_SLICE_PROFILES = {(1, 6), (2, 12), (4, 24), (1, 24), (2, 48), (4, 96)}
# By the start of the word, in lower case and without punctuation. The short ones are Slurm's and PBS's codes.
_STATES = {
    "pending": "pend|queued|wait|held|requeue[hf]|resvdel|special|(pd|rh|rf|rd|se|q)$",
    "running": "run|suspend|stopped|completi|configur|signal|stageout|(r|cg|cf|s|st|si|so)$",
    "completed": "complete|succe|pass|done|finished|terminated|resizing|(cd|rs)$",
    "failed": "fail|error|exit|launchf|f$",
    "cancelled": "cancel|kill|abort|deleted|revoked|(ca|rv)$",
    "timeout": "timeout|timedout|deadline|(to|dl)$",
    "out_of_memory": "outof|oom",
    "node_fail": "nodef|bootf|(nf|bf)$",
    "preempted": "preempt|evicted|interrupted|pr$",
    "requeued": "requeue|rq$",
}
# Far above any real job, and below the marks that schedulers write for "unset", such as 4294967294.
MAX_GPUS = 1e6
_MAX_GPUS_PER_NODE = 4096  # time-slicing offers a few hundred
_HIGHEST = {"node_count": 1e6, "cpus": 1e9, "time_limit_s": 1e9}
_FURTHEST_AHEAD = timedelta(days=5 * 365)
_EPOCH_DAY_END = datetime(1970, 1, 2, tzinfo=UTC)
REAL_DATES_FROM = datetime(1990, 1, 1, tzinfo=UTC)


@dataclass(slots=True)
class Job:
    """One attempt. Times count from the epoch, in seconds or finer units; 0 is no time."""

    line: int
    job_id: str
    state: str
    name: str | None = None
    user_name: str | None = None
    account: str | None = None
    queue: str | None = None
    qos: str | None = None
    priority: float | None = None
    reason: str | None = None
    submitted_at: float | None = None
    eligible_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    gpus: float | None = None
    requested_gpus: float | None = None
    gpu_model: str | None = None
    node_count: float | None = None
    cpus: float | None = None
    mem_mib: float | None = None
    time_limit_s: float | None = None
    aliases: list[str] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)


def card_share(name: str, model: str = "") -> float:
    """The part of a card that one device of this name is: 1/7 for `a100_1g.5gb`, and 1 for `a100`."""
    if not (found := _MIG_PROFILE.search(name)):
        return 1.0
    profile = (int(found[2]), int(found[3]))
    in_four = profile in _FOUR_SLICE_PROFILES or _FOUR_SLICE_MODELS.search(f"{name} {model}")
    return int(found[1] or found[2]) / (4 if in_four else 7)


def asks_for_accelerators(request: str) -> bool:
    """Whether some `name=amount` in a request is for an accelerator, so that it is no CPU job."""
    amounts = re.findall(r"(\w{1,99})=(?=[1-9t])", request.lower())
    return any(re.search(rf"^n?(?:{CARD})$|{ACCELERATOR}", name) for name in amounts)


def job_state(text: str) -> str:
    """Our name for a state, which may be abbreviated, cut short, or followed by `by <uid>`."""
    word = re.sub(r"[\W_]", "", normalize("NFKC", text).lower())
    return next((state for state, words in _STATES.items() if re.match(words, word)), "unknown")


def state_from_times(exit_code: pl.Series) -> pl.Expr:
    """The state of a job whose log gives none."""
    started, ended = pl.col("started_at").is_not_null(), pl.col("ended_at").is_not_null()
    signs = {"pending": ~started & ~ended, "cancelled": ~started, "running": ~ended}
    signs |= {"failed": pl.lit(exit_code) != 0, "completed": pl.lit(exit_code) == 0, "unknown": pl.lit(True)}
    return pl.coalesce(pl.when(sign).then(pl.lit(state)) for state, sign in signs.items())


def clock_seconds(text: str | None) -> float | None:
    """`[D-][[HH:]MM:]SS`, where the hours may be any number."""
    if not (found := re.fullmatch(r"(?:(\d{1,6})-)?(\d{1,12}(?::\d\d?){0,2})", text or "")):
        return None
    seconds = sum(int(part) * 60**power for power, part in enumerate(reversed(found[2].split(":"))))
    return int(found[1] or 0) * 86400 + seconds


def as_duration(seconds: pl.Series) -> pl.Series:
    """NULL for a negative or absurd number, which stands for unknown."""
    plausible = seconds.set(~seconds.is_between(0, 1e10).fill_null(True), None)
    return (plausible * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))


def job_frames(log: Log, jobs: Iterable[Job]) -> Iterator[pl.DataFrame]:
    schema: dict[str, Any] = {one.name: one.type for one in fields(Job)}
    for batch in batches(jobs):
        columns = {name: [getattr(job, name) for job in batch] for name in schema}
        frame = pl.DataFrame(columns, schema, strict=False)
        yield frame.with_columns(log.times(frame[name].replace(0, None)) for name in TIMES)


def job_rows(log: Log, frames: Iterable[pl.DataFrame], advice: str) -> Iterator[Rows]:
    """The frames, checked and with `--gpus-per-node` applied. `advice` says how to get a count of GPUs."""
    per_node = log.options.gpus_per_node
    gpus, by_node = pl.col("gpus"), pl.col("node_count") * (per_node or 0)
    jobs = counted = with_gpus = 0
    starts = pl.Series(dtype=pl.UInt64)
    # Zeros mean CPU jobs only in a log that counts GPUs at all, so they wait until that is known.
    held: list[pl.DataFrame] = []
    for written in frames:
        frame = _with_resizes(_without_impossible_values(log, _with_rounded_ids_apart(log, written)), starts)
        over = frame["started_at"].is_not_null() & ~frame["state"].is_in(["running", "unknown"])
        endless = over & frame["ended_at"].is_null()
        log.tally("finished jobs with no end time, whose GPU-hours are unknown", endless)
        jobs += len(frame)
        counted += frame["gpus"].count()
        with_gpus += int((frame["gpus"] > 0).sum())
        held.append(frame.with_columns(gpus.fill_null(by_node)) if per_node else frame)
        if with_gpus or not counted or not per_node:
            yield from (Rows("job_records", ready) for ready in held)
            held = []
    yield from (Rows("job_records", frame.with_columns(gpus=by_node)) for frame in held)

    if per_node and (counted < jobs or not with_gpus):
        log.note(f"jobs with no GPU count were taken to hold whole nodes of {per_node} GPUs")
    elif jobs and not with_gpus:
        lack = "it shows no GPU jobs" if counted else "it does not say how many GPUs its jobs held"
        log.warn(
            f"{lack}. If each job held whole GPU nodes, ingest it again with --gpus-per-node N. {advice}"
        )
    else:
        log.tally("jobs whose GPU count is unknown", jobs - counted)


def _with_rounded_ids_apart(log: Log, jobs: pl.DataFrame) -> pl.DataFrame:
    """Different jobs share an id such as 1.23457E+11, and would be merged."""
    rounded = jobs["job_id"].str.contains(ROUNDED) & jobs["job_id"].str.contains("[.,+]")
    log.tally(
        "job ids that a spreadsheet rounded to scientific notation, now told apart by line "
        "(other exports of these jobs would count twice; use the original export)",
        rounded,
    )
    apart = pl.when(rounded).then(pl.format("{}:{}", "job_id", "line"))
    return jobs.with_columns(job_id=apart.otherwise("job_id"))


def _without_impossible_values(log: Log, jobs: pl.DataFrame) -> pl.DataFrame:
    """An unset time can be printed as a date in 1970, 2038 or 2106, and an unset count as billions."""
    latest, is_dated = datetime.now(UTC) + _FURTHEST_AHEAD, pl.max_horizontal(TIMES) > REAL_DATES_FROM
    most_gpus = (pl.col("node_count").replace(0, None) * _MAX_GPUS_PER_NODE).fill_null(MAX_GPUS)
    impossible = jobs.select(
        pl.col("gpus", "requested_gpus") > most_gpus.clip(upper_bound=MAX_GPUS),
        *((pl.col(name) > latest) | ((pl.col(name) < _EPOCH_DAY_END) & is_dated) for name in TIMES),
        *(pl.col(name) > highest for name, highest in _HIGHEST.items()),
    )
    return jobs.with_columns(log.possible(jobs[marks.name], marks) for marks in impossible)


def _with_resizes(jobs: pl.DataFrame, starts: pl.Series) -> pl.DataFrame:
    """Slurm's record after a resize repeats the job's start, and has the moment of the resize as its Submit.

    `starts` gathers the hashes of the ordinary records, at eight bytes each.
    """
    keys = jobs.select("job_id", "started_at").hash_rows()
    backwards = (jobs["started_at"] < jobs["submitted_at"]).fill_null(False)
    starts.append(keys.filter(~backwards))
    if not backwards.any():
        return jobs
    goes_on = backwards & keys.is_in(starts.implode())
    return jobs.with_columns(
        pl.when(~goes_on).then(pl.col("submitted_at", "eligible_at")).name.keep(),
        started_at=pl.when(goes_on).then("submitted_at").otherwise("started_at"),
    )
