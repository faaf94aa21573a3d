"""The base of every table in the site file, and the bounded numbers they share."""

from typing import Annotated, Self

from msgspec import Meta, Struct, structs

Positive = Annotated[float, Meta(gt=0, le=1e15)]
NonNegative = Annotated[float, Meta(ge=0, le=1e15)]
Count = Annotated[int, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Percent = Annotated[float, Meta(ge=0, le=100)]


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A table whose keys are all known."""

    def overlaid(self, other: Self) -> Self:
        """This table, with whatever `other` sets taking its place."""
        unset = type(self)()
        theirs = {name: getattr(other, name) for name in self.__struct_fields__}
        return structs.replace(self, **{name: v for name, v in theirs.items() if v != getattr(unset, name)})
