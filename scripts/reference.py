"""Writes the parts of the docs that come from the code: python -m scripts.reference"""

import inspect
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import typer.main

import gpukit
from gpukit._cli import app
from gpukit._formats.registry import formats_by_kind
from gpukit._planning.plan import Plan
from gpukit._site import Thresholds
from gpukit._store.schema import COMMON_COLUMNS, relations

DOCS = Path(__file__).parents[1] / "docs"
_GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_NOT_RECORDED_BY_HAND = {
    "Policy": "[`gpukit pull`](pull.md) exports these.",
    "Tables": "These are [any CSV or Parquet file](telemetry.md#other-tables) with the right columns.",
}
_EXPLAINED_RELATIONS = ("jobs", "gpu_samples")  # the database's own comments explain the others
# The figures that are promised of each answer. It has others, which serve the panels and may change.
FIGURES = {
    "gpukit.check_budget": "usual",
    "gpukit.compare_gpus": "speedup low high spec_sheet_ratio outcome checklist",
    "gpukit.cores_per_gpu": "needed fed_share",
    "gpukit.forecast": "method ahead backtest",
    "gpukit.memory_fit": "fits needed_gib available_gib parts_gib fewest_gpus max_batch",
    "gpukit.mfu": "mfu_pct hfu_pct attainable_mfu_pct tflops_per_gpu",
    "gpukit.own_or_rent": "own_gpus committed_gpus rented_gpu_hours_per_year cost_per_year break_even_share",
    "gpukit.owned_cost": "per_gpu_hour per_gpu_year",
    "gpukit.rack_throughput": "nodes throughput unused_kw",
    "gpukit.scaling": "speedup fixed_batch_speedup efficiency_share",
    "gpukit.waiting_cost": "waiting_cost pays",
    "plan.choice": "best options waiting",
    "plan.cores": "pools",
    "plan.costs": "total per_gpu_hour waste",
    "plan.mfu": "mfu_pct hfu_pct baseline_mfu_pct over_time",
    "plan.next_quarter": "runs_out order_by scenarios",
    "plan.own_or_rent": "own_gpus committed_gpus rented_gpu_hours_per_year cost_per_year break_even_share",
    "plan.upgrade": "comparison bottleneck replays",
}


def command_list() -> dict[str, Any]:
    return typer.main.get_command(app).commands  # type: ignore[attr-defined]


def commands() -> Iterator[str]:
    """The page explains the options that several commands share, so each command only names its own."""
    arguments = {name: list(map(_argument, command.params)) for name, command in command_list().items()}
    uses = Counter(argument for listed in arguments.values() for argument in listed)
    for name, command in command_list().items():
        own = {written: meaning for written, meaning in arguments[name] if uses[written, meaning] == 1}
        shared = [parameter.opts[0] for parameter in command.params if parameter.name in ("json", "csv")]
        shared += ["FILTERS"] * any(parameter.name == "since" for parameter in command.params)
        call = " ".join([name, *(each for each in own if each[0] != "-"), *(f"[{each}]" for each in shared)])
        yield f"- **`{call}`** {command.help}"
        yield from (f"  - `{written}`: {meaning}" for written, meaning in own.items() if written[0] == "-")


def _argument(parameter: Any) -> tuple[str, str]:
    """How it is written, and what it means."""
    if parameter.opts[0].startswith("-"):
        written = " ".join([*parameter.opts, parameter.metavar or ""]).strip()
    else:
        written = parameter.metavar or parameter.name.upper()
        written = written if parameter.required else f"[{written}]"
    default = f" Default: `{parameter.default}`." if isinstance(parameter.default, Path) else ""
    return written, f"{parameter.help or ''}{default}"


def formats() -> Iterator[str]:
    for kind, listed in formats_by_kind().items():
        yield f"## {kind}\n"
        if kind in _NOT_RECORDED_BY_HAND:
            yield ", ".join(f"`{each.name}`" for each in listed) + f". {_NOT_RECORDED_BY_HAND[kind]}\n"
        else:
            yield "```sh\n" + "\n\n".join(f"# {each.name}\n{each.record}" for each in listed) + "\n```\n"


def thresholds() -> Iterator[str]:
    source = inspect.getsource(Thresholds)
    for name in Thresholds.__struct_fields__:
        default = getattr(Thresholds(), name)
        (remark,) = re.findall(rf"^    {name}:.*# (.*)$", source, re.MULTILINE)
        shown = "unset" if default is None else list(default) if isinstance(default, tuple) else default
        yield f"- `{name}` ({shown}): {remark}"


def schema() -> dict[str, tuple[str, list[tuple[str, str, str]]]]:
    """Each public relation's comment, and its public columns with their types and comments."""
    with tempfile.TemporaryDirectory() as folder:
        described = gpukit.connect(Path(folder, "empty.duckdb")).sql("""
            select table_name, r.comment, column_name, lower(data_type), c.comment
            from duckdb_columns() c join (
                select table_name, comment from duckdb_tables()
                union select view_name, comment from duckdb_views()
            ) r using (table_name)
            where not internal and not starts_with(coalesce(c.comment, ''), 'Private')
            order by column_index""")
    rows = described.rows()
    return {
        name: (next(row[1] for row in rows if row[0] == name), [row[2:] for row in rows if row[0] == name])
        for name in relations()
    }


def sql() -> Iterator[str]:
    described = schema()
    for name in _EXPLAINED_RELATIONS:
        comment, columns = described.pop(name)
        by_meaning = defaultdict(list)
        for column, _, text in columns:
            by_meaning[None if text == COMMON_COLUMNS.get(column) else text].append(f"`{column}`")
        yield f"## {name}\n\n{comment} Has {', '.join(by_meaning.pop(None))}, and:\n"
        yield "".join(f"- {', '.join(names)}: {text}\n" for text, names in by_meaning.items())
    yield "## Other tables\n"
    for name, (comment, columns) in described.items():
        listed = ", ".join(column for column, _, _ in columns if column != "cluster")
        yield f"- **`{name}`** {re.split('[.:;]', comment)[0]}: `{listed}`"


def signature(function: Callable[..., Any]) -> str:
    declared = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in declared.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def functions() -> dict[str, Any]:
    """Each public function, method and property, by the name that the manual calls it."""
    members = {f"gpukit.{name}": getattr(gpukit, name) for name in gpukit.__all__}
    for owner, kind in (("fleet", gpukit.Fleet), ("plan", Plan)):
        members |= {f"{owner}.{name}": m for name, m in vars(kind).items() if not name.startswith("_")}
    return {name: member for name, member in members.items() if not inspect.isclass(member)}


def api() -> Iterator[str]:
    sections: dict[str, list[str]] = {"Fleet": [], "Plan": [], "Calculators": []}
    for name, member in functions().items():
        call = signature(member) if inspect.isfunction(member) else ""
        summary = " ".join((inspect.getdoc(member) or "").split())
        figures = ", ".join(f"`{figure}`" for figure in FIGURES.get(name, "").split())
        title = "Plan" if name.startswith("plan.") else "Calculators" if figures else "Fleet"
        sections[title].append(f"- **`{name}{call}`** {summary}" + f" Gives {figures}." * bool(figures))
    for title, entries in sections.items():
        yield "\n".join([f"## {title}\n", *entries, ""])


_PARTS = {part.__name__: part for part in (commands, formats, thresholds, sql, api)}


def up_to_date(page: str) -> str:
    return _GENERATED.sub(
        lambda found: found[1] + "\n".join(_PARTS[found[2]]()).strip() + "\n" + found[3], page
    )


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(up_to_date(path.read_text(encoding="utf-8")), encoding="utf-8")
