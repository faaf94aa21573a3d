"""The parts of Kubernetes objects that are read, and the GPUs that a pod asks for.

A container's environment is never read, since it may hold secrets.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from msgspec import Struct, field

from gpukit._formats import Log
from gpukit._formats.json_stream import lists, objects, place_of
from gpukit._formats.schedulers.records import ACCELERATOR, CARD, card_share

Shape = TypeVar("Shape")
Result = TypeVar("Result")
Quantity = str | float
Quantities = dict[str, Quantity]

_QUANTITY = re.compile(r"(\d{1,20}(?:\.\d*)?(?:[eE][-+]?\d{1,2})?)([KMGTP]i|[numkMGTP])?", re.ASCII)
_FACTORS: dict[str | None, float] = {
    None: 1,
    "n": 1e-9,
    "u": 1e-6,
    "m": 1e-3,
    **{prefix: 1000**power for power, prefix in enumerate("kMGTP", 1)},
    **{f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTP", 1)},
}
_PART = r"shared|v-?gpu|gpu-number|mem|core"  # in the names of resources that are parts of a card
WHOLE_CARDS = re.compile(
    rf"(?i)(?:gpu\.intel\.com/(?:i915|xe)|(?!koordinator)[^/]+/(?!.*(?:{_PART}))(?:{CARD}))"
)
_SLICES = re.compile(r"nvidia\.com/mig-[\w.+-]+gb[\w.+-]*(?<!\.shared)")
MODEL_LABELS = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator", "amd.com/gpu.product-name")
_ACCELERATOR = re.compile(rf"(?i)(?=.*/).*(?:{ACCELERATOR})|nvidia\.com/.*\.shared")
# A percentage of each card that is asked for, as HAMi and Volcano have it; or of one card, where none is.
_PERCENTAGE = re.compile(r".*/(?:[vq]?gpu|vcuda)-?(?:cores?|.*percentage|memory-ratio)|koordinator\.sh/gpu")


class Part(Struct, rename="camel"):
    pass


class Owner(Part):
    kind: str = ""
    name: str = ""


class Metadata(Part):
    name: str
    namespace: str = "default"
    uid: str | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[Owner] | None = None

    def mark(self, *keys: str) -> str | None:
        """The first of these labels or annotations that is set."""
        values = (marks.get(key) for key in keys for marks in (self.labels, self.annotations) if marks)
        return next(filter(None, values), None)

    def only(self, *keys: str) -> "Metadata":
        """With just these marks, since an annotation can hold a whole manifest, secrets and all."""
        return Metadata(
            self.name, self.namespace, self.uid, labels={key: self.mark(key) or "" for key in keys}
        )


class Condition(Part):
    type: str = ""
    status: str = ""
    reason: str | None = None
    last_transition_time: datetime | None = None


class Termination(Part):
    reason: str | None = None
    finished_at: datetime | None = None


class ContainerState(Part):
    terminated: Termination | None = None


class ContainerStatus(Part):
    state: ContainerState = field(default_factory=ContainerState)
    last_state: ContainerState = field(default_factory=ContainerState)


class Status(Part):
    conditions: list[Condition] | None = None
    phase: str | None = None
    reason: str | None = None
    start_time: datetime | None = None
    container_statuses: list[ContainerStatus] | None = None
    init_container_statuses: list[ContainerStatus] | None = None
    capacity: Quantities | None = None  # a node's

    def condition(self, name: str) -> Condition:
        return next((one for one in self.conditions or [] if one.type == name), Condition())

    def since(self, name: str) -> float | None:
        """When a condition came true; None unless it is."""
        found = self.condition(name)
        return epoch(found.last_transition_time) if found.status == "True" else None

    def terminations(self) -> list[Termination]:
        containers = (self.container_statuses or []) + (self.init_container_statuses or [])
        return [one.state.terminated or Termination() for one in containers]


class Resources(Part):
    limits: Quantities | None = None
    requests: Quantities | None = None


class Container(Part):
    resources: Resources = field(default_factory=Resources)
    restart_policy: str | None = None


class Spec(Part):
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    node_name: str | None = None
    node_selector: dict[str, str] | None = None
    priority_class_name: str | None = None
    priority: float | None = None
    active_deadline_seconds: float | None = None
    resource_claims: list[Part] | None = None
    # A workload's.
    pod_sets: "list[PodSet] | None" = None
    queue_name: str | None = None
    active: bool = True
    # A PodGroup's.
    queue: str | None = None
    min_member: int | None = None
    min_resources: Quantities | None = None
    unschedulable: bool = False  # a node's


class Template(Part):
    spec: Spec = field(default_factory=Spec)


class PodSet(Part):
    count: int = 1
    template: Template = field(default_factory=Template)


class Object(Part):
    metadata: Metadata
    kind: str = ""  # the API leaves it out in a list of one kind
    spec: Spec = field(default_factory=Spec)
    status: Status = field(default_factory=Status)


def is_listing(log: Log) -> bool:
    return lists(log, "items", "metadata.name", "metadata.annotations")


def listed(
    log: Log, shape: type[Shape], convert: Callable[[int, Shape], Result]
) -> Iterator[tuple[Shape, Result]]:
    """Each object of the listing, and what `convert` makes of it. A `ValueError` rejects the object."""
    for line, one in objects(log, place_of(log, "items"), shape):
        try:
            yield one, convert(line, one)
        except ValueError as error:
            log.reject(line, f"object {line:,} in the file: {error}")


def epoch(moment: datetime | None) -> float | None:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None


def quantity(value: Quantity) -> float:
    """`500m`, `40Gi` or a plain number."""
    if not isinstance(value, str):
        return value
    if not (found := _QUANTITY.fullmatch(value.strip())):
        raise ValueError("one of its resource quantities is not a number")
    return float(found[1]) * _FACTORS[found[2]]


class Demand(NamedTuple):
    gpus: float | None = None
    cpus: float | None = None
    mem_mib: float | None = None
    gpu_model: str | None = None


def demand_of(spec: Spec) -> Demand:
    """What a pod asks for, as the scheduler counts it."""
    if not spec.containers:
        return Demand()
    # Sidecars run beside the application, and beside each init container that is declared after them.
    sidecars: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.init_containers or []:
        if container.restart_policy == "Always":
            sidecars += _requests(container)
        else:
            peak |= sidecars + _requests(container)
    peak |= sum(map(_requests, spec.containers), sidecars)
    model = next(filter(None, map((spec.node_selector or {}).get, MODEL_LABELS)), None)
    gpus = _gpus(peak, model or "")
    if not gpus and spec.resource_claims:
        gpus = None
    return Demand(gpus, peak["cpu"] or None, peak["memory"] / 2**20 or None, model)


def _requests(container: Container) -> Counter[str]:
    # A limit with no request is the request.
    stated = (container.resources.limits or {}) | (container.resources.requests or {})
    return Counter({name: quantity(value) for name, value in stated.items()})


def _gpus(asked: Counter[str], model: str) -> float | None:
    """None where it asks for a part of a card that only the node can size, or for an unknown device."""
    whole = sum(count for name, count in asked.items() if WHOLE_CARDS.fullmatch(name))
    if percentages := [amount for name, amount in asked.items() if _PERCENTAGE.fullmatch(name)]:
        return (whole or asked["volcano.sh/vgpu-number"] or 1) * max(percentages) / 100
    in_parts = any(_ACCELERATOR.match(name) and re.search(_PART, name) for name in asked)
    if in_parts or (whole and model.endswith("-SHARED")):
        return None
    gpus = whole * card_share(model) + cards_in_slices(asked, model)
    return gpus if gpus or not names_an_accelerator(asked) else None


def cards_in_slices(amounts: Mapping[str, float], model: str) -> float:
    return sum(count * card_share(name, model) for name, count in amounts.items() if _SLICES.fullmatch(name))


def names_an_accelerator(amounts: Mapping[str, float]) -> bool:
    return any(count and _ACCELERATOR.match(name) for name, count in amounts.items())
