"""What a GPU needs around it: CPU cores, and a rack's power."""

import math
from typing import Any

import polars as pl

from gpukit import _text as words
from gpukit._measures.scope import Scope
from gpukit._notebook import marks, theme
from gpukit._notebook.chart import Chart
from gpukit._notebook.panels import Figure, Number, Slider, Table, panel
from gpukit._notebook.panels import planning as shared
from gpukit._notebook.panels.planning import answered, gpu_choice
from gpukit._planning.answer import Answer
from gpukit._planning.choice import DEFAULT_NEW
from gpukit._planning.pool import planned_pool, selected_cards
from gpukit._planning.rack import (
    RATING_PER_TDP,
    cores_per_gpu,
    measured_cores,
    node_rating_kw,
    rack_throughput,
)
from gpukit._planning.speedup import compare_gpus
from gpukit._planning.upgrade import compare_for

_POINTS = 200


def _example(label: str, value: float) -> Any:
    return lambda scope: Number(label, None if shared.has_data(scope) else value, "to calculate")


@panel(
    "cores",
    under="rack",
    compare=False,
    computed="the cores needed, with the margin",
    cpu_s=_example("One batch on one core (s)", 1.2),
    gpu_s=_example("One batch on the GPU (s)", 0.2),
    cores=_example("Cores for each GPU", 4),
)
def cores(scope: Scope, cpu_s: Any = None, gpu_s: Any = None, cores: Any = None) -> Figure:
    """CPU cores for each GPU: what the hosts have against what the work needs."""
    limits = shared.thresholds(scope)
    result: Answer
    if cpu_s is not None and gpu_s is not None:
        result = cores_per_gpu(cpu_s=cpu_s, gpu_s=gpu_s, cores=cores, margin_share=limits.margin_share)
        data = pl.DataFrame({"what": ["on hand", "needed"], "cores": [cores, result.needed]}, strict=False)
        counts = data = data.drop_nulls()
        more = "Give the cores on hand to compare." if cores is None else ""
    else:
        result = measured_cores(scope)
        data, steps = result.pools, ["installed", "allocated", "used", "needed"]
        rows = [(f"{pool['pool']}: {step}", pool[step]) for pool in data[:4].to_dicts() for step in steps]
        counts = pl.DataFrame(rows, {"what": pl.String, "cores": pl.Float64}, orient="row").drop_nulls()
        more = "Used is the mean for a GPU that never idles; needed also covers the most CPU-heavy work."
    bars = marks.bars(counts, "what", "cores", "CPU cores for each GPU", ".1~f")
    bars += marks.band(limits.cores_per_gpu, "x")
    drawn = f"Shaded: the usual {words.span(*limits.cores_per_gpu)} physical cores"
    tables = [Table(data, hide=("cluster",))] * (data.height > 4)
    return answered(result, bars, drawn, more, data=data, tables=tables)


def _node_size(scope: Scope) -> Slider:
    chosen = scope.where("capacity", time=False)
    sizes = f"select gpus_per_node from capacity where until is null and {chosen} order by gpus desc"
    return Slider("GPUs in a node", 1, 8, next(iter(scope.frame(sizes).to_series().drop_nulls()), 8))


@panel(
    "rack",
    compare=False,
    computed="the speed-up, as in the upgrade panel, and the nodes that fit",
    old=shared.old_gpu,
    new=gpu_choice("To", DEFAULT_NEW),
    gpus_per_node=_node_size,
    rack_kw=Slider("Rack budget (kW)", 5, 150, 40),
    old_kw=Number("Old node (kW)", placeholder="estimated"),
    new_kw=Number("New node (kW)", placeholder="estimated"),
    speedup=Number("New node's speed (old = 1)", placeholder="estimated"),
)
def rack(scope: Scope, old: str | None, new: str, gpus_per_node: int, rack_kw: float, **typed: Any) -> Figure:
    """Throughput and work per watt of old and new nodes under a rack's power budget."""
    pool = None if old else planned_pool(scope)
    cards = pool.cards if pool else selected_cards(scope)
    before, after = pool.card.known() if pool else cards.gpu(str(old)), cards.gpu(new)
    old_kw, new_kw = (
        node_rating_kw(card, gpus_per_node) if typed[key] is None else typed[key]
        for key, card in (("old_kw", before), ("new_kw", after))
    )
    rating = f"Unless typed in, a node is rated at {RATING_PER_TDP} times its GPUs' power limits."
    speedup, notes = typed["speedup"], [rating, *(pool.notes if pool else ())]
    if speedup is None:
        speedup = (compare_for(pool, after)[0] if pool else compare_gpus(before, after)).speedup
        work = "this pool's work" if pool else "16-bit LLM training"
        notes.append(f"The new card is estimated to run {work} {speedup:.1f}x as fast.")
    nodes = {"Old": (1.0, float(old_kw)), "New": (float(speedup), float(new_kw))}
    was, now = racks = [rack_throughput(*node, rack_kw) for node in nodes.values()]
    data = pl.DataFrame(
        {"node": name, "power_kw": kw, "nodes": filled.nodes, "throughput": filled.throughput}
        | {"unused_kw": filled.unused_kw, "throughput_per_kw": performance / kw}
        for (name, (performance, kw)), filled in zip(nodes.items(), racks, strict=True)
    )
    gain = now.throughput / was.throughput - 1
    finding = f"At {rack_kw:g} kW, the new nodes change a rack's throughput by {gain:+.0%}"
    said = f"The new nodes do {speedup * old_kw / new_kw:.1f}x the work per watt."
    if pool and (added := pool.added_by(pool.verdict.plan)) > 0:
        count = math.ceil(added / gpus_per_node)
        said += (
            f" If bought, the plan's {words.count(added, 'added GPU')} are {words.count(count, 'old node')}: "
            f"{words.number(count * old_kw)} kW, in {words.count(math.ceil(count / was.nodes), 'rack')}."
        )
    subtitle = f"{before.label} to {after.label}. Only whole nodes count, so the gain moves with the budget."
    chart = _rack_chart(nodes, rack_kw).titled(finding, subtitle)
    tables = [Table(data.rename({"throughput_per_kw": "Throughput per kW"}))]
    return Figure(said, chart, data, tables=tables, notes=[*notes, *now.assumptions])


def _rack_chart(nodes: dict[str, tuple[float, float]], rack_kw: float) -> Chart:
    """For each named (performance, kW), the steps of its throughput up to twice `rack_kw`."""
    rows = []
    for name, (performance, kw) in nodes.items():
        most = rack_throughput(performance, kw, 2 * rack_kw).nodes
        counts = range(0, most + 1, most // _POINTS + 1)
        rows += [(name, n * kw, n * performance) for n in counts] + [(name, 2 * rack_kw, most * performance)]
    data = pl.DataFrame(rows, ["node", "rack_kw", "throughput"], orient="row")
    x, y = (
        marks.amount("rack_kw", "The rack's budget (kW)"),
        marks.amount("throughput", "Throughput (old node = 1)"),
    )
    color = marks.colors(data["node"], {"Old": theme.GREY, "New": theme.BLUE})
    steps = marks.plot(data).mark("line", interpolate="step-after").encode(x=x, y=y, color=color)
    return steps + marks.upright(rack_kw, f"{rack_kw:g} kW")
