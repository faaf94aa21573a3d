"""Declaring a panel, finding it by name, and computing its figure. No widget is involved."""

import inspect
import pkgutil
import textwrap
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from importlib import import_module
from typing import Any, TypeVar

import polars as pl
import polars.selectors as cs

from gpukit._errors import MissingDataError, UsageError, suggest
from gpukit._measures.cache import Query, recording
from gpukit._measures.scope import Scope
from gpukit._measures.selection import Selection
from gpukit._measures.spans import previous
from gpukit._notebook.widgets.controls import Assumed, Choice, Control, Several
from gpukit._notebook.widgets.figure import Figure, Open, error_figure
from gpukit._notebook.widgets.worker import progress
from gpukit._replay.model import reporting
from gpukit._site import Site
from gpukit._store.connection import table_sql
from gpukit._store.sites import assuming

FILTERS = tuple(each.name for each in fields(Selection))
CALCULATOR = "-- A calculator: its figures come from its settings and the catalogue, and from no query."

_SQL_TYPES = {pl.String: "varchar", pl.Null: "varchar", pl.Boolean: "boolean", pl.Datetime: "timestamptz"}
_SQL_TYPES |= {pl.Int64: "bigint", pl.Float64: "double"}

Draw = TypeVar("Draw", bound=Callable[..., Figure])
# A control, or a function that fits one to the data. None leaves it out.
ControlSource = Control | Callable[[Scope], Control | None]


@dataclass(frozen=True)
class PanelSpec:
    """What `@panel` declares."""

    name: str
    draw: Callable[..., Figure | Open]
    sources: Mapping[str, ControlSource]
    compare: bool
    computed: str = ""
    under: str = ""  # the panel of which it is a further tab
    presets: Mapping[str, Any] | None = None  # of an alias: the settings that it stands for

    @property
    def summary(self) -> str:
        return " ".join((inspect.getdoc(self.draw) or "").split("\n\n")[0].split())

    @property
    def settings(self) -> list[str]:
        """The function's own arguments, whether or not they have a control."""
        parameters = list(inspect.signature(self.draw).parameters.values())[1:]
        named = [parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]
        return list(dict.fromkeys([*self.sources, *named]))

    def controls(self, scope: Scope) -> dict[str, Control]:
        fitted = {name: each(scope) if callable(each) else each for name, each in self.sources.items()}
        return {name: control for name, control in fitted.items() if control}


_panels: dict[str, PanelSpec] = {}


def panel(
    name: str,
    /,
    *,
    compare: bool = True,
    computed: str = "",
    under: str = "",
    aliases: Mapping[str, Mapping[str, Any]] | None = None,
    **controls: ControlSource,
) -> Callable[[Draw], Draw]:
    """Declare `function(scope, **controls) -> Figure`. `compare=False` if a previous period means nothing.

    If the figure sets no `sql`, it gets every query that was run, under a comment on what is `computed`.
    `under` makes it a tab of another panel. `aliases` are other names for it, each with its settings.
    """

    def declare(function: Draw) -> Draw:
        _panels[name] = spec = PanelSpec(name, function, controls, compare, computed, under)
        for alias, presets in (aliases or {}).items():
            _panels[alias] = replace(spec, presets=presets)
        return function

    return declare


def all_panels() -> dict[str, PanelSpec]:
    for module in pkgutil.iter_modules(import_module("gpukit._notebook.panels").__path__):
        import_module(f"gpukit._notebook.panels.{module.name}")
    return dict(sorted(_panels.items()))


def find(name: str) -> PanelSpec:
    if name not in _panels and name not in all_panels():
        raise UsageError(f"There is no panel {name!r}. {suggest(name, _panels)}")
    return _panels[name]


def tabs_of(spec: PanelSpec) -> list[str]:
    """The names that share a panel with it, the main one first."""
    main = spec.under or spec.name
    return [main, *dict.fromkeys(each.name for each in _panels.values() if each.under == main)]


def assume(scope: Scope, changes: Mapping[str, Any]) -> Scope:
    """`scope` with these assumptions too; None takes one back. Raises if the site file would refuse one."""
    merged = {key: value for key, value in {**scope.assumptions, **changes}.items() if value is not None}
    assuming(Site(), merged)
    return replace(scope, assumed=merged)


@dataclass(frozen=True, eq=False)
class Inputs:
    spec: PanelSpec
    scope: Scope
    given: Mapping[str, Any]  # the settings that were chosen, in code or with a control
    compare: bool = False

    @property
    def narrowed(self) -> Scope:
        """A fresh scope, under the filters and assumptions that were given to this panel alone."""
        filters = {name: self.given[name] for name in self.given.keys() - set(self.spec.settings)}
        typed = ((source, self.given.get(name)) for name, source in self.spec.sources.items())
        own = {s.key_for(self.given): v for s, v in typed if isinstance(s, Assumed) and v is not None}
        return assume(self.scope.narrow(**filters), own)

    def checked(self) -> "Inputs":
        """Raises if a setting that was given in code is misspelt or has a wrong value."""
        known = {*self.spec.settings, *FILTERS}
        for name in self.given.keys() - known:
            raise UsageError(f"The panel {self.spec.name!r} has no setting {name!r}. {suggest(name, known)}")
        if self.given:
            with self.scope.database.lingering(), suppress(MissingDataError):
                scope = self.narrowed
                scope.check_names()
                controls = self.spec.controls(scope) if self.given.keys() & self.spec.sources.keys() else {}
                for name in self.given.keys() & controls.keys():
                    controls[name].check(name, self.given[name])
        return self


@dataclass(eq=False)
class PanelResult:
    inputs: Inputs
    figure: Figure
    zone: str = "UTC"
    controls: Mapping[str, Control] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)  # of the settings
    previous: "PanelResult | None" = None  # for the period before, when comparing
    error: Exception | None = None  # why `figure` is only a sentence
    opens: Open | None = None  # if a selection leads to another panel

    @property
    def both_periods(self) -> pl.DataFrame:
        """The figure's data, after that of the period before if there is one."""
        if not (self.previous and self.previous.figure.data.width):
            return self.figure.data
        sides = {"previous": self.previous.figure.data, "selected": self.figure.data}
        marked = (rows.select(pl.lit(key).alias("compared_period"), pl.all()) for key, rows in sides.items())
        return pl.concat(marked, how="diagonal_relaxed")


def compute(inputs: Inputs) -> PanelResult:
    """Never raises. The result holds any error, and the controls with which the user may correct it."""
    spec, result = inputs.spec, PanelResult(inputs, Figure(""))
    try:
        with inputs.scope.database.lingering(), reporting(progress):
            scope = inputs.narrowed
            result.zone, result.controls = scope.timezone, spec.controls(scope)
            result.values = _values(inputs, result.controls)
            own = {name for name in result.values if not isinstance(spec.sources.get(name), Assumed)}
            with recording() as queries:
                figure = spec.draw(scope, **{name: result.values[name] for name in own})
        if isinstance(figure, Open):
            return replace(result, opens=figure)
        result.figure = figure if figure.sql else replace(figure, sql=sql_script(queries, spec.computed))
        if inputs.compare and spec.compare:
            result.previous = _compute_previous(inputs)
    except Exception as error:
        result.figure, result.error = error_figure(error, result.controls), error
    return result


def _values(inputs: Inputs, controls: Mapping[str, Control]) -> dict[str, Any]:
    given = {name: value for name, value in inputs.given.items() if name in inputs.spec.settings}
    values: dict[str, Any] = {name: control.default for name, control in controls.items()}
    values |= {**(inputs.spec.presets or {}), **given}
    for name, control in controls.items():
        # The filters may no longer offer what was chosen.
        if isinstance(control, Choice) and not control.offers(values[name]):
            values[name] = control.default
        elif isinstance(control, Several):
            values[name] = tuple(filter(control.offers, values[name]))
        elif isinstance(source := inputs.spec.sources[name], Assumed) and values[name] is None:
            values[name] = inputs.scope.assumptions.get(source.key_for(values))
    return values


def _compute_previous(inputs: Inputs) -> PanelResult:
    given = {name: value for name, value in inputs.given.items() if name not in ("since", "until")}
    result = compute(Inputs(inputs.spec, previous(inputs.narrowed), given))
    if isinstance(result.error, MissingDataError):
        result.figure = Figure("The logs hold nothing to compare for that period.")
    return result


def sql_script(queries: Iterable[Query], computed: str) -> str:
    """A script for any DuckDB client: each query once, after a comment on what is `computed` from them."""
    statements = dict.fromkeys(map(_standalone, queries))
    if not statements:
        return CALCULATOR
    comment = f"Computed in Python from what follows: {computed or 'the figures shown'}."
    lines = textwrap.wrap(comment, 100, initial_indent="-- ", subsequent_indent="-- ", break_on_hyphens=False)
    return "\n".join(lines) + "\n\n" + ";\n\n".join(statements)


def _standalone(query: Query) -> str:
    """The query, with its frames written out as tables."""
    sql = query.sql.strip()
    tables = ",\n".join(f"{name} as {_as_table(frame)}" for name, frame in query.frames.items())
    return f"with {tables}\nfrom (\n{sql}\n)" if tables else sql


def _as_table(frame: pl.DataFrame) -> str:
    kinds = frame.with_columns(cs.integer().cast(pl.Int64), (cs.numeric() - cs.integer()).cast(pl.Float64))
    return table_sql(frame.rows(), **{each.name: _SQL_TYPES[each.dtype.base_type()] for each in kinds})
