"""The commands that ask the database something, and print the answer or write it to files."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option

import gpukit
from gpukit._cli.app import Db, Json, Text, Texts, app, existing, filtered_command, text_option
from gpukit._cli.printing import print_json, print_table, replaying, say
from gpukit._errors import UsageError

if TYPE_CHECKING:
    import polars as pl

    from gpukit._fleet import Fleet

Csv = Annotated[bool, Option("--csv", help="Print CSV that is safe to open in a spreadsheet.")]
_USAGE_KEYS = "day, week, month, quarter, cluster, pool, account, user_name, qos, gpu_model, size, state"


@filtered_command
def verdict(fleet: "Fleet", json: Json = False) -> None:
    """Say whether there are enough GPUs, why, and what to fix or buy."""
    with replaying():
        answer = fleet.verdict()
    if json:
        print_json(answer.to_dict())
    else:
        say(answer)


@filtered_command
def usage(
    fleet: "Fleet",
    by: Annotated[Texts, text_option(f"Group by any of {_USAGE_KEYS}.", metavar="A,B")] = None,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Total the GPU-hours and their price, by period and group."""
    from gpukit._measures.chargeback import brief, usage_notes

    _check_one_format(json, csv)
    rows = fleet.usage(by)
    if csv and not rows.write_csv().isascii():
        print(end="\ufeff")  # without this mark, Excel garbles such names
    _print_frame(rows if json or csv else brief(rows), json, csv)
    for note in usage_notes(fleet._scope, rows):
        say(note, sys.stderr)


@filtered_command
def changes(
    fleet: "Fleet",
    by: Annotated[Text, text_option("Look for the driver by account, user_name, pool, qos or size.")] = None,
    json: Json = False,
) -> None:
    """Set the latest month, or the period given, against the one before."""
    found = fleet.changes(by)
    if json:
        print_json(found.to_dict())
        return
    say(f"{found}\n")
    print_table(found.table)
    if len(found.drivers) > 1:
        print()
        print_table(found.drivers_table)


@app.command()
def sql(
    query: Annotated[str, Argument(help="One or more statements; the last one's result is printed.")],
    db: Db = None,
    json: Json = False,
    csv: Csv = False,
    write: Annotated[
        bool, Option("--write", help="Allow changes, to keep views and tables of your own.")
    ] = False,
) -> None:
    """Run SQL on the database, read-only by default."""
    _check_one_format(json, csv)
    fleet = existing(db)
    _print_frame(fleet.execute(query) if write else fleet.sql(query), json, csv)


@filtered_command
def report(
    fleet: "Fleet",
    notebook: Annotated[
        Path | None, Argument(help="Your own notebook, in place of the built-in report.")
    ] = None,
    output: Annotated[Path, text_option("The file to write.", "-o", "--output", metavar="FILE.html")] = Path(
        "report.html"
    ),
    anonymize: Annotated[
        bool, Option("--anonymize", help="Replace users, accounts, hosts, job names and paths.")
    ] = False,
) -> None:
    """Render a report to one self-contained HTML file."""
    say(f"Report: {fleet.report(output, notebook, anonymize=anonymize)}")


@filtered_command
def account_reports(
    fleet: "Fleet", folder: Annotated[Path, Argument(help="Where the reports go.")] = Path("account-reports")
) -> None:
    """Write a report for each account, which names nobody else."""
    for path in fleet.account_reports(folder):
        say(f"Report: {path}")


@filtered_command
def notices(
    fleet: "Fleet",
    folder: Annotated[Path, Argument(help="Where the drafts and template.txt go.")] = Path("notices"),
    owners: Annotated[int, Option(help="The most notices to write.", min=1, metavar="N")] = 10,
    markdown: Annotated[bool, Option("--markdown", help="Write Markdown in place of .eml.")] = False,
    preview: Annotated[bool, Option("--preview", help="Do not record the jobs as reported.")] = False,
) -> None:
    """Draft notices to the owners of the costliest waste. Nothing is sent."""
    drafts = fleet.notices(folder, owners=owners, markdown=markdown, preview=preview)
    for path in drafts:
        say(f"Draft: {path}")
    if drafts:
        say(f"Nothing was sent. To change the wording or the addresses, edit {folder / 'template.txt'}.")
    else:
        say("No user has enough unreported waste for a notice.")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(
    context: Context,
    db: Db = None,
    folder: Annotated[Path, text_option("Where the notebooks go.", metavar="DIR")] = Path("gpukit-notebooks"),
) -> None:
    """Put the notebooks in a folder and open JupyterLab, which gets any other arguments."""
    from gpukit._notebook.lab import launch

    raise Exit(launch(gpukit.connect(db).path, folder, context.args))


def _check_one_format(json: bool, csv: bool) -> None:
    if json and csv:
        raise UsageError("Choose one of --json and --csv.")


def _print_frame(frame: "pl.DataFrame", json: bool, csv: bool) -> None:
    from gpukit._csv import to_csv

    if json:
        print_json(frame.to_dicts())
    elif csv:
        print(to_csv(frame), end="")
    elif frame.width:
        print_table(frame)
