"""Panels: each module here declares some with `@panel`, and is found without being listed anywhere."""

# ruff: noqa: F401
from gpukit._notebook.widgets.controls import (
    Assumed,
    Choice,
    Control,
    Number,
    Range,
    Several,
    Slider,
    Text,
    Toggle,
)
from gpukit._notebook.widgets.figure import Figure, Open, Picked, Stat, Tone
from gpukit._notebook.widgets.spec import CALCULATOR, panel
from gpukit._notebook.widgets.table import Table
from gpukit._notebook.widgets.worker import first_answer, progress
