"""The `gpukit` command."""

import sys


def main() -> None:
    # The collector runs on nodes that have nothing else installed, so it does not go through Typer.
    if sys.argv[1:2] == ["collect"]:
        from gpukit._collect.command import main as collect

        sys.exit(collect(sys.argv[2:]))
    from gpukit._cli import run

    run()


if __name__ == "__main__":
    main()
