"""The causes that are read from telemetry, one module each."""

from gpukit._causes.finding import Examination, Finding, NotChecked, Sign
from gpukit._scope import Scope

__all__ = ["Examination", "Finding", "NotChecked", "Sign", "examine"]


def examine(scope: Scope) -> Examination:
    """Look for every telemetry cause and sign, pool by pool."""
    return Examination()
