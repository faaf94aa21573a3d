"""The `[prices]` table."""

from gpukit._site.section import Section


class Prices(Section, frozen=True):
    currency: str | None = None
