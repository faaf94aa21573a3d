"""How Slurm writes resources, hosts, array tasks, durations and states, in text and in JSON."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple
from unicodedata import normalize

import polars as pl

from gpukit._errors import UnreadableError
from gpukit._formats import Log, batches
from gpukit._formats.json_stream import items
from gpukit._formats.numbers import each_distinct, factorized
from gpukit._formats.schedulers.records import ACCELERATOR, CARD, MAX_GPUS, card_share
from gpukit._formats.units import MIB

MAX_HOSTS = 200_000  # in one list
MAX_HOSTS_AT_ONCE = 30_000_000  # in the lists of one block of the file
_LONGEST_HOST_NAME = 255
_AMOUNT = re.compile(r"(\d{1,20}(?:\.\d+)?)([kmgtp]?)", re.ASCII)
_GRES = re.compile(
    r"(?:per_[a-z]+:)?(?:gres[/:])?([^:=]+)(?::(?!\d+$)([^:=]+))?(?::no_consume)?(?:[:=](\d{1,20}))?"
)
# Parts of cards, and accelerators that are not cards. gpumem and gpuutil only measure the use of a card.
_UNCOUNTABLE = re.compile(rf"(?!gpu_?(?:mem|util))(?:shard|mps|.*(?:{ACCELERATOR}))")
_HOST_LIST = re.compile(r"(?:[\w.,-]|\[[0-9,-]+\])+")
_HOST_PATTERN = re.compile(r"([\w.-]+)(?:\[(.*?)\]((?:[\w.-]|\[.*?\])*))?")
_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18})(?::([1-9]\d{0,8}))?)?", re.ASCII)
_NODE_FLAGS = {
    "*": "not_responding",
    "~": "powered_down",
    "#": "powering_up",
    "!": "power_down",
    "%": "powering_down",
    "$": "maintenance",
    "@": "reboot_requested",
    "^": "reboot_issued",
    "-": "planned",
}
_NODE_STATES = {
    "alloc": "allocated",
    "mix": "mixed",
    "drng": "draining",
    "comp": "completing",
    "futr": "future",
}
_ERROR = re.compile(r'"errors": ?\[\s*\{[^}]*?"(?:description|error)": ?"([^"]{1,200})')
_UNSET_FROM = 4_294_967_294  # Slurm's NO_VAL and INFINITE


class Resources(NamedTuple):
    gpus: float | None = None  # in cards, of which a MIG slice is a part
    gpu_model: str | None = None
    devices: float | None = None  # as Slurm counts, where a slice is one
    cpus: float | None = None
    nodes: float | None = None
    mem_mib: float | None = None


def resources(cells: pl.Series, parse: Callable[[str], Resources]) -> pl.DataFrame:
    fields = {name: pl.String if name == "gpu_model" else pl.Float64 for name in Resources._fields}
    return each_distinct(cells, lambda text: parse(text)._asdict(), pl.Struct(fields)).struct.unnest()


@lru_cache(maxsize=1 << 16)
def parse_tres(text: str) -> Resources:
    """`cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=64G,node=1`. The untyped count is the total of the typed ones."""
    parts = text.lower().replace(" ", "").split(",")
    was_cut = text.endswith("+") or "=" not in parts[-1] or parts[-1].endswith("=")
    amounts = dict(part.partition("=")[::2] for part in parts[: -1 if was_cut else None])
    gres = {key[5:]: count_of(text) for key, text in amounts.items() if key.startswith("gres/")}
    # An unreadable count is as impossible as -2.
    counts = {key.partition(":")[::2]: math.inf if count is None else count for key, count in gres.items()}
    for (name, model), count in list(counts.items()):
        if model and (name, "") in counts:
            counts[name, ""] = max(counts[name, ""] - count, 0)
    known = amounts and (not was_cut or "gres/gpu" in amounts)
    return (_cards(counts) if known else Resources())._replace(
        cpus=count_of(amounts.get("cpu", "")),
        nodes=count_of(amounts.get("node", "")),
        mem_mib=mebibytes(amounts.get("mem", "")),
    )


def parse_gres(text: str) -> Resources:
    """`gpu:a100:4(S:0-1),tmp:300G`, in any of the spellings of sinfo, squeue and old sacct."""
    if (text.endswith("+") and not re.search(r"gpu[^,]*:\d+\(", text)) or text.lower() == "n/a":
        return Resources()
    counts: dict[tuple[str, str], float] = Counter()  # type: ignore[assignment]
    for part in re.sub(r"\([^)]*(?:\)|$)", "", text.lower().replace(":(null)", "")).split(","):
        if found := _GRES.fullmatch(part.strip()):
            counts[found[1], found[2] or ""] += int(found[3] or 1)
    cards = _cards(counts)
    return cards if (cards.gpus or 0) <= MAX_GPUS else Resources()


def _cards(counts: dict[tuple[str, str], float]) -> Resources:
    """From counts by name and model. A GRES under another name counts only where there is no `gpu`."""
    held = {key: count for key, count in counts.items() if count}
    cards = {key: count for key, count in held.items() if key[0] == "gpu"}
    cards = cards or {key: count for key, count in held.items() if re.fullmatch(CARD, key[0])}
    if not cards and any(_UNCOUNTABLE.match(name) for name, _ in held):
        return Resources()
    models = [model for _, model in cards if model]
    gpus = sum(count * card_share(" ".join(key)) for key, count in cards.items())
    return Resources(float(gpus), models[0] if len(models) == 1 else None, float(sum(cards.values())))


def count_of(text: str) -> float | None:
    """Slurm shortens large counts in powers of 1024: `2K` is 2,048."""
    found = _AMOUNT.fullmatch(text)
    return float(found[1]) * 1024 ** " kmgtp".index(found[2] or " ") if found else None


def mebibytes(text: str, bare: str = "m") -> float | None:
    found = _AMOUNT.match(text.lower())
    return float(found[1]) * MIB[found[2] or bare] or None if found else None


def host_lists(log: Log, cells: pl.Series) -> pl.Series:
    """The names in each list. All are sized first, so that a few short lines cannot fill the memory."""
    texts, places = factorized(cells)
    runs = [None if text is None else _runs(text) for text in texts]
    sizes = pl.Series([sum(map(_run_size, each or [])) for each in runs], dtype=pl.Float64)[places]
    too_long = sizes > MAX_HOSTS
    if sizes.filter(sizes <= MAX_HOSTS).sum() > MAX_HOSTS_AT_ONCE:
        raise UnreadableError(
            f"{len(cells):,} of its host lists name more than the limit of {MAX_HOSTS_AT_ONCE:,} hosts. "
            "Export it again without that column"
        )
    # Through text, since Polars is slow to take many small lists from Python.
    names = pl.Series(cells.name, map(_expanded, runs), pl.String).str.extract_all("[^,]+")[places]
    log.tally(f"host lists that name more than the limit of {MAX_HOSTS:,} hosts, taken as unknown", too_long)
    log.tally(
        "host lists that are cut short or unreadable", names.is_null() & cells.is_not_null() & ~too_long
    )
    return names


def expand_hosts(text: str) -> list[str] | None:
    """The names in `gpu[01-03,07],cpu1`; None if the list is cut, malformed or too long."""
    names = _expanded(_runs(text))
    return None if names is None else re.findall("[^,]+", names)


def _runs(text: str) -> list[str] | None:
    """`a[1-3,7],b` as `a[1-3]`, `a[7]` and `b`. Jobs combine the same few runs in endless ways."""
    if text.lower() in ("none assigned", "none", "(null)", "n/a"):
        return []
    found = _HOST_PATTERN.findall(text) if _HOST_LIST.fullmatch(text) else None
    if not found or any(len(prefix + suffix) > _LONGEST_HOST_NAME for prefix, _, suffix in found):
        return None
    return [
        f"{start}[{run}]{end}" if run else start for start, inner, end in found for run in inner.split(",")
    ]


@lru_cache(maxsize=1 << 15)
def _run_size(run: str) -> float:
    return math.prod(float(sum(map(len, _ranges(inner)))) for inner in re.findall(r"\[(.*?)\]", run))


def _expanded(runs: list[str] | None) -> str | None:
    if runs is None or sum(map(_run_size, runs)) > MAX_HOSTS:
        return None
    names = [_expand_run(run) if "[" in run else run for run in runs]
    return ",".join(names) if all(names) else None


@lru_cache(maxsize=1 << 15)
def _expand_run(run: str) -> str:
    # Imported here because it reads its own configuration files.
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    try:
        return ",".join(NodeSet(run, resolver=RESOLVER_NOGROUP)) if _run_size(run) else ""
    except (NodeSetException, ValueError):
        return ""


def array_tasks(job_id: str, limit: int) -> tuple[list[str], int]:
    """The first tasks of `12_[1-9:2,20%4]` as job ids, and how many there are in all."""
    parent, _, inner = job_id.partition("_[")
    listed = inner.partition("%")[0].removesuffix("]")
    # What is left of a list that was cut ends in part of a number.
    whole = "%" in inner or (inner.endswith("]") and "..." not in inner)
    ranges = _ranges(listed if whole and "..." not in listed else listed.rpartition(",")[0])
    return [f"{parent}_{task}" for task in islice(chain(*ranges), limit)], sum(map(len, ranges))


def _ranges(text: str) -> list[range]:
    """No ranges at all if one is malformed."""
    parts = [_RANGE.fullmatch(part) for part in text.split(",")]
    return [range(int(p[1]), int(p[2] or p[1]) + 1, int(p[3] or 1)) for p in parts if p] if all(parts) else []


def duration_s(cells: pl.Series) -> pl.Series:
    """`[D-][HH:]MM:SS`; NULL for words such as UNLIMITED and Partition_Limit."""
    split = pl.col("text").str.replace("-", ":", literal=True).str.split(":")
    days, hours, minutes, seconds = (
        pl.col("parts").list.get(place, null_on_oob=True).cast(pl.Float64, strict=False)
        for place in range(-4, 0)
    )
    total = days.fill_null(0) * 86400 + hours.fill_null(0) * 3600 + minutes * 60 + seconds
    texts, places = factorized(cells)
    return texts.to_frame("text").select(parts=split).select(total.alias(cells.name)).to_series()[places]


def node_state(text: str) -> str:
    """`mix*` as `mixed+not_responding`, the way scontrol spells it."""
    text = normalize("NFKC", text).lower().replace(".", "").replace(",", "+").strip("+")
    base = text.rstrip("".join(_NODE_FLAGS))
    return "+".join([_NODE_STATES.get(base, base), *(_NODE_FLAGS[mark] for mark in text[len(base) :])])


def json_records(log: Log, place: str, paths: dict[str, str]) -> Iterator[dict[str, Any]]:
    """Each object as `line`, and the text that the commands would print for the values at these paths."""
    if failed := _ERROR.search(log.head_text):
        raise UnreadableError(f"Slurm answered with an error: {failed[1]}. Export it again")
    steps = {name: path.split(".") for name, path in paths.items()}
    for number, one in items(log, place):
        cells: dict[str, Any] = {"line": number, "listing": 1}
        for name, keys in steps.items():
            value = one
            for key in keys:
                value = value.get(key) if isinstance(value, dict) else None
            cells[name] = _as_printed(value)
        yield cells


def _as_printed(value: Any) -> str | None:
    """Numbers are objects since 23.02, and states are lists since 23.11."""
    match value:
        case str():
            return value.strip()
        case int() | float():
            return str(int(value)) if abs(value) < _UNSET_FROM else None
        case list():
            return ",".join(filter(None, map(_as_printed, value)))
        case {"type": kind, "count": count}:
            name = f"{kind}/{value['name']}" if value.get("name") else kind
            return f"{name}={count}"
        case {"number": number} if value.get("set", True) and not value.get("infinite"):
            return _as_printed(number)
    return None


def text_frames(records: Iterable[dict[str, Any]]) -> Iterator[pl.DataFrame]:
    """Records as the rows of a table: `line`, `listing`, and text that is NULL where empty."""
    for batch in batches(records):
        schema = {name: pl.Int64 if name in ("line", "listing") else pl.String for name in batch[0]}
        yield pl.DataFrame(batch, schema).with_columns(pl.col(pl.String).replace("", None))
