"""The verdict as users get it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal, NamedTuple

from gpukit._replay.trust import Grade
from gpukit._verdict.cause import Finding, NotChecked
from gpukit._verdict.presenter import as_html, as_text
from gpukit._verdict.signs import Sign

Enough = Literal["yes", "marginal", "no", "unknown"]
# The `qos`, `queues`, `users` and `days` whose jobs a promise leaves out.
Excludes = Mapping[str, Sequence[str]]

_NOT_IN_JSON = ("share", "savings", "own_hours")  # of a finding


class Headline(NamedTuple):
    answer: str
    reason: str
    action: str


@dataclass(frozen=True)
class GpusNeeded:
    """The total that meets the target, once the causes in `assumes` are remedied."""

    low: int
    high: int
    assumes: tuple[str, ...] = ()
    on_time_share: float | None = None  # with `high`
    added_allocated_share: float | None = None  # of the time, for the GPUs that `high` adds


@dataclass(frozen=True)
class Remedy:
    """One step, and the share that it would give alone."""

    cause: str
    cluster: str
    pool: str
    action: str
    on_time_share: float
    change: Mapping[str, object] = field(default_factory=dict)
    excludes: Excludes = field(default_factory=dict)
    commands: tuple[str, ...] = ()  # for a Slurm administrator to run; gpukit never does
    slurm_conf: tuple[str, ...] = ()


@dataclass(frozen=True)
class Effect:
    """How an account, a QOS or a user fared, and what a plan would change for them."""

    kind: str
    name: str
    jobs: int
    on_time_share: float
    mean_wait_s: float
    on_time_change: float
    mean_wait_change_s: float
    lost_gpu_hours_change: float  # to preemption


@dataclass(frozen=True)
class Plan:
    """Steps to take together, and the share that they would give with `gpus` in all."""

    action: str
    steps: tuple[Remedy, ...]
    gpus: float
    on_time_share: float
    excludes: Excludes = field(default_factory=dict)
    commands: tuple[str, ...] = ()
    slurm_conf: tuple[str, ...] = ()
    effects: tuple[Effect, ...] = ()  # who gains and who loses, the most time first


@dataclass(frozen=True, kw_only=True, repr=False)
class Verdict:
    """Whether there are enough GPUs, why, and how many would do.

    `headline` holds the answer, the reason and the action. `pools` holds a verdict for each pool.
    """

    schema_version: ClassVar[int] = 1

    cluster: str | None = None
    pool: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    gpus: float | None = None
    target_met: bool | None = None
    enough: Enough
    cause: str
    on_time_share: float | None = None
    allocated_share: float | None = None
    trust: Grade = "untestable"
    confidence: str
    headline: Headline
    gpus_needed: GpusNeeded | None = None
    plan: Plan | None = None
    runner_up: Plan | None = None
    spare: Plan | None = None  # the fewest GPUs that would do, where the target is met
    evidence: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    waiting_shares: dict[str, float] = field(default_factory=dict)  # of the hours waited, by cause
    signs: tuple[Sign, ...] = ()
    warnings: tuple[str, ...] = ()
    not_checked: tuple[NotChecked, ...] = ()
    pools: tuple["Verdict", ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`."""
        return {"schema_version": self.schema_version, **_fields(self)}

    def __repr__(self) -> str:
        return f"Verdict(enough={self.enough!r}, cause={self.cause!r}, trust={self.trust!r})"

    def __str__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)


def _fields(record: Any) -> dict[str, Any]:
    return {name: _plain(value) for name, value in vars(record).items() if name not in _NOT_IN_JSON}


def _plain(value: Any) -> Any:
    match value:
        case Verdict():
            return value.to_dict()
        case Finding(gpu_hours=float(hours)):
            return _fields(value) | {"gpu_hours": round(hours, 1)}
        case Headline():
            return value._asdict()
        case tuple() | list():
            return [_plain(item) for item in value]
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case datetime():
            return value.astimezone(UTC).isoformat()
        case float():
            return round(float(value), 6)
    return _fields(value) if is_dataclass(value) else value
