"""`kubectl get nodes -o json`."""

import math
import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from gpukit import _recipes
from gpukit._formats import Format, Log, Rows, batches
from gpukit._formats.schedulers import k8s_objects as k8s
from gpukit._formats.schedulers.k8s_objects import MODEL_LABELS, Metadata, Object, quantity
from gpukit._formats.schedulers.records import card_share

_REPLICA_LABELS = ("nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")
_RACK_LABELS = ("topology.kubernetes.io/rack", "network.topology.nvidia.com/leaf", "rack")
# HAMi and Volcano advertise slots. An annotation lists the cards, as JSON or `id,slots,MiB,cores,model:`.
_REGISTER = re.compile(r"[\w.]+/node-[\w-]*register[\w-]*")
_REGISTERED_MODEL = re.compile(r'"type": ?"([^"]*)"|(?:^|:)[^,:]+(?:,\d+){2,3},([^,:]*)')


def detect(log: Log) -> bool:
    # A pod's owner may be a node.
    telling = r'"kind": ?"NodeList"|"(?:nodeInfo|allocatable)":'
    return k8s.is_listing(log) and log.has(telling) and not log.has('"containers":')


def read(log: Log) -> Iterator[Rows]:
    for batch in batches(record for _, record in k8s.listed(log, Object, _record)):
        yield Rows("node_records", pl.DataFrame(batch, infer_schema_length=None))


def _record(line: int, node: Object) -> dict[str, Any]:
    if node.kind not in ("", "Node"):
        raise ValueError(f"its kind is {node.kind[:40]!r}, so it is not a node; export it by itself")
    meta = node.metadata
    capacity = {name: quantity(value) for name, value in (node.status.capacity or {}).items()}
    ready = node.status.condition("Ready").status
    state = {"True": "ready", "": "unknown"}.get(ready, "not_ready")
    registered = [
        "".join(model).removeprefix("NVIDIA-")
        for key, value in (meta.annotations or {}).items()
        if _REGISTER.fullmatch(key)
        for model in _REGISTERED_MODEL.findall(value)
    ]
    product = meta.mark(*MODEL_LABELS) or next(iter(registered), "")
    cards, share = (len(registered), None) if registered else _cards(meta, product, capacity)
    return {
        "line": line,
        "host": meta.name,
        "gpus": cards if capacity else None,
        "gpu_share": share,
        "gpu_model": re.sub("-(MIG-.*|SHARED)$", "", product) or None,
        "cpus": capacity.get("cpu"),
        "mem_mib": capacity.get("memory", 0) / 2**20 or None,
        "state": state + "+cordoned" * node.spec.unschedulable,
        "rack": meta.mark(*_RACK_LABELS),
    }


def _cards(meta: Metadata, product: str, capacity: dict[str, float]) -> tuple[float | None, float | None]:
    """Physical cards, and the part of one that a plain GPU is under time-slicing or MIG."""
    share = card_share(meta.mark("cloud.google.com/gke-gpu-partition-size") or product, product)
    replicas = max(quantity(meta.mark(*_REPLICA_LABELS) or 1), 1)
    labelled = quantity(meta.mark("nvidia.com/gpu.count") or 0) * share
    devices = {name.removesuffix(".shared"): count for name, count in capacity.items() if count}
    whole = sum(count for name, count in devices.items() if k8s.WHOLE_CARDS.fullmatch(name)) * share
    shared = replicas > 1 or product.endswith("-SHARED") or bool(capacity.get("nvidia.com/gpu.shared"))
    # More devices than the label counts are slots of some other plugin.
    if (shared or (share == 1 and whole >= 2 * labelled > 0)) and replicas == 1:
        return labelled or None, labelled / whole * share if labelled and whole else None
    # With no device plugin running, only the label tells.
    counted = whole / replicas + k8s.cards_in_slices(devices, product)
    cards = float(math.ceil(round(counted or labelled, 6)))
    unknown = not cards and k8s.names_an_accelerator(capacity)
    return None if unknown else cards, share / replicas if capacity.get("nvidia.com/gpu") else None


FORMAT = Format("k8s-nodes", "Capacity", "Kubernetes nodes", _recipes.K8S_NODES, detect, read)
