"""The commands that get logs into the database."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import gpukit
from gpukit._cli.app import Db, Text, Texts, app, existing, text_option, unopened
from gpukit._cli.printing import replaying, say
from gpukit._errors import GpukitError, UsageError
from gpukit._recipes import HISTORY_DAYS, SCHEDULERS


@app.command()
def demo(
    folder: Annotated[Path, Argument(help="Where the database and the report go.")] = Path("gpukit-demo"),
) -> None:
    """Take the generated sample logs to a database, a verdict and a report."""
    from gpukit._notebook import SAMPLE_LOGS

    fleet = gpukit.connect(folder / "gpukit.duckdb")
    receipt = fleet.ingest(SAMPLE_LOGS)
    if not receipt.ok:
        raise GpukitError(str(receipt))
    say(f"Read the sample logs, which are generated. {str(receipt).splitlines()[-1]}\n")
    say(fleet.verdict())
    say(f"\nReport: {fleet.report(folder / 'report.html')}")
    say(f"Explore it: gpukit lab --db {folder / 'gpukit.duckdb'}")


@app.command()
def ingest(
    context: typer.Context,
    paths: Annotated[
        list[str], Argument(metavar="PATH...", help="Files, folders, globs, or - for standard input.")
    ],
    db: Db = None,
    format: Annotated[Text, text_option("Skip detection; `gpukit formats` lists the names.")] = None,
    tz: Annotated[
        Text,
        text_option("Zone of times that carry none. Default: the site's, else UTC.", metavar="ZONE"),
    ] = None,
    cluster: Annotated[Text, text_option("Cluster of rows that name none.")] = None,
    host: Annotated[Text, text_option("Host of rows that name none. Default: the file's stem.")] = None,
    pool: Annotated[Text, text_option("Pool of these jobs or hosts.")] = None,
    encoding: Annotated[Text, text_option("The encoding, if the receipt's is wrong.")] = None,
    fields: Annotated[
        Text, text_option("The tool's field names, for a file with no header.", metavar="A,B,C")
    ] = None,
    start: Annotated[
        Text, text_option("Time of the first report, for a file with no clock.", metavar="TIME")
    ] = None,
    interval: Annotated[
        float | None,
        text_option("Time between reports, after --start or a date line.", metavar="SECONDS"),
    ] = None,
    gpus_per_node: Annotated[
        int | None, text_option("For a log with no device column or GPU count.", metavar="N")
    ] = None,
    date_order: Annotated[
        Text, text_option("How to read a date like 01/02/03.", metavar="dmy|mdy|ymd")
    ] = None,
    map: Annotated[Texts, text_option("A generic table's column; repeatable.", metavar="OURS=THEIRS")] = None,
    again: Annotated[bool, Option("--again", help="Read from the start, dropping earlier flags.")] = False,
    scheduler: Annotated[
        Text, text_option("Parse on the workers of this Dask scheduler.", metavar="ADDRESS")
    ] = None,
) -> None:
    """Read logs into the database, adding only what is new, and print a receipt."""
    if stray := next((pair for pair in map or () if "=" not in pair), None):
        raise UsageError(f"--map takes OURS=THEIRS, such as ts=time, not {stray!r}.")
    columns = dict(pair.split("=", 1) for pair in map) if map else None
    own = ("paths", "db", "tz", "interval", "map")  # the other flags go on as they are
    options = {name: value for name, value in context.params.items() if name not in own}
    receipt = unopened(db).ingest(*paths, timezone=tz, interval_s=interval, map=columns, **options)
    say(receipt)
    if not receipt.ok:
        raise typer.Exit(1)


@app.command()
def pull(
    db: Db = None,
    folder: Annotated[
        Path, text_option("Where the commands' output is kept.", "-o", "--output", metavar="FOLDER")
    ] = Path("gpukit-pull"),
    days: Annotated[
        int, Option(help="How far back Slurm's history goes.", metavar="N", min=1, max=10_000)
    ] = HISTORY_DAYS,
    scheduler: Annotated[
        Text, text_option(f"One of {', '.join(SCHEDULERS)}. Default: the first found.")
    ] = None,
    script: Annotated[bool, Option("--script", help="Print a shell script, and run nothing.")] = False,
) -> None:
    """Run the scheduler's read-only commands, ingest their output, and give the verdict."""
    from gpukit._collect import pull

    scheduler = scheduler or pull.detect()
    if script:
        print(pull.script(scheduler, folder, days))
        return
    fleet = unopened(db)
    own_site = list(Path().glob("gpukit.toml"))
    has_site = own_site or (fleet.path.exists() and len(fleet.sql("from _sites")))
    complete, warnings = pull.run(pull.script(scheduler, folder, days, set_zone=not has_site))
    # Only some of Slurm's exports name their cluster.
    receipt = fleet.ingest(
        *own_site, folder, cluster=pull.cluster_in(folder) if scheduler == "slurm" else None
    )
    receipt.warnings += warnings
    say(receipt)
    if not complete:
        raise GpukitError("Jobs are missing, so there is no verdict. The next pull goes on from here.")
    # A pull overwrites the exports of the policy, and deletes one that no longer lists anything.
    queues = map(Path, fleet.sql("select path from sources where format = 'k8s-queues'")["path"])
    emptied = [str(path) for path in queues if path.parent == folder.resolve() and not path.exists()]
    if outdated := [*fleet.sql("from _overwritten_policy").to_series(), *emptied]:
        fleet.remove(*outdated)
    with replaying():
        headline = fleet.verdict().headline
    say("\n".join(["", *headline]))
    say(f"The evidence: gpukit verdict{f' --db {db}' if db else ''}")


@app.command()
def remove(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Files, folders, globs or source ids.")],
    db: Db = None,
) -> None:
    """Forget what was read from some files. The files themselves stay."""
    for path in existing(db).remove(*sources):
        say(f"Removed {path}")


@app.command()
def formats() -> None:
    """List the formats, each with the best command to record it."""
    from gpukit._formats.registry import formats_by_kind

    for kind, listed in formats_by_kind().items():
        say(kind)
        for format in listed:
            say(f"  {format.name}: {format.summary}\n      {format.record}")


@app.command(add_help_option=False)
def collect() -> None:
    """Sample this host's GPUs through NVML into files that ingest reads."""
    # Listed here for --help; __main__ hands the command to the collector before Typer is loaded.


@app.command()
def doctor(db: Db = None) -> None:
    """Check this machine, then say what the database covers and how to record what it lacks."""
    from gpukit._doctor import examine
    from gpukit._fleet import database_path

    say(examine(database_path(db)))
