"""The site file, `gpukit.toml`: what the logs cannot say. Errors name the line and the nearest known key."""

import re
import tomllib
from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args, get_type_hints
from zoneinfo import ZoneInfo, available_timezones

import msgspec
from msgspec import Meta, field, structs

from gpukit._checks import Count, NonNegative, Positive, Section, Share, given
from gpukit._errors import GpukitError, UsageError, suggest
from gpukit._text import to_moment
from gpukit._thresholds import Thresholds

SITE_FILE = "gpukit.toml"

Precision = Literal["fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "fp4", "int8"]


class GpuPrices(Section, frozen=True):
    """Prices of one GPU, all in one currency. A price that is left out is unknown."""

    purchase: NonNegative | None = None  # with its share of the server and the network
    resale: NonNegative | None = None  # at the end of its depreciation
    rental_per_hour: Positive | None = None  # on demand
    committed_per_hour: Positive | None = None  # paid for every hour of a month
    host_w: NonNegative | None = None  # what the rest of the server draws, per GPU
    charge_per_gpu_hour: NonNegative | None = None  # what groups are billed; default: the cost of owning it


class QosPrices(Section, frozen=True):
    """What the jobs of one QOS are billed."""

    charge_per_gpu_hour: NonNegative | None = None  # whatever the model
    charge_factor: NonNegative | None = None  # multiplies the rate


class Prices(GpuPrices, frozen=True):
    """The keys of `GpuPrices` stand here for the GPUs on hand, and under `gpus` for a named model."""

    currency: str | None = None
    as_of: Any = None  # a TOML date, or text
    depreciation_years: Positive | None = None
    power_per_kwh: NonNegative | None = None
    pue: Annotated[float, Meta(ge=1, le=10)] | None = None
    rack_per_kw_month: NonNegative | None = None  # space and cooling, by rated power
    staff_per_gpu_year: NonNegative | None = None
    transfer_per_gpu_hour: NonNegative | None = None  # moving data to and from rented GPUs
    lost_work_share: Annotated[float, Meta(ge=0, lt=1)] | None = None  # on reclaimed instances
    person_per_hour: NonNegative | None = None
    blocked_share: Share | None = None  # of the time a person has a job waiting, the part lost as paid work
    grid_kg_co2_per_kwh: Annotated[float, Meta(ge=0, le=5)] | None = None  # the bound refuses grams
    gpus: dict[str, GpuPrices] = field(default_factory=dict)
    qos: dict[str, QosPrices] = field(default_factory=dict)


class GpuEntry(Section, frozen=True):
    """One device. A figure that is left out is unknown."""

    names: list[str] = field(default_factory=list)  # as drivers and schedulers print it
    like: str | None = None  # the id of a card whose figures are assumed where this one has none
    memory_gb: Positive | None = None  # nominal
    memory_mib: Positive | None = None  # as the driver reports it
    memory_type: Literal["hbm", "gddr"] | None = None
    bandwidth_gb_s: Positive | None = None
    peak_tflops: dict[Precision, Positive] = field(default_factory=dict)  # dense
    lacks: list[Precision] = field(default_factory=list)
    fp16_inference_tflops: Positive | None = None  # where accumulating in fp16 is faster
    attainable_tflops: Positive | None = None  # the best measured 16-bit matrix product
    sparsity: bool | None = None  # whether 2:4 sparsity doubles the tensor peaks
    interconnect: str | None = None
    interconnect_gb_s: Positive | None = None  # both directions together
    bridge_gb_s: Positive | None = None  # optional hardware, never assumed to be fitted
    tdp_w: Positive | None = None
    software: str | None = None  # CUDA, ROCm, ...
    equivalent: Positive | None = None  # the site's own worth of this card, in reference GPUs
    source: str | None = None
    note: str | None = None


class ModelEntry(Section, frozen=True):
    """The shape of a transformer."""

    params: Positive
    layers: Count
    hidden: Count
    heads: Count
    head_dim: Count | None = None  # default: hidden / heads
    kv_heads: Count | None = None  # default: heads
    active_params: Positive | None = None  # used for one token, in a mixture of experts
    kv_values_per_token: Count | None = None  # where the cache is not keys and values per head
    source: str | None = None
    note: str | None = None


class CatalogueEntries(Section, frozen=True):
    """GPUs and models that a site adds or corrects, with the keys of the built-in ones."""

    reference_gpu: str | None = None  # what a mixed fleet is counted in
    gpus: dict[str, GpuEntry] = field(default_factory=dict)
    models: dict[str, ModelEntry] = field(default_factory=dict)


def _check_zone(name: str | None) -> None:
    try:
        ZoneInfo(name or "UTC")
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown time zone {name!r}. {suggest(str(name), available_timezones())}") from None


def _check_encoding(name: str | None) -> None:
    try:
        "text".encode("utf-8" if name is None else name)
    except (LookupError, ValueError):
        raise ValueError(f"unknown encoding {name!r}. Use a name such as utf-8, gb18030 or cp1252.") from None


class FileOptions(Section, frozen=True):
    """What a log does not say about itself: the flags of `ingest`, and the keys under `[[files]]`."""

    format: str | None = None
    timezone: str | None = None
    cluster: str | None = None
    host: str | None = None
    pool: str | None = None
    fields: str | list[str] | None = None
    start: Any = None  # a TOML date or time, or text
    interval_s: Positive | None = None
    gpus_per_node: Count | None = None
    encoding: str | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    map: dict[str, str] | None = None

    def __post_init__(self) -> None:
        _check_zone(self.timezone)
        _check_encoding(self.encoding)

    def overlaid(self, other: "FileOptions") -> "FileOptions":
        """These options, with those that `other` gives taking their place."""
        theirs = {name: getattr(other, name) for name in FileOptions.__struct_fields__}
        return structs.replace(self, **{k: v for k, v in theirs.items() if v not in (None, [], {})})

    @property
    def field_names(self) -> list[str] | None:
        names = self.fields.split(",") if isinstance(self.fields, str) else self.fields
        return [name.strip() for name in names] if names else None


class FileRule(FileOptions, frozen=True):
    match: str = "**"


class Target(Section, frozen=True):
    wait_minutes: NonNegative = 30
    share: Share = 0.95
    best_effort: list[str] | None = None  # QOS or priority classes that it does not cover

    @property
    def wait_s(self) -> float:
        return self.wait_minutes * 60


class CapacityEntry(Section, frozen=True):
    gpus: Annotated[int, Meta(ge=0, le=10**7)]
    pool: str = "default"
    since: Any = None  # a TOML date or time; unset, it has always held
    gpus_per_node: Count | None = None
    gpu_model: str | None = None


class PoolSettings(Section, frozen=True):
    workload: Literal["training", "inference", "mixed"] | None = None
    queues: list[str] = field(default_factory=list)
    max_jobs_per_user: Count | None = None
    max_gpus_per_user: Positive | None = None
    quotas: dict[str, Positive] = field(default_factory=dict)  # the GPUs that each account may hold at once
    tiers: list[str] = field(default_factory=list)  # QOS or priority classes, first served first


class Site(Section, frozen=True):
    cluster: str | None = None
    timezone: str | None = None
    description: str | None = None  # shown at the head of reports
    target: Target = Target()
    files: list[FileRule] = field(default_factory=list)
    capacity: list[CapacityEntry] = field(default_factory=list)
    pools: dict[str, PoolSettings] = field(default_factory=dict)
    thresholds: Thresholds = Thresholds()
    prices: Prices = Prices()
    catalogue: CatalogueEntries = CatalogueEntries()

    def __post_init__(self) -> None:
        _check_zone(self.timezone)

    @property
    def zone(self) -> str:
        return self.timezone or "UTC"


def parse_site(content: str, path: str) -> Site:
    try:
        site = msgspec.convert(tomllib.loads(content), Site, strict=False)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise GpukitError(f"{path}: this is not valid TOML: {error}. Correct it and ingest again.") from None
    except msgspec.ValidationError as error:
        problem, _, trail = str(error).replace("`key` in ", "").partition(" - at `$.")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            key, nearest = unknown[1], suggest(unknown[1], _keys_at(trail))
            raise GpukitError(f"{_place(path, content, key)}: unknown key {key!r}. {nearest}") from None
        trail = trail.rstrip("`") or "timezone"
        raise GpukitError(f"{_place(path, content, trail)}: {trail}: {problem}") from None
    for trail, problem in _faults(site):
        raise GpukitError(f"{_place(path, content, trail)}: {problem}")
    return site


def combine_sites(contents: list[str]) -> Site:
    """Valid site files of one cluster, oldest first. Each key comes from the last file that sets it."""
    tables: dict[str, Any] = {}
    for later in map(tomllib.loads, contents):
        # A pool's entries under [[capacity]] are one history, so they all come from one file.
        if restated := {entry.get("pool", "default") for entry in later.get("capacity", ())}:
            earlier = tables.get("capacity", ())
            later["capacity"][:0] = [e for e in earlier if e.get("pool", "default") not in restated]
        tables = _merged(tables, later)
    return msgspec.convert(tables, Site, strict=False)


def _merged(earlier: Any, later: Any) -> Any:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _merged(earlier.get(key), value) for key, value in later.items()}
    return later


def _faults(site: Site) -> Iterator[tuple[str, str]]:
    """What is wrong though each value has the right type, and the trail of keys that leads to it."""
    times = {f"capacity[{place}].since": entry.since for place, entry in enumerate(site.capacity)}
    times |= {f"files[{place}].start": rule.start for place, rule in enumerate(site.files)}
    for trail, value in given(**times).items():
        try:
            to_moment(value, site.zone, trail.rpartition(".")[2])
        except UsageError as error:
            yield trail, str(error)
    dated = [(e.pool, e.since is not None and to_moment(e.since, site.zone, "since")) for e in site.capacity]
    for place, (pool, since) in enumerate(dated):
        if (pool, since) in dated[:place]:
            way_out = "Give each a `pool` or a `since`."
            yield f"capacity[{place}].gpus", f"pool {pool!r} has two sizes from the same date. {way_out}"
    for place, rule in enumerate(site.files):
        if stray := re.search(r"\{(?!(?:host|pool|cluster)\})\w+\}", rule.match):
            yield f"files[{place}].match", f"only {{host}}, {{pool}} and {{cluster}} capture, not {stray[0]}."
    pools: dict[str, str] = {}
    for pool, settings in site.pools.items():
        for queue in settings.queues:
            if pools.setdefault(queue, pool) != pool:
                yield pool, f"the queue {queue!r} is in pool {pools[queue]!r} too, and pools share no GPUs."
    for name, value in msgspec.structs.asdict(site.thresholds).items():
        if isinstance(value, tuple) and value[0] > value[1]:
            yield name, f"`{name}` is a range, so its lower end comes first."


def _keys_at(trail: str) -> tuple[str, ...]:
    """The keys of the table that a trail such as `prices.gpus[...]` leads to."""
    table: Any = Site
    for key in re.findall(r"[a-z_]+", trail):
        kind = get_type_hints(table)[key]
        table = (get_args(kind) or [kind])[-1]  # of a list or a dict, what it holds
    return table.__struct_fields__


def _place(path: str, content: str, trail: str) -> str:
    """The file, and the line of the last key in a trail such as `capacity[2].gpus`."""
    start = 0
    if entry := re.match(r"(\w+)\[(\d+)\]", trail):
        heads = [head.start() for head in re.finditer(rf"(?m)^ *\[\[ *{entry[1]} *\]\]", content)]
        start = heads[int(entry[2])] if int(entry[2]) < len(heads) else 0
    key = re.sub(r"\[[\d.]*\]", "", trail).rpartition(".")[2]
    found = re.compile(rf"(?m)^[^#\n]*\b{re.escape(key)}\b[\"']?\s*[=\].]").search(content, start)
    line = content.count("\n", 0, found.start()) + 1 if found else None
    return f"{path}, line {line}" if line else path
