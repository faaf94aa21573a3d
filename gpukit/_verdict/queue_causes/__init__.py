"""The causes that are read from job history, one module each."""

from gpukit._verdict.queue_causes import availability, fragmentation, pool_walls, scheduling, user_limits
from gpukit._verdict.queue_causes.suspect import Inquiry, Suspect

_CAUSES = (pool_walls, user_limits, scheduling, fragmentation, availability)


def suspects(inquiry: Inquiry) -> list[Suspect]:
    """Every cause that left a trace, however small. `capacity` is what remains after their remedies."""
    return [suspect for cause in _CAUSES if (suspect := cause.examine(inquiry))]
