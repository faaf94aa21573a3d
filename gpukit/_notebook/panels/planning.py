"""The controls and the layout that the planning panels share."""

from collections.abc import Callable
from typing import Any

from gpukit._measures.scope import Scope
from gpukit._notebook.chart import Chart
from gpukit._notebook.panels import Assumed, Choice, Control, Figure, Number
from gpukit._planning.answer import Answer
from gpukit._planning.pool import card_on_hand, gpu_pools, selected_cards
from gpukit._planning.speedup import WORKLOADS
from gpukit._thresholds import Thresholds

EXAMPLE_GPU = "a100-sxm-80gb"
WORKLOAD = Choice("Workload", {"as the pool suggests": None} | {text: key for key, text in WORKLOADS.items()})
NEW_PURCHASE = Assumed("prices.gpus.{new}.purchase", Number("Purchase, per new GPU", None, "as listed"))
FROM_EXAMPLE = "This is a calculator: its inputs start from an example, not from your logs."


def has_data(scope: Scope) -> bool:
    return bool(gpu_pools(scope.unfiltered()))


def without_data(control: Control | Callable[[Scope], Control]) -> Callable[[Scope], Control | None]:
    """A control that stands in for the logs, and so shows only where there are none."""
    return lambda scope: None if has_data(scope) else control(scope) if callable(control) else control


def gpu_choice(label: str, default: str | None = None) -> Callable[[Scope], Choice]:
    """The catalogue's GPUs, starting from `default`, else from the card on hand."""

    def fit(scope: Scope) -> Choice:
        own = None if default else card_on_hand(scope)
        return Choice(label, list(selected_cards(scope).gpus), default or (own.name if own else EXAMPLE_GPU))

    return fit


def old_gpu(scope: Scope) -> Choice:
    known = list(selected_cards(scope).gpus)
    if card_on_hand(scope):
        return Choice("From", known, blank="the pool's own, with its history")
    return Choice("From", known, EXAMPLE_GPU)


def price_controls(*keys: str) -> dict[str, Any]:
    """Controls for prices, which every panel of the view then follows."""
    return {key: Assumed(f"prices.{key}") for key in keys}


def thresholds(scope: Scope) -> Thresholds:
    """For a calculator: those of the selected clusters, or the defaults where they differ."""
    return scope.agreed(lambda site: site.thresholds) or Thresholds()


def answered(answer: Answer, chart: Chart | None, subtitle: str = "", more: str = "", **rest: Any) -> Figure:
    """The summary's first sentence is the title. The rest, `more` and the warnings go beneath the chart."""
    finding, _, then = answer.summary.removesuffix(".").partition(". ")
    sentence = " ".join(filter(None, [then and f"{then}.", more, *answer.warnings]))
    rest["notes"] = [*rest.get("notes", ()), *answer.assumptions]
    if chart is None:
        return Figure(sentence or answer.summary, title=finding, **rest)
    return Figure(sentence, chart.titled(finding, subtitle), **rest)
