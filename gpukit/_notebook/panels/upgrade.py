"""Other hardware: the catalogue, a new card's worth, and more GPUs for a job."""

from typing import Any

import polars as pl

from gpukit import _text as words
from gpukit._checks import given
from gpukit._measures import usage
from gpukit._measures.scope import Scope, optional
from gpukit._notebook import marks, theme
from gpukit._notebook.panels import Choice, Figure, Number, Slider, Stat, Table, Toggle, Tone, panel
from gpukit._notebook.panels import planning as shared
from gpukit._notebook.panels.planning import answered, gpu_choice
from gpukit._planning import speedup as speed
from gpukit._planning import upgrade as planning
from gpukit._planning.choice import DEFAULT_NEW
from gpukit._planning.pool import card_on_hand, gpu_pools, planned_pool, selected_cards
from gpukit._planning.prices import price_list
from gpukit._planning.speedup import Comparison

_PRECISIONS = ("fp16", "bf16", "fp8", "fp4", "int8", "tf32", "fp32")
_KINDS = {"Your work": theme.BLUE, "One GPU, never waiting": theme.SKY, "On paper": theme.GREY}
_TONES: dict[str, Tone] = {"Yes": "good", "No": "bad", "Not now": "warning"}


@panel("catalogue", compare=False, precision=Choice("Peak at", [*_PRECISIONS, "fp64"]))
def catalogue(scope: Scope, precision: Any = "fp16") -> Figure:
    """The GPUs and models that gpukit knows, with the site's additions and their sources."""
    known = selected_cards(scope)
    figures = ("memory_gb", "bandwidth_gb_s", "interconnect", "interconnect_gb_s", "tdp_w", "source", "note")
    gpus = pl.DataFrame(
        {"gpu": gpu.id, "peak_tflops": gpu.peak_tflops.get(precision), "lacks": gpu.lacks}
        | {key: getattr(gpu, key) for key in figures}
        for gpu in known.gpus.values()
    )
    shape = ("params", "active_params", "layers", "hidden", "heads", "kv_heads", "source")
    rows = ({"model": name} | {key: getattr(m, key) for key in shape} for name, m in known.models.items())
    models, cards = pl.DataFrame(rows), gpus.rename({"tdp_w": "power_w"})
    return Figure(
        "Peaks are dense. A dash is a precision that the card lacks, or a figure that is unknown.",
        title=f"The catalogue holds {gpus.height} GPUs and {models.height} models",
        data=gpus,
        tables=[Table(cards, "GPUs", hide=("source", "note")), Table(models, "Models", hide=("source",))],
        notes=["The CSV has each card's source. Add or correct entries under [catalogue] in gpukit.toml."],
    )


@panel(
    "upgrade",
    compare=False,
    computed="the bottleneck, the speed-up from the catalogue, and replays at that speed",
    old=shared.old_gpu,
    new=gpu_choice("To", DEFAULT_NEW),
    new_purchase=shared.NEW_PURCHASE,
    workload=shared.WORKLOAD,
    precision=Choice("Precision today", _PRECISIONS, blank="16-bit"),
    new_precision=Choice("Precision after", _PRECISIONS, blank="the same"),
    measured_speedup=Number("Measured speed-up", placeholder="from a trial"),
    memory_gib=Number("Memory needed on each GPU (GiB)", placeholder="if known"),
    communication_share=Number("Share of a step in communication", placeholder="0 to 1"),
    across_nodes=Toggle("Jobs span nodes", True),
    sparse=Toggle("The model is pruned 2:4"),
)
def upgrade(scope: Scope, old: str | None, new: str, prices: dict | None = None, **work: Any) -> Figure:
    """Whether another card is worth it and up to what price, its speed-up, and the history replayed on it."""
    money = price_list(scope, prices)
    if old:
        result = planning.between(old, new, money, **given(**work))
    else:
        result = planning.upgrade(planned_pool(scope), money, new, **work)
    gain, worth, per_watt = result.comparison, result.worth, result.comparison.work_per_watt_ratio
    asked = "Worth it, for the same work?" if old else "Worth it?"
    basis, more = f"Bottleneck: {result.bottleneck or 'none measured'}", ""
    if old and not card_on_hand(scope):
        asked, basis = "Example: worth it?", f"Your GPU is unknown, so this is for the {gain.move.old.label}"
        more = " ".join({pool.card.problem for pool in gpu_pools(scope)})
    stats = [
        Stat(asked, worth.answer, basis, _TONES.get(worth.answer)),
        *[Stat("Pays below", money.money(worth.break_even), "for one GPU")] * bool(worth.break_even),
        Stat("Speed-up", f"{gain.speedup:.1f}x", f"{gain.low:.1f}-{gain.high:.1f}x"),
        Stat("Work per watt", f"{per_watt:.1f}x" if per_watt else words.UNKNOWN, "at rated power"),
    ]
    data = _speedups(gain)
    chart = marks.bars(data, "what", "speedup", "Speed on the new card (old = 1)", ".1f", _KINDS)
    drawn = f"The speed-up at {gain.move.new_precision}. Lines span the likely range."
    chart, tables = chart + marks.upright(1, "No gain"), _upgrade_tables(gain, result.replays)
    return answered(result, chart, drawn, more, data=data, stats=stats, tables=tables)


def _upgrade_tables(gain: Comparison, replays: pl.DataFrame) -> list[Table]:
    names = {"speedup": "Speed-up", "gpus_needed": "GPUs needed, with the plan's settings"}
    replayed = replays.with_columns(pl.col("speedup").round(1)).rename(names)
    checks = [[*map(words.capital, line.split(": ", 1))] for line in gain.checklist]
    return [
        Table(replayed, "The history, replayed with no other change"),
        Table(pl.DataFrame(gain.dimensions).rename({"old": "From", "new": "To"}), "Seven dimensions"),
        Table(pl.DataFrame(checks, ["check", "what"], orient="row"), "Before you buy"),
    ]


def _speedups(gain: Comparison) -> pl.DataFrame:
    """The comparison, beside one GPU's speed-up on each workload and the ratios that brochures print."""
    (yours, alone, paper), move = _KINDS, gain.move
    rows: list[tuple[Any, ...]] = [("this comparison", yours, gain.speedup, gain.low, gain.high)]
    for name, label in speed.WORKLOADS.items():
        estimate = speed.estimate_speedup(move.old, move.new, name, move.precision, move.new_precision)
        rows.append((label, alone, *estimate))
    rows.append(("dense peak", paper, move.dense_ratio, None, None))
    rows.append(("spec sheet", paper, gain.spec_sheet_ratio, None, None))
    schema = {"what": pl.String, "kind": pl.String} | dict.fromkeys(("speedup", "low", "high"), pl.Float64)
    return pl.DataFrame(rows, schema=schema, orient="row")


def _communication(scope: Scope) -> Slider:
    logged = optional(usage.communication_share, scope)
    start, basis = (min(round(logged.share, 2), 0.9), "as logged") if logged else (0.2, "from an example")
    return Slider(f"Time in communication (starts {basis})", 0, 0.9, start, step=0.01, format=".0%")


@panel(
    "scaling",
    under="upgrade",
    compare=False,
    communication_share=_communication,
    gpus=Slider("GPUs in the job today", 2, 64, 8),
    to_gpus=Slider("GPUs planned", 2, 512, 64),
)
def scaling(scope: Scope, communication_share: float, gpus: int, to_gpus: int) -> Figure:
    """What a job gains from more GPUs, given the share of a step that it spends communicating."""
    scaled = speed.scaling(communication_share=communication_share, gpus=gpus, to_gpus=to_gpus)
    sizes = sorted({gpus, to_gpus} | {gpus * 2**n for n in range(20) if gpus * 2**n < to_gpus})
    rows: list[tuple[int, str, float]] = []
    palette = {"Linear": theme.GREY, "Batch grows with the GPUs": theme.BLUE, "Same batch": theme.ORANGE}
    for size in sizes:
        at = speed.scaling(communication_share=communication_share, gpus=gpus, to_gpus=size)
        rows += zip([size] * 3, palette, (size / gpus, at.speedup, at.fixed_batch_speedup), strict=True)
    data = pl.DataFrame(rows, schema=["gpus", "batch", "speedup"], orient="row")
    x = marks.amount("gpus", "GPUs in the job", axis={"values": sizes}, scale={"nice": False})
    y, color = marks.amount("speedup", "Speed (today = 1)"), marks.colors(data["batch"], palette)
    taken, most = map(words.share, (scaled.communication_share, shared.thresholds(scope).communication_share))
    more = f"With the same batch, communication would take {taken} of a step; above {most} it is a problem."
    return answered(scaled, marks.line(marks.plot(data), x, y, color=color), more=more, data=data)
