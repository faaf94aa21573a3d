"""Times that a person typed: in a filter, a flag or the site file."""

from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

from gpukit._errors import UsageError


def to_moment(value: object, timezone: str, name: str) -> datetime:
    """`value` in UTC. A date means its midnight, and a time with no offset is in `timezone`."""
    try:
        if isinstance(value, datetime):
            moment = value
        elif isinstance(value, date):
            moment = datetime.combine(value, time())
        else:
            moment = datetime.fromisoformat(str(value).strip().replace("/", "-"))
        return (moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(timezone))).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"`{name}` is {value!r}, which is not a time. Write it like 2026-03-01 or 2026-03-01T08:00."
        ) from None
