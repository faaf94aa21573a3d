"""What a cause is, and what looking for one gives.

A cause is one module in `causes/` with a `CAUSE`. It declares its name and its remedy, and gives a finding
with evidence and advice. Nothing else lists the causes.
"""

import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Literal, NamedTuple, TypeVar

from gpukit import _recipes


@dataclass(frozen=True, kw_only=True)
class Cause:
    """`TelemetryCause` adds how to find it in samples, and `QueueCause` in the job history."""

    name: str  # its id in the JSON
    title: str  # "Host CPUs"
    remedy: str  # an order in lower case: "end CPU stalls"
    order: int  # where two causes explain the same thing, the lower one takes it
    wastes: bool = True  # False if its GPU-hours are work that had to wait, and was still done
    estimated: bool = False  # whether those hours rest on a baseline, not on a count
    configuration: bool = False  # whether a setting cures it; a size counts on no work on machines or jobs
    bottleneck: Literal["memory", "host", "scaling"] | None = None  # what it means for an upgrade


Kind = TypeVar("Kind", bound=Cause)


@cache
def _declared() -> dict[str, Cause]:
    package = import_module("gpukit._verdict.causes")
    modules = (import_module(f"{package.__name__}.{m.name}") for m in pkgutil.iter_modules(package.__path__))
    found = [module.CAUSE for module in modules if hasattr(module, "CAUSE")]
    return {cause.name: cause for cause in sorted(found, key=lambda cause: cause.order)}


def causes(kind: type[Kind]) -> list[Kind]:
    """Every cause of that kind, in order."""
    return [cause for cause in _declared().values() if isinstance(cause, kind)]


def cause_named(name: str) -> Cause:
    """Answers such as `unexplained` are no cause, and stand for themselves."""
    return _declared().get(name) or Cause(name=name, title=name.capitalize(), remedy="", order=0)


@dataclass(frozen=True)
class Finding:
    """One cause at work in one pool. Those concerned are listed most costly first."""

    cause: str
    cluster: str
    pool: str
    gpu_hours: float | None  # None where the samples have no clock
    summary: str
    evidence: tuple[str, ...]
    advice: str
    share: float | None = None  # of the GPU-hours examined: the allocated ones, or with no jobs the sampled
    jobs: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()  # as `host:gpu`
    # For the replay: (job_id, attempt) -> the share of its run time that the remedy removes.
    savings: Mapping[tuple[str, int], float] = field(default_factory=dict, repr=False, compare=False)
    # For notices: (job_id, attempt) -> the GPU-hours lost on GPUs that are known to be that job's.
    own_hours: Mapping[tuple[str, int], float] = field(default_factory=dict, repr=False, compare=False)


def costliest_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda f: (f.gpu_hours or 0, f.share or 0), reverse=True))


class MissingLog(NamedTuple):
    why: str
    needs: str = _recipes.JOBS  # the command that records it


@dataclass(frozen=True)
class NotChecked:
    """A cause that could not be looked for. `needs` is the command that records the missing log."""

    cause: str
    needs: str
    why: str = ""
    cluster: str | None = None
    pool: str | None = None
