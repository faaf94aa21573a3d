"""GPUs and model shapes: the built-in ones, a site's additions, and how names find them."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, get_args

import msgspec
from msgspec import structs

from gpukit._checks import check_choice
from gpukit._errors import UsageError, suggest
from gpukit._site import CatalogueEntries, GpuEntry, ModelEntry, Precision

PRECISIONS: tuple[Precision, ...] = get_args(Precision)
BYTES_PER_VALUE = {"fp64": 8, "fp32": 4, "tf32": 4, "fp16": 2, "bf16": 2, "fp8": 1, "int8": 1, "fp4": 0.5}

_BRANDS = {"nvidia", "tesla", "geforce", "amd", "instinct", "huawei", "ascend"}
_OWN_KEYS = {"names", "like", "equivalent", "source", "note", "attainable_tflops"}


class Gpu(GpuEntry, frozen=True):
    id: str = ""
    assumed: tuple[str, ...] = ()  # the figures that were taken from `like`

    @property
    def label(self) -> str:
        """The id as it reads in a sentence: A100 PCIe 40GB."""
        return self.id.upper().replace("-", " ").replace("PCIE", "PCIe").replace("ASCEND", "Ascend")

    def figure(self, key: str) -> float:
        if (value := getattr(self, key)) is None:
            raise self._missing(key)
        return float(value)

    def peak(self, precision: Any) -> float:
        """Dense TFLOPS."""
        check_choice("precision", precision, PRECISIONS)
        if precision in self.peak_tflops:
            return self.peak_tflops[precision]
        if precision in self.lacks:
            raise UsageError(f"The {self.id} has no {precision}. It has {', '.join(self.peak_tflops)}.")
        raise self._missing(f"peak_tflops.{precision}")

    @property
    def memory_gib(self) -> float:
        """What the driver reports; where that is unknown, the nominal size in decimal gigabytes."""
        return self.memory_mib / 1024 if self.memory_mib else self.figure("memory_gb") * 1e9 / 2**30

    @property
    def caveats(self) -> list[str]:
        borrowed = f"The {self.id} is assumed to match the {self.like} in {', '.join(self.assumed)}."
        return [borrowed] * bool(self.assumed) + [f"{self.id}: {self.note}"] * bool(self.note)

    def _missing(self, key: str) -> UsageError:
        return UsageError(
            f"The catalogue has no {key} for the {self.id}. "
            f"Give it under [catalogue.gpus.{self.id}] in gpukit.toml."
        )


@dataclass(frozen=True)
class Catalogue:
    gpus: dict[str, Gpu]
    models: dict[str, ModelEntry]
    site_names: dict[str, str]  # the site's own spellings, which settle what would be ambiguous
    reference_gpu: str | None

    def gpu(self, name: str | Gpu) -> Gpu:
        """The card that a whole name means, in any letter case and punctuation."""
        if isinstance(name, Gpu):
            return name
        if matches := self.matches(str(name)):
            return self.gpus[matches]
        way_out = f'add `names = ["{name}"]` under [catalogue.gpus.ID] in gpukit.toml'
        if candidates := self.candidates(str(name)):
            raise UsageError(
                f"The GPU name {name!r} is ambiguous: it does not say which card, and could be "
                f"{' or '.join(sorted(candidates))}. Use that id, or {way_out}."
            )
        raise UsageError(
            f"Unknown GPU {name!r}. The catalogue has {', '.join(self.gpus)}. "
            f"For another card, {way_out}, with its figures."
        )

    def matches(self, name: str) -> str | None:
        """The id that `name` means beyond doubt."""
        if exact := self.site_names.get(_squashed(name)):
            return exact
        for gpu in self.gpus.values():
            if _squashed(name) in map(_squashed, [gpu.id, *gpu.names]):
                return gpu.id
        candidates = self.candidates(name)
        if len(candidates) != 1:
            return None
        gpu = self.gpus[candidates[0]]
        return gpu.id if any(_words(known) <= _words(name) for known in [gpu.id, *gpu.names]) else None

    def candidates(self, name: str) -> list[str]:
        """The cards that every word of `name` is true of."""
        words = _words(name)
        return [
            gpu.id
            for gpu in self.gpus.values()
            if words and words <= _words(" ".join([gpu.id, *gpu.names, f"{gpu.memory_gb or 0:g}gb"]))
        ]

    def key(self, name: str) -> str:
        """The same for all the spellings of a card."""
        return self.matches(name) or _squashed(name)

    def identify(self, names: list[str], alike: bool) -> dict[str, str]:
        """A key for each spelling in one pool, shared by those that mean one card, as all do if `alike`."""
        exact = {name: self.matches(name) for name in names}

        def key(name: str) -> str:
            present = {*exact.values()} & {*self.candidates(name)}
            return exact[name] or (present.pop() if len(present) == 1 else None) or _squashed(name)

        fullest = max(names, key=lambda name: (exact[name] is not None, len(name)))
        return {name: key(fullest if alike else name) for name in names}

    def model(self, name: str | dict[str, Any] | ModelEntry) -> ModelEntry:
        """A shape by its name, or from a dict with the keys of a catalogue entry."""
        if isinstance(name, ModelEntry):
            return name
        if isinstance(name, dict):
            try:
                return msgspec.convert(name, ModelEntry)
            except msgspec.ValidationError as error:
                raise UsageError(f"`model` is not a model's shape: {error}.") from None
        for known, shape in self.models.items():
            if _squashed(known) == _squashed(str(name)):
                return shape
        raise UsageError(
            f"Unknown model {name!r}. {suggest(str(name), self.models)} "
            "Add your own under [catalogue.models.ID] in gpukit.toml."
        )


def catalogue(site: CatalogueEntries | None = None) -> Catalogue:
    """The built-in catalogue, with the site's entries laid over it figure by figure."""
    return _extended(site) if site and site != CatalogueEntries() else _plain()


@cache
def _plain() -> Catalogue:
    return _extended(CatalogueEntries())


def _extended(site: CatalogueEntries) -> Catalogue:
    own = {key: msgspec.to_builtins(entry) for key, entry in site.gpus.items()}
    figures = _built_in("gpus") | {key: _overlaid(_built_in("gpus").get(key, {}), own[key]) for key in own}
    gpus = {key: msgspec.convert(entry | {"id": key}, Gpu) for key, entry in figures.items()}
    return Catalogue(
        gpus={key: _completed(gpu, gpus) for key, gpu in gpus.items()},
        models=msgspec.convert(_built_in("models"), dict[str, ModelEntry]) | site.models,
        site_names={_squashed(name): key for key, entry in site.gpus.items() for name in entry.names},
        reference_gpu=site.reference_gpu,
    )


@cache
def _built_in(kind: str) -> dict[str, dict[str, Any]]:
    """The `gpus` or the `models`, each with the figures that its family shares."""
    families = tomllib.loads((Path(__file__).parent / "data" / f"{kind}.toml").read_text(encoding="utf-8"))
    return {key: family | own for family in families.values() for key, own in family.pop(kind).items()}


def _overlaid(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = base | own
    merged["names"] = [*base.get("names", []), *own.get("names", [])]
    merged["peak_tflops"] = base.get("peak_tflops", {}) | own.get("peak_tflops", {})
    if own.keys() - {"names", "source"}:
        merged["source"] = "; ".join(filter(None, [own.get("source", "gpukit.toml"), base.get("source")]))
    return merged


def _completed(gpu: Gpu, gpus: dict[str, Gpu]) -> Gpu:
    if gpu.like is None:
        return gpu
    if gpu.like not in gpus:
        raise UsageError(f"[catalogue.gpus.{gpu.id}] is like an unknown GPU. {suggest(gpu.like, gpus)}")
    like = gpus[gpu.like]
    taken = {
        key: getattr(like, key)
        for key in GpuEntry.__struct_fields__
        if key not in _OWN_KEYS and getattr(gpu, key) is None and getattr(like, key) is not None
    }
    peaks = {p: peak for p, peak in like.peak_tflops.items() if p not in [*gpu.peak_tflops, *gpu.lacks]}
    return structs.replace(
        gpu,
        **taken,
        peak_tflops=peaks | gpu.peak_tflops,
        lacks=[p for p in dict.fromkeys(gpu.lacks + like.lacks) if p not in gpu.peak_tflops],
        assumed=(*taken, *peaks),
    )


def _squashed(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _words(name: str) -> set[str]:
    """`NVIDIA A100-SXM4-80GB` and `a100_sxm_80` both give a100, sxm and 80."""
    words = re.findall(r"[^\W_]+", name.casefold())
    return {re.sub(r"^(\d+)gb?$|^(sxm)\d$", r"\1\2", word) for word in words} - _BRANDS


def card_name(name: str) -> str:
    """The card behind a MIG slice or a time-shared device."""
    return re.sub(r"(?i)[ _-](mig[ _-].*|shared|\dg\.\d+gb.*)$", "", name)
