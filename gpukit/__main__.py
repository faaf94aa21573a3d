"""The `gpukit` command."""

import os
import sys


def main() -> None:
    # The collector runs on nodes that have nothing else installed, so it does not go through Typer.
    if sys.argv[1:2] == ["collect"]:
        from gpukit._collect.command import main as collect

        sys.exit(collect(sys.argv[2:]))
    if sys.argv[1:2] == ["ingest"]:
        # Polars returns freed memory after half a second, and faulting it in again slows an ingest.
        os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:10000")
    from gpukit._cli import run

    run()


if __name__ == "__main__":
    main()
