"""Kueue's and Volcano's queues, resource quotas, and priority classes, from `kubectl get -o json`."""

from collections.abc import Iterator
from typing import Any

from msgspec import field

from gpukit._formats import Format, Log
from gpukit._formats.json_stream import is_json
from gpukit._formats.policy import Entry, Setting, policy_rows
from gpukit._formats.schedulers.k8s_objects import WHOLE_CARDS, Metadata, Part, listed, quantity
from gpukit._recipes import RECIPES

_KINDS = {
    "ClusterQueue": "association",
    "Cohort": "association",
    "Queue": "association",  # Volcano's
    "LocalQueue": "local_queue",
    "ResourceQuota": "namespace",
    "PriorityClass": "qos",
    "WorkloadPriorityClass": "qos",
}
# Where Slurm has the same setting, it goes by Slurm's name.
_AS_IN_SLURM = {
    "parent": "ParentName",
    "weight": "Fairshare",
    "fairSharing.weight": "Fairshare",
    "priority": "Priority",
}
_COHORT_KEYS = ("cohort", "cohortName", "parentName")
_KUEUE_QUOTAS = ("nominalQuota", "borrowingLimit", "lendingLimit")
_QUOTAS = ("hard", "capability", "deserved", "guarantee.resource")


class _Object(Part):
    metadata: Metadata
    kind: str = ""
    spec: dict[str, Any] = field(default_factory=dict)
    value: float | None = None
    preemption_policy: str | None = None


def _quota(name: str, resource: str, value: str | float, flavor: str | None = None) -> Setting:
    resource = resource.removeprefix("requests.")
    if WHOLE_CARDS.fullmatch(resource):
        return Setting(name, str(value), quantity(value), "gpu", flavor)
    if resource == "memory":
        return Setting(name, str(value), quantity(value) / 2**20, "mem", flavor)
    return Setting(name, str(value), quantity(value), resource, flavor)


def _settings(path: str, value: Any) -> Iterator[Setting]:
    """Every leaf of a spec, by its dotted path."""
    if path == "resourceGroups":
        for flavor in (flavor for group in value for flavor in group["flavors"]):
            for quotas in flavor["resources"]:
                for name in filter(quotas.__contains__, _KUEUE_QUOTAS):
                    yield _quota(name, quotas["name"], quotas[name], flavor["name"])
    elif path in _QUOTAS:
        yield from (_quota(path.partition(".")[0], resource, amount) for resource, amount in value.items())
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _settings(f"{path}.{key}".lstrip("."), inner)
    elif path in _COHORT_KEYS and value:
        yield Setting("ParentName", f"cohort/{value}")
    elif value not in (None, "", []):
        is_number = isinstance(value, int | float) or path.endswith("weight")
        yield Setting(_AS_IN_SLURM.get(path, path), str(value), float(quantity(value)) if is_number else None)


def _entry(line: int, one: _Object) -> Entry:
    if one.kind not in _KINDS:
        raise ValueError(f"its kind, {one.kind!r}, is no queue, quota or priority class; export it by itself")
    spec = one.spec | {"Priority": one.value, "PreemptMode": one.preemption_policy}
    try:
        settings = list(_settings("", spec))
    except (KeyError, TypeError, AttributeError):
        raise ValueError(f"the quotas of this {one.kind} have an unexpected shape") from None
    entry = Entry(line, one.kind, _KINDS[one.kind], one.metadata.name, settings)
    if one.kind == "Cohort":  # it may share its name with one of its queues
        entry.name = f"cohort/{entry.name}"
    elif one.kind in ("LocalQueue", "ResourceQuota"):
        entry.name, entry.queue = one.metadata.namespace, one.metadata.name
    return entry


def _detect(log: Log) -> bool:
    has_policy = log.has(rf'"kind": ?"(?:{"|".join(_KINDS)})"')
    return has_policy and is_json(log) and not log.has(r'"kind": ?"(?:Pod|Workload|Node)"')


FORMAT = Format(
    name="k8s-queues",
    kind="Policy",
    summary="Kueue and Volcano queues, quotas, priority classes",
    record=RECIPES["clusterqueues.json"],
    detect=_detect,
    read=lambda log: policy_rows(log, (entry for _, entry in listed(log, _Object, _entry))),
    precedence=1,
)
