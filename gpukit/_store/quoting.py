"""Values written into SQL that is shown to the user, where parameters cannot go."""

import math
from datetime import UTC, datetime


def literal(value: str | float | datetime | None) -> str:
    if value is None:
        return "null"
    if isinstance(value, datetime):
        return f"timestamptz '{value.astimezone(UTC).isoformat(sep=' ')}'"
    if isinstance(value, int | float):
        return repr(value) if math.isfinite(value) else f"'{value}'::double"
    return "'" + value.replace("\0", "").replace("'", "''") + "'"
