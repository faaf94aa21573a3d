"""The application, and the options that its commands share."""

import sys
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import gpukit
from gpukit._cli.printing import say
from gpukit._cli.tuning import tune_process
from gpukit._errors import GpukitError

if TYPE_CHECKING:
    from gpukit._fleet import Fleet


app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


def text_option(help: str, *names: str, metavar: str = "NAME") -> Any:
    return Option(*names, help=help, metavar=metavar)


Text = str | None
Texts = list[str] | None
Db = Annotated[
    Path | None, text_option("The database. Default: $GPUKIT_DB, then gpukit.duckdb.", metavar="FILE")
]
Json = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]
_FILTERS = {
    "since": Annotated[Text, text_option("From this date or time on, in the site's zone.", metavar="TIME")],
    "until": Annotated[Text, text_option("Up to, and not including, this date or time.", metavar="TIME")],
    "cluster": Annotated[Texts, text_option("Only this cluster; repeatable.")],
    "pool": Annotated[Texts, text_option("Only this pool; repeatable.")],
    "account": Annotated[Texts, text_option("Only this account's jobs; repeatable.")],
    "user": Annotated[Texts, text_option("Only this user's jobs; repeatable.")],
    "qos": Annotated[Texts, text_option("Only jobs with this QOS; repeatable.")],
    "size": Annotated[Texts, text_option("Only jobs of this many GPUs, such as 4, 5-8 or 65+; repeatable.")],
    "state": Annotated[Texts, text_option("Only jobs in this state, such as failed; repeatable.")],
}
Saved = Annotated[bool | None, Option("--saved", help="Start from the filters saved in a notebook.")]


def filtered_command(command: Callable[..., None]) -> Callable[..., None]:
    """Add a command that takes `--db` and the filters. Its first argument receives the selection."""

    @wraps(command)
    def selecting(db: Path | None, saved: bool | None, **options: Any) -> None:
        filters = {name: value for name in _FILTERS if (value := options.pop(name)) is not None}
        fleet = existing(db)
        command(fleet.where(**_saved_filters(fleet, bool(saved)) | filters), **options)

    _, *own = signature(command).parameters.values()
    shared = {"db": Db, **_FILTERS, "saved": Saved}
    added = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=shared[name]) for name in shared
    ]
    selecting.__signature__ = Signature([*own, *added])  # type: ignore[attr-defined]
    selecting.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *added]}
    return app.command()(selecting)


def _saved_filters(fleet: "Fleet", wanted: bool) -> dict[str, Any]:
    """Saved assumptions always apply, so they are always named."""
    from gpukit._store.sites import saved

    with fleet._scope.database.reading() as connection:
        filters, assumptions = saved(connection, "filters"), saved(connection, "assumptions")
    if wanted and not (filters or assumptions):
        raise GpukitError(f"{fleet.path} has no saved view. Press Save in a notebook's filter bar.")
    filters = filters if wanted else {}
    if applied := ", ".join(f"{key} = {value}" for key, value in (filters | assumptions).items()):
        say(f"As saved from a notebook: {applied}.", sys.stderr)
    return filters


def unopened(db: Path | None) -> "Fleet":
    """Unlike `connect`, this does not create the database."""
    from gpukit._fleet import Fleet, database_path
    from gpukit._measures.scope import Scope
    from gpukit._store.database import Database

    return Fleet(Scope(Database(database_path(db))))


def existing(db: Path | None) -> "Fleet":
    if not (path := unopened(db).path).exists():
        raise GpukitError(
            f"There is no database {path}. Make one with `gpukit ingest LOGS`, or name one with --db."
        )
    return gpukit.connect(path)


def _show_version(asked: bool) -> None:
    if asked:
        say(gpukit.__version__)
        raise typer.Exit


@app.callback()
def _top(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Do we have enough GPUs? An answer from the logs a site already has."""
    if context.invoked_subcommand in ("ingest", "pull", "verdict"):  # Jupyter must not inherit the settings
        tune_process()
