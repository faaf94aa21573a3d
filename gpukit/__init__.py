"""Do we have enough GPUs? An answer from the logs a site already has.

The names in `__all__` are the public API. Every module that starts with an underscore is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpukit._errors import GpukitError
    from gpukit._fleet import Fleet, connect

__version__ = "1.0.0"
__all__ = ["Fleet", "GpukitError", "connect"]

# Loaded on first use: the collector imports this package on nodes that have no DuckDB or Polars.
_HOMES = {"Fleet": "_fleet", "GpukitError": "_errors", "connect": "_fleet"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpukit' has no attribute {name!r}")
    return getattr(import_module(f"gpukit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
