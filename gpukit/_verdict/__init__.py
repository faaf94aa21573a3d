"""Enough GPUs or not, why, and how many would do.

`fleet` opens each `pool`, and looks for `causes` in its `telemetry` and its `queue`. A `decision` replays
their remedies. `from_jobs` or `without_replay` words the `result`, and `presenter` lays it out for a
terminal, a notebook or a report.
"""
