"""Two selections side by side: this month against last, and who or what drove the change."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from gpukit import _text as words
from gpukit._errors import MissingDataError, UsageError
from gpukit._measures.allocation import allocation
from gpukit._measures.chargeback import Costs, hours_used, summed
from gpukit._measures.scope import Scope, optional
from gpukit._measures.spans import previous, window
from gpukit._measures.waits import SIZE, group_keys, wait_summary, waited_sql
from gpukit._thresholds import Thresholds

DRIVERS = ("account", "user_name", "pool", "qos", "size")

# How each figure, and a difference in it, is written.
_AMOUNT = words.number, lambda change: words.number(change, signed=True)
_SHARE = lambda share: words.share(share, 1), words.points
_TIME = words.duration, lambda change: ("-" if change < 0 else "+") + words.duration(abs(change))
_FIGURES = {
    "days": ("Days on record", *_AMOUNT),
    "gpus": ("GPUs installed at the end", *_AMOUNT),
    "allocated_gpus": ("GPUs held on average", *_AMOUNT),
    "allocated_share": ("Allocated", *_SHARE),
    "gpu_hours": ("GPU-hours", *_AMOUNT),
    "failed_gpu_hours": ("GPU-hours of failed jobs", *_AMOUNT),
    "idle_gpu_hours": ("Idle GPU-hours", *_AMOUNT),
    "charge": ("Charge", *_AMOUNT),
    "jobs": ("Jobs started", *_AMOUNT),
    "on_time_share": ("On time", *_SHARE),
    "mean_wait_s": ("Mean wait", *_TIME),
    "p95_wait_s": ("95th percentile wait", *_TIME),
}
# The figures that get a sentence: its subject, and the column of `drivers` that adds up to the change.
_TOLD = {
    "allocated_gpus": ("The GPUs held on average", "change_gpus"),
    "on_time_share": ("The on-time share", "on_time_change_share"),
    "gpus": ("The GPUs installed", ""),
}


@dataclass(frozen=True)
class Changes:
    """A selection against another, such as the period before.

    `drivers` has a row for each group, the largest change first. Its `change_gpus` add up to the change in
    the GPUs held on average, and its `on_time_change_share` to that in the on-time share.
    """

    before: str
    now: str
    by: str
    figures: pl.DataFrame
    drivers: pl.DataFrame

    @property
    def table(self) -> pl.DataFrame:
        """The figures as text, under the names of the two selections."""
        rows = []
        for name, before, now, change in self.figures.iter_rows():
            label, value, difference = _FIGURES[name]
            rows.append((label, value(before), value(now), difference(change) if change else ""))
        return pl.DataFrame(rows, ["Figure", self.before, self.now, "Difference"], orient="row")

    @property
    def drivers_table(self) -> pl.DataFrame:
        """The drivers, rounded and under plain headings."""
        gpus = {"before_gpus": "GPUs before", "now_gpus": "GPUs now", "change_gpus": "Difference"}
        points = (100 * pl.col("on_time_change_share")).round(1).alias("On time (points)")
        return self.drivers.select(self.by, pl.col(*gpus).round(4), points).rename(gpus)

    @property
    def sentences(self) -> list[str]:
        """What changed, each followed by the group that moved it most."""
        said = []
        moved = {name: figures for name, *figures in self.figures.drop_nulls().iter_rows()}
        for name in (name for name in _TOLD if name in moved):
            (before, now, change), (subject, part) = moved[name], _TOLD[name]
            _, value, difference = _FIGURES[name]
            if value(before) == value(now):
                said += [f"{subject} stayed at {value(now)}."] * bool(part)
                continue
            sentence = f"{subject} {'rose' if change > 0 else 'fell'} from {value(before)} to {value(now)}"
            if part and len(self.drivers) > 1:
                most = self.drivers.sort(part, descending=change > 0, maintain_order=True).row(0, named=True)
                group = f"{self.by.removesuffix('_name').replace('qos', 'QOS')} {most[self.by] or 'unknown'}"
                sentence += f"; {group} moved it most, by {difference(most[part])}"
            said.append(f"{sentence}.")
        return said

    def __str__(self) -> str:
        return " ".join([f"{self.now} against {self.before}.", *self.sentences])

    def to_dict(self) -> dict[str, Any]:
        frames = {"figures": self.figures.to_dicts(), "drivers": self.drivers.to_dicts()}
        return {"before": self.before, "now": self.now, "summary": str(self), "by": self.by, **frames}


def changes(scope: Scope, by: str | None, owned: Costs) -> Changes:
    """The selected period if it has a start, else the latest month, against the period before."""
    with scope.database.reading():
        now = scope if scope.selection.since else _latest_month(scope)
        before = previous(now)
        if not optional(allocation, before):
            allocation(now)  # says which log is missing, if one is
            raise MissingDataError(f"The logs hold nothing before {_name(now)} to compare it with.")
        return compare({_name(before): before, _name(now): now}, by or main_group(scope), owned)


def compare(sides: dict[str, Scope], by: str, owned: Costs) -> Changes:
    """The second of two named selections against the first."""
    keys = group_keys(by, DRIVERS, "Changes")
    if len(keys) != 1:
        raise UsageError(f"`by` takes one of {', '.join(DRIVERS)}.")
    (before, earlier), (now, later) = (_side(scope, keys[0], owned) for scope in sides.values())
    rows = [(name, before.get(name), now.get(name)) for name in _FIGURES]
    figures = (
        pl.DataFrame(rows, {"figure": pl.String, "before": pl.Float64, "now": pl.Float64}, orient="row")
        .filter(pl.coalesce("before", "now").is_not_null())
        .with_columns(change=pl.col("now") - pl.col("before"))
    )
    both = earlier.join(later, on=keys, how="full", coalesce=True, nulls_equal=True, suffix="_now")
    drivers = both.with_columns(pl.exclude(keys).fill_null(0)).select(
        *keys,
        before_gpus="gpus",
        now_gpus="gpus_now",
        change_gpus=pl.col("gpus_now") - pl.col("gpus"),
        on_time_change_share=pl.col("late_share") - pl.col("late_share_now"),
    )
    first, second = sides
    return Changes(first, second, keys[0], figures, drivers.sort(-pl.col("change_gpus").abs(), *keys))


def main_group(scope: Scope) -> str:
    """Accounts if the selection has several, else users."""
    accounts = f"select count(distinct account) from jobs where {scope.where('jobs', time=False)}"
    return "account" if scope.lookup(accounts).item() > 1 else "user_name"


def _latest_month(scope: Scope) -> Scope:
    last = window(scope).until - timedelta(days=Thresholds.compared_month_days)
    first = last.astimezone(ZoneInfo(scope.timezone)).date().replace(day=1)
    month = scope.narrow(since=first, until=(first + timedelta(days=32)).replace(day=1))
    return month.narrow(until=min(filter(None, (month.selection.until, scope.selection.until))))


def _name(scope: Scope) -> str:
    recorded = window(scope)
    return words.period(recorded.since, recorded.until, scope.timezone)


def _side(scope: Scope, by: str, owned: Costs) -> tuple[dict[str, Any], pl.DataFrame]:
    """Its figures; and each group's GPUs held on average, and late jobs as a share of everyone's jobs."""
    held = allocation(scope)
    figures = vars(held) | {"days": round(held.hours / 24, 1)}
    groups = [pl.DataFrame(schema={by: pl.String, "gpus": pl.Float64, "late_share": pl.Float64})]
    if used := optional(lambda own: hours_used(own, by, owned), scope):
        figures |= summed(used.data).row(0, named=True)
        groups.append(used.data.select(by, gpus="allocated_gpus"))
    if waited := optional(wait_summary, scope):
        figures |= vars(waited)
        late = f"""select {SIZE if by == "size" else by} as {by},
    coalesce(count(*) filter (not prompt) / nullif({waited.jobs}, 0), 0) as late_share
from ({waited_sql(scope, with_best_effort=False)}) group by all"""
        groups.append(scope.frame(late))
    return figures, pl.concat(groups, how="diagonal").group_by(by).sum()
