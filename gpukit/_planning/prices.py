"""The prices in force (examples, the site file's and typed ones), and what owning a GPU costs at them."""

import re
import tomllib
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict

from gpukit import _text as words
from gpukit._checks import check_non_negative, check_positive, given
from gpukit._errors import UsageError, suggest
from gpukit._measures.catalogue import Catalogue
from gpukit._measures.scope import Scope
from gpukit._planning.answer import Answer, applicable
from gpukit._planning.pool import Card, gpu_pools, selected_cards
from gpukit._planning.rack import RATING_PER_TDP
from gpukit._site import GpuPrices, Prices, Site
from gpukit._store.sites import assuming

HOURS_PER_YEAR = 8760
DEPRECIATION_YEARS = 4
# A measured 8-GPU server drew 7.8 kW under load, of which its GPUs may take 5.6.
_HOST_PER_TDP = 0.4
_NOT_MONEY = {"depreciation_years", "pue", "lost_work_share", "blocked_share", "host_w", "as_of"}


@dataclass(frozen=True, kw_only=True)
class OwnedCost(Answer):
    per_gpu_hour: float  # installed, whether used or not
    per_gpu_year: float
    parts_per_gpu_year: dict[str, float]  # those of depreciation, power, rack and staff that have a price


def owned_cost(
    *,
    purchase: float,
    depreciation_years: float = DEPRECIATION_YEARS,
    resale: float = 0,
    power_w: float | None = None,
    power_per_kwh: float | None = None,
    pue: float = 1.4,
    rated_w: float | None = None,
    rack_per_kw_month: float | None = None,
    staff_per_gpu_year: float | None = None,
) -> OwnedCost:
    """One GPU's depreciation, power, rack and staff. `power_w` is billed; `rated_w` sizes the rack."""
    check_non_negative(purchase=purchase, resale=resale)
    check_non_negative(**given(power_w=power_w, power_per_kwh=power_per_kwh, rated_w=rated_w))
    check_non_negative(**given(rack_per_kw_month=rack_per_kw_month, staff_per_gpu_year=staff_per_gpu_year))
    check_positive(depreciation_years=depreciation_years, pue=pue)
    if pue < 1:
        raise UsageError(f"`pue` must be 1 or more, not {pue!r}: a building draws more than its servers.")
    if resale > purchase:
        raise UsageError(f"`resale` ({resale:,g}) is above `purchase` ({purchase:,g}).")
    parts = {
        "depreciation": (purchase - resale) / depreciation_years,
        "power": _product(power_w, power_per_kwh, pue * HOURS_PER_YEAR / 1000),
        "rack": _product(rated_w or power_w, rack_per_kw_month, 12 / 1000),
        "staff": staff_per_gpu_year,
    }
    known = given(**parts)
    total = sum(known.values())
    left_out = words.listing(name for name in parts if name not in known)
    stated = {
        f"Depreciation is linear over {words.count(depreciation_years, 'year')}, with no interest.": True,
        f"Power is {words.number(power_w)} W a GPU, host included, at a PUE of {pue:g}.": "power" in known,
        f"The true cost is higher, because there is no figure for {left_out}.": left_out,
    }
    return OwnedCost(
        per_gpu_hour=total / HOURS_PER_YEAR,
        per_gpu_year=total,
        parts_per_gpu_year=known,
        summary=f"One GPU costs {words.money(total, '')} a year, or "
        f"{words.money(total / HOURS_PER_YEAR, '')} for every hour that it is installed.",
        assumptions=applicable(stated),
    )


def _product(amount: float | None, price: float | None, scale: float) -> float | None:
    return None if amount is None or price is None else amount * price * scale


class MissingPriceError(UsageError):
    """A cost that cannot be worked out from the prices given."""


@dataclass(frozen=True)
class PriceList:
    """The caller's prices over the site's, or examples while the user has given none."""

    layers: tuple[Prices, ...]  # the examples, the site file's, the view's and the caller's; the last wins
    cards: Catalogue

    @cached_property
    def prices(self) -> Prices:
        """For what does not depend on the card."""
        stated = (given(**asdict(layer)) for layer in reversed(self.layers))
        return Prices(**ChainMap(*stated))

    @property
    def examples(self) -> bool:
        return self.layers[0] != Prices()

    @property
    def mark(self) -> str:
        """What follows a sentence or a title that holds money."""
        return f" (example prices of {self.layers[0].as_of})" if self.examples else ""

    @property
    def note(self) -> str:
        if not self.examples:
            return f"Prices are yours{f', as of {self.prices.as_of}' if self.prices.as_of else ''}."
        typed = {key for layer in self.layers[1:] for key in msgspec.to_builtins(layer)}
        own = words.listing(sorted(typed - _NOT_MONEY))
        but = f", except {own}" if own else ""
        return (
            f"Prices are examples{but}: rental from Google Cloud's lists (A100 May 2023, H100 "
            "August 2024), the rest made-up round figures. Put your own under [prices] in "
            "gpukit.toml before you decide."
        )

    def titled(self, title: str) -> str:
        """For an axis or a column of amounts."""
        return f"{title} ({self.prices.currency})" if self.prices.currency else title

    def money(self, amount: float | None) -> str:
        """To three digits, which is more than any of these estimates holds."""
        rounded = float(f"{amount:.3g}") if amount and abs(amount) >= 1 else amount
        return words.money(rounded, self.prices.currency or "")

    def of(self, card: Card) -> GpuPrices:
        """Within a layer the model's own entry beats the general one, which is for the cards on hand."""
        found: list[dict[str, Any]] = []
        for layer in self.layers:
            own = {key: getattr(layer, key) for key in GpuPrices.__struct_fields__ if card.on_hand}
            for name, entry in layer.gpus.items():
                if name.casefold() == card.name.casefold() or self.cards.matches(name) == card.name:
                    own |= msgspec.to_builtins(entry)
            found.append(given(**own))
        example, real = found[0], {key: value for own in found[1:] for key, value in own.items()}
        if "rental_per_hour" in real:
            example.pop("committed_per_hour", None)
        return GpuPrices(**example | real)

    def owned(self, card: Card, gpu_w: float | None = None, *, bought: bool = True) -> OwnedCost:
        """One GPU that draws `gpu_w` on average, or else its limit. Unless `bought`, its running cost."""
        own, site = self.of(card), self.prices
        tdp = card.gpu.tdp_w if card.gpu else None
        draw = tdp if gpu_w is None else gpu_w
        host = _HOST_PER_TDP * (tdp or draw or 0) if own.host_w is None else own.host_w
        cost = owned_cost(
            purchase=self.required(card, "purchase") if bought else 0,
            resale=(own.resale or 0) * bought,
            power_w=None if draw is None else draw + host,
            rated_w=RATING_PER_TDP * tdp if tdp else None,
            power_per_kwh=site.power_per_kwh,
            rack_per_kw_month=site.rack_per_kw_month,
            staff_per_gpu_year=site.staff_per_gpu_year,
            **given(depreciation_years=site.depreciation_years, pue=site.pue),
        )
        return replace(cost, assumptions=(*self._power_notes(card, gpu_w), *cost.assumptions))

    def _power_notes(self, card: Card, gpu_w: float | None) -> list[str]:
        if gpu_w is not None:
            draw = f"Each {card.label} drew {words.number(gpu_w)} W, as measured."
        elif card.gpu and card.gpu.tdp_w:
            draw = f"Power is not measured, so each {card.label} counts at its {card.gpu.tdp_w:g} W limit."
        else:
            return [f"The power of the {card.name} is unknown. {card.problem}".strip()]
        host = f"The host adds {_HOST_PER_TDP:.0%} of a GPU's power limit."
        rack = f"Rack space is paid on {RATING_PER_TDP} times a GPU's power limit."
        return [draw, host, rack] if self.of(card).host_w is None else [draw, rack]

    def required(self, card: Card, key: str) -> float:
        if (price := getattr(self.of(card), key)) is None:
            whose = f"the {card.name}" if card.gpu else "these GPUs"
            table = f'[prices.gpus."{card.name}"]' if card.gpu else "[prices]"
            raise MissingPriceError(
                f"There is no `{key}` price for {whose}. Type it in, or give it under {table} in gpukit.toml."
            )
        return float(price)


def price_list(scope: Scope, changes: Mapping[str, Any] | None = None) -> PriceList:
    """Examples are in dollars, so a site's first price, or any currency, turns all of them off."""
    filed = replace(scope, assumed={}).sites
    stated = {cluster: site.prices for cluster, site in filed.items() if site.prices != Prices()}
    site = next(iter(stated.values()), Prices())
    assumed, own = assuming(Site(), scope.assumptions).prices, _checked(given(**changes or {}))
    if any(prices != site for prices in stated.values()):
        raise UsageError(f"The clusters {words.listing(stated)} have different prices. Choose one cluster.")
    examples = Prices()
    if not msgspec.to_builtins(site).keys() - _NOT_MONEY and not (assumed.currency or own.currency):
        examples = _checked(tomllib.loads(Path(__file__).with_name("example_prices.toml").read_text("utf-8")))
    return PriceList((examples, site, assumed, own), selected_cards(scope))


def _checked(prices: dict[str, Any]) -> Prices:
    try:
        return msgspec.convert(prices, Prices)
    except msgspec.ValidationError as error:
        if unknown := re.search(r"unknown field `(.*?)`", str(error)):
            key = unknown[1]
            raise UsageError(f"Unknown price {key!r}. {suggest(key, Prices.__struct_fields__)}") from None
        wanted, _, path = str(error).partition(" - at `$.")
        name = path.rstrip("`").rpartition(".")[2]
        wanted = wanted.replace("`float`", "a number")
        raise UsageError(f"The price `{name}` is impossible. {wanted}.") from None


def owned_per_gpu_hour(scope: Scope) -> dict[tuple[str, str], float]:
    """By cluster and pool, for those that have a purchase price of the site's own."""
    found = {}
    for pool in gpu_pools(scope):
        prices = price_list(pool.scope)
        own = replace(prices, layers=(Prices(), *prices.layers[1:]))
        with suppress(MissingPriceError):
            found[pool.cluster, pool.name] = own.owned(pool.card, pool.telemetry.power_w).per_gpu_hour
    return found
