"""A whole verdict, as a process, on generated histories of two lengths, and on a site's own logs.

python -m benchmarks.verdict [FOLDER] [--jobs 1000000]
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import generator
import gpukit
from benchmarks.timing import Run, print_head, print_row, python


def measure(name: str, database: Path) -> Run:
    run = python("-m", "gpukit", "verdict", "--db", database, "--json")
    verdict, jobs = json.loads(run.output), gpukit.connect(database).sql("select count(*) from jobs").item()
    print_row(name, f"{jobs:,}", run, f"{verdict['enough']}, {verdict['cause']}, {verdict['trust']}")
    return run


def ingested(logs: Path, database: Path) -> Path:
    python("-m", "gpukit", "ingest", logs, "--db", database)
    return database


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", help="logs to judge as well")
    parser.add_argument("--jobs", type=int, default=1_000_000, help="in the longer generated history")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["NUMBA_CACHE_DIR"] = str(scratch / "compiled")
        short, long = (
            ingested(generator.write_many_jobs(scratch / str(jobs), jobs).parent, scratch / f"{jobs}.duckdb")
            for jobs in (given.jobs // 10, given.jobs)
        )
        print_head(["History", "Jobs", "Verdict", "Answer"])
        measure("Generated, with the replay's one-off compilation", short)
        tenth, whole = measure("Generated", short), measure("Generated", long)
        if given.folder:
            measure(given.folder.name, ingested(given.folder, scratch / "given.duckdb"))
    print(f"\nTen times the jobs took {whole.seconds / tenth.seconds:.1f} times as long.")


if __name__ == "__main__":
    main()
