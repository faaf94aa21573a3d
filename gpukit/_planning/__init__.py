"""The hardware calculators, started from a site's measured data."""

from gpukit._planning.plan import Plan

__all__ = ["Plan"]
