"""Filters, and the SQL condition that they make on any table or view."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from gpukit._errors import UsageError
from gpukit._store.connection import literal, one_of

# The filters that choose jobs and leave the GPUs whole, with the column of `jobs` that each reads.
JOB_FILTERS = {"user": "user_name", "account": "account", "qos": "qos", "size": "gpus", "state": "state"}
SIZES = ("1", "2", "3-4", "5-8", "9-16", "17-64", "65+")


class Spelling(NamedTuple):
    """A GPU model as one of a pool's logs spells it, and the one name that stands for all its spellings."""

    cluster: str
    pool: str
    text: str
    model: str


@dataclass(frozen=True)
class Selection:
    """Time is half-open; an empty tuple selects everything."""

    since: datetime | None = None
    until: datetime | None = None
    cluster: tuple[str, ...] = ()
    pool: tuple[str, ...] = ()
    gpu_model: tuple[str, ...] = ()
    host: tuple[str, ...] = ()
    user: tuple[str, ...] = ()
    account: tuple[str, ...] = ()
    qos: tuple[str, ...] = ()
    size: tuple[str, ...] = ()  # GPUs in a job: "4", "5-8" or "65+"
    state: tuple[str, ...] = ()

    @property
    def picks_jobs(self) -> bool:
        """Whether only some of the jobs on the selected GPUs count."""
        return any(getattr(self, name) for name in JOB_FILTERS)

    def given(self) -> dict[str, Any]:
        """The filters that are set, as keyword arguments for `narrow`."""
        return {name: value for name, value in vars(self).items() if value}

    def conditions(self, relation: str, columns: list[str], spellings: list[Spelling]) -> Iterator[str]:
        """A filter that the relation has no way to answer gives none."""
        clocks = [f"{relation}.{name}" for name in ("ts", "hour") if name in columns]
        if "submitted_at" in columns:
            clocks = [f"coalesce({relation}.submitted_at, {relation}.started_at)"]
        for operator, bound in ((">=", self.since), ("<", self.until)):
            if clocks and bound:
                yield f"{clocks[0]} {operator} {literal(bound)}"
        for name in ("cluster", "pool", "host", "gpu_model"):
            if not (values := getattr(self, name)):
                continue
            if name == "gpu_model" and "pool" in columns:
                yield self._of_models(relation, columns, spellings)
            elif name in columns:
                yield one_of(f"{relation}.{name}", values)
            elif name == "host" and relation == "_jobs":  # far quicker than a join
                yield f"(_jobs.started_at is not null and list_has_any(_jobs.hosts, {literal([*values])}))"
            elif "attempt" in columns:
                yield _in_jobs(relation, "job_hosts" if name == "host" else "jobs", one_of(name, values))
        yield from self._of_jobs(relation, columns)

    def _of_models(self, relation: str, columns: list[str], spellings: list[Spelling]) -> str:
        named = (each for each in spellings if each.text in self.gpu_model or each.model in self.gpu_model)
        models = {each._replace(text="") for each in named}
        meant = {each for each in spellings if each._replace(text="") in models}
        # A pool of one model answers for its rows that name none.
        mixed = {each[:2] for each in spellings if each not in meant}
        options = {one_of(f"{relation}.gpu_model", self.gpu_model) if "gpu_model" in columns else "false"}
        for cluster, pool, text, _ in meant:
            in_pool = f"{relation}.cluster = {literal(cluster)} and {relation}.pool = {literal(pool)}"
            if (cluster, pool) not in mixed:
                options.add(in_pool)
            elif "gpu_model" in columns:
                options.add(f"{in_pool} and {relation}.gpu_model = {literal(text)}")
        return f"({' or '.join(sorted(options))})"

    def _of_jobs(self, relation: str, columns: list[str]) -> Iterator[str]:
        def test(on: str, name: str) -> str:
            if name == "size":
                return f"({' or '.join(size_sql(size, f'{on}.gpus') for size in self.size)})"
            return one_of(f"{on}.{JOB_FILTERS[name]}", getattr(self, name))

        given = [name for name in JOB_FILTERS if getattr(self, name)]
        chosen = " and ".join(test("jobs", name) for name in given)
        # Outside a table of jobs, `gpus` and `state` are a host's.
        known = {*columns} if "qos" in columns else {*columns} - {"gpus", "state"}
        own = [name for name in given if JOB_FILTERS[name] in known]
        if own != given and "attempt" in columns:
            yield _in_jobs(relation, "jobs", chosen)
        elif own != given and {"host", "ts"} <= known:
            yield (
                f"exists (from jobs join job_hosts using (cluster, job_id, attempt) where {chosen} "
                f"and {relation}.ts >= started_at and {relation}.ts < held_until "
                f"and cluster = {relation}.cluster and short_host(host) = short_host({relation}.host))"
            )
        else:
            yield from (test(relation, name) for name in own)


def size_sql(size: str, gpus: str = "gpus") -> str:
    """SQL that is true of jobs of a size such as "4", "5-8" or "65+". A fraction of a GPU rounds up."""
    if not (found := re.fullmatch(r"(\d{1,9})(?:[-\u2013](\d{1,9})|(\+))?", size.replace(" ", ""))):
        raise UsageError(f"{size!r} is not a job size. Give its GPUs as 4, '5-8' or '65+'.")
    low, high = sorted(map(int, (found[1], found[2] or found[1])))
    return f"ceil({gpus}) >= {low}" if found[3] else f"ceil({gpus}) between {low} and {high}"


def _in_jobs(relation: str, jobs: str, condition: str) -> str:
    job = f"({relation}.cluster, {relation}.job_id, {relation}.attempt)"
    return f"{job} in (select cluster, job_id, attempt from {jobs} where {condition})"
