"""Slurm's nodes, from `sinfo` or `scontrol show node`, as text or JSON."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from gpukit import _recipes
from gpukit._errors import UnreadableError
from gpukit._formats import Format, Log, Rows
from gpukit._formats.json_stream import paths_in
from gpukit._formats.numbers import each_distinct
from gpukit._formats.schedulers import slurm_table as table
from gpukit._formats.schedulers import slurm_values as values
from gpukit._formats.schedulers.listings import Listings, written_lines
from gpukit._formats.schedulers.slurm_table import first_of
from gpukit._formats.schedulers.slurm_values import parse_gres, parse_tres, resources, text_frames

_HOST_COLUMNS = {"nodelist", "hostnames"}
_PAIR = re.compile(r'(?<![^\s"])(\w+)=([^\s"]*)')
_NODE_PATHS = {
    **{name: name for name in ("gres", "cpus", "state", "state_flags")},
    "nodelist": "name",
    "partition": "partitions",
    "gresused": "gres_used",
    "memory": "real_memory",
}
# Since 23.02, sinfo lists groups of nodes.
_GROUP_PATHS = {
    **{path: path for path in ("cpus.minimum", "memory.minimum", "partition.tres.configured")},
    "nodelist": "nodes.nodes",
    "nodes": "nodes.total",
    "partition": "partition.name",
    "gres": "gres.total",
    "gresused": "gres.used",
    "cpus": "cpus.maximum",
    "memory": "memory.maximum",
    "state": "node.state",
}


def _accepts(names: set[str]) -> bool:
    of_nodes = names & {*_HOST_COLUMNS, "nodes", "nodecounts"} and names & {"gres", "partition", "state"}
    # sinfo has no column that is named after GPUs; a table that has one is somebody's own.
    others = names & {"jobid", "jobidraw", "user", "submit", "start"} or any("gpu" in name for name in names)
    return bool(of_nodes and not others)


_COLUMNS = table.Columns(
    command="sinfo",
    used={
        "nodelist": table.HOSTS,
        "partition": table.WORD,
        **dict.fromkeys(("gres", "gresused"), table.GRES),
        "state": table.STATE,
        **dict.fromkeys(("hostnames", "cluster"), table.WORD),
        **dict.fromkeys(("nodes", "nodecounts", "cpus", "cpusstate", "memory"), table.NUMBER),
    },
    aliases={
        **dict.fromkeys(("statelong", "statecompact", "statecomplete"), "state"),
        **dict.fromkeys(("nodes(a/i/o/t)", "nodeaiot", "nodes(a/i)", "nodeai"), "nodecounts"),
        "nodehost": "hostnames",
        "nodename": "nodelist",
        "partitionname": "partition",
        "gres_used": "gresused",
        "cpus(a/i/o/t)": "cpusstate",
    },
    unused={
        "reason|comment|extra": table.FREE_TEXT,
        r"(avail_|active_)?features\w*": table.WORDS,
        r"avail(able)?|time(limit|stamp)?|s:c:t|sockets|cores|threads|weight|(tmp_)?disk|groups": table.WORD,
        r"allocmem|free_?mem|cpus?_?load|node_?addr|nodes\(.*|socketcorethread|version": table.WORD,
    },
    accepts=_accepts,
    looks_like_row=r"[\s|;,](?:idle|mix(?:ed)?|alloc(?:ated)?|drain(?:ed|ing)?|down)\W?(?:[\s|;,]|$)|\bgpu:\S*\d\(S:",
)


def _read_table(log: Log) -> Iterator[Rows]:
    listed = table.SlurmTable(log, _COLUMNS)
    if listed.names & _HOST_COLUMNS:
        yield from _node_rows(log, listed, listed.listings)
    elif "gres" in listed.names and listed.names & {"nodes", "nodecounts"}:
        log.warn(f"it names no nodes, so one that is in two partitions counts twice. Use: {_recipes.SINFO}")
        if totals := [_summary(log, rows) for rows in listed]:
            sums = (pl.when(~pl.col(name).has_nulls()).then(pl.sum(name)) for name in totals[0].columns[2:])
            yield listed.listings.pool_samples(pl.concat(totals).group_by("listing", "queue").agg(sums))
    else:
        raise UnreadableError(f"this sinfo summary shows no GPUs. Record it with: {_recipes.SINFO}")


def _summary(log: Log, rows: pl.DataFrame) -> pl.DataFrame:
    """A row counts nodes, as `3`, `allocated/idle` or `allocated/idle/other/total`. Its GRES is per node."""
    rows = _installed(log, rows)
    counts = first_of(rows, "nodes", "nodecounts").str.split("/").cast(pl.List(pl.Float64), strict=False)
    nodes = counts.list.sum().zip_with(counts.list.len() == 2, counts.list.last())
    installed, used = (resources(first_of(rows, name), parse_gres)["gpus"] for name in ("gres", "gresused"))
    return rows.select(
        "listing",
        queue=first_of(rows, "partition").str.strip_chars_end("*"),
        capacity_gpus=installed.round(6).ceil() * nodes,
        allocated_gpus=used * nodes,
    )


def _is_json(log: Log) -> bool:
    return bool(paths_in(log) & {"sinfo.item.nodes", "nodes.item.gres", "nodes.item.real_memory"})


def _read_json(log: Log) -> Iterator[Rows]:
    grouped = "sinfo" in paths_in(log)
    place, paths = ("sinfo.item", _GROUP_PATHS) if grouped else ("nodes.item", _NODE_PATHS)
    records = [_with_empty_gres(one) for one in values.json_records(log, place, paths)]
    for one in records:
        one["state"] = ",".join(filter(None, (one["state"], one.get("state_flags"))))
    if grouped:
        _check_groups(log, records)
    return _node_rows(log, text_frames(records), Listings(log))


def _check_groups(log: Log, groups: list[dict[str, Any]]) -> None:
    """Without -N, sinfo merges nodes whose GPUs in use match, and gives the first one's total for all."""
    merged = [one for one in groups if "," in (one["nodelist"] or "")]
    listed: dict[str, float] = Counter()  # type: ignore[assignment]
    for one in groups:
        names = re.findall("[^,]+", one["nodelist"] or "")
        listed[one["partition"]] += (parse_gres(one["gres"] or "").devices or 0) * len(names)
    doubted = set()
    for one in merged:
        configured = parse_tres(one["partition.tres.configured"] or "").devices
        unlike = any(one[f"{size}.minimum"] not in (None, one[size]) for size in ("cpus", "memory"))
        if configured != listed[one["partition"]] if configured else unlike and listed[one["partition"]]:
            doubted.add(one["partition"])
            log.warn(
                f"sinfo merged unlike nodes of the partition {one['partition']}, so their GPUs are unknown. "
                f"Add -N: {_recipes.SINFO_JSON}"
            )
    for one in groups:
        one["gres"] = None if one["partition"] in doubted else one["gres"]


def _with_empty_gres(node: dict[str, Any]) -> dict[str, Any]:
    """An empty GRES means no GPUs, and a missing one is unknown."""
    return node | {name: "(null)" for name in ("gres", "gresused") if node[name] == ""}


def _read_scontrol(log: Log) -> Iterator[Rows]:
    listings = Listings(log)
    nodes = map(_with_empty_gres, _complete(log, _paragraphs(log, listings)))
    return _node_rows(log, text_frames(nodes), listings)


def _paragraphs(log: Log, listings: Listings) -> Iterator[dict[str, Any]]:
    node: dict[str, Any] = {}
    for chunk in log.chunks():
        for number, text, listing in listings.label(written_lines(chunk), pl.lit(False)).iter_rows():
            pairs = [(key.lower(), value) for key, value in _PAIR.findall(text)]
            if pairs and pairs[0][0] == "nodename":
                yield from filter(None, [node])
                node = {"line": number, "listing": listing}
            if not node or not (pairs or text[0].isspace()):
                log.reject(number, "is not part of a node's description")
                continue
            for key, value in pairs:
                # Free text comes last, and may itself look like a pair.
                node.setdefault(key, value)
    yield from filter(None, [node])


def _complete(log: Log, nodes: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for node in nodes:
        if "state" not in node:
            log.reject(node["line"], "this node's description is cut short")
            continue
        # TRES has GPUs only where the site accounts for them; Gres always does.
        tracked = "gres/gpu" in node.get("cfgtres", "") and "alloctres" in node
        yield {
            **{name: node.get(name) for name in ("line", "listing", "gres", "gresused", "state")},
            "nodelist": node["nodename"],
            "partition": node.get("partitions"),
            "alloctres": (node["alloctres"] or "cpu=0") if tracked else None,
            "cpus": node.get("cputot"),
            "memory": node.get("realmemory"),
        }


def _node_rows(log: Log, tables: Iterable[pl.DataFrame], listings: Listings) -> Iterator[Rows]:
    """Node records and allocated GPUs from rows in sinfo's own columns."""
    in_use, keys = [], ["listing", "cluster", "host"]
    for rows in tables:
        nodes = _nodes(log, rows)
        if nodes["gpus"].has_nulls():
            advice = f"Use: {_recipes.NODES}"
            log.warn(f"GRES is missing or cut short, so the GPUs of some nodes are unknown. {advice}")
        dated = nodes.join(listings.times(), "listing", "left", maintain_order="left")
        yield Rows("node_records", dated.drop("listing", "allocated_gpus"))
        counted = nodes.filter(pl.col("gpus") > 0).drop_nulls("allocated_gpus")
        # Partitions that share a node become one pool, so any one of them can stand for it.
        in_use.append(counted.select(*keys, "allocated_gpus", queue=pl.col("queues").list.first()))
    if in_use and len(hosts := pl.concat(in_use).unique(keys, keep="first")):
        yield listings.pool_samples(
            hosts.group_by("listing", "cluster", "queue").agg(pl.sum("allocated_gpus"))
        )


def _nodes(log: Log, rows: pl.DataFrame) -> pl.DataFrame:
    # sinfo prints a row for a partition that has no nodes.
    rows = _installed(log, rows.remove(first_of(rows, "nodes", "nodecounts").str.contains("^0(/0/0/0)?$")))
    rows = rows.with_columns(host=values.host_lists(log, first_of(rows, "nodelist", "hostnames")))
    rows = log.keep(rows, pl.col("host").list.len() > 0, "its node list is cut short, unreadable or too long")
    installed = resources(first_of(rows, "gres"), parse_gres)
    # Where a site accounts only for plain `gres/gpu`, a job's count on a MIG node is in slices.
    share = (installed["gpus"] / installed["devices"]).fill_nan(None)
    accounted = resources(first_of(rows, "alloctres"), parse_tres)
    in_cards = accounted["gpus"].zip_with(accounted["gpus"] < accounted["devices"], accounted["gpus"] * share)
    cpus = log.numbers(first_of(rows, "cpus", "cpusstate").str.extract(r"([^/]+?)\+?$"))
    if "cpus" not in rows.columns:
        cpus /= rows["host"].list.len()
    return rows.select(
        "line",
        "listing",
        "host",
        cluster=first_of(rows, "cluster"),
        queues=first_of(rows, "partition").str.replace_all("*", "", literal=True).str.split(","),
        gpus=installed["gpus"].round(6).ceil(),  # MIG slices need not fill their card
        gpu_model=installed["gpu_model"],
        gpu_share=share,
        allocated_gpus=resources(first_of(rows, "gresused"), parse_gres)["gpus"].fill_null(in_cards),
        cpus=cpus,
        mem_mib=log.numbers(first_of(rows, "memory").str.replace_all(r"\.(\d{3})\b|\+$", "$1")),
        state=each_distinct(first_of(rows, "state"), values.node_state, pl.String),
    ).explode("host")


def _installed(log: Log, rows: pl.DataFrame) -> pl.DataFrame:
    is_future = first_of(rows, "state").str.contains(r"(?i)\b(future|futr)")
    return log.pass_over(
        rows, is_future, "nodes in the state FUTURE are not installed yet, and were left out"
    )


def _is_scontrol(log: Log) -> bool:
    return log.has(r'^[ \t"]*NodeName=\S') and log.has(r"\bCPUTot=|\bCfgTRES=")


SINFO = Format(
    "sinfo", "Capacity", "Slurm nodes", _recipes.SINFO, _COLUMNS.detect, _read_table, precedence=-13
)
SINFO_JSON = Format("sinfo-json", "Capacity", "Slurm nodes", _recipes.SINFO_JSON, _is_json, _read_json)
SCONTROL = Format("scontrol-nodes", "Capacity", "Slurm nodes", _recipes.NODES, _is_scontrol, _read_scontrol)
