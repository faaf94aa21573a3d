"""The rules between a replay and an answer."""

from types import SimpleNamespace

import pytest

from gpukit._site import Site
from gpukit._verdict import WhatIf, scenario
from gpukit._verdict.assessment import assess
from gpukit._verdict.expectation import expected_share
from gpukit._verdict.fleet import worst_first
from gpukit._verdict.remedies import _enough
from gpukit._verdict.result import Headline, Verdict
from gpukit._verdict.sizing import Curve
from gpukit._verdict.study import Figures, Trial
from gpukit._verdict.trust import _fit

STUDY = SimpleNamespace(site=Site())


@pytest.mark.parametrize(
    ("recorded", "plain", "changed", "expected"),
    [(0.6, 0.5, 0.8, 0.9), (0.6, 0.5, 1, 1), (0.6, 0.7, 0.65, 0.55), (0.6, 0.7, 0.85, 0.8), (0.6, 0.7, 1, 1)],
)
def test_the_expected_share(recorded, plain, changed, expected):
    assert expected_share(recorded, plain, changed) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("replayed", "correlation", "grade"),
    [
        ((0.64, 1400, 7000), 0.85, "green"),
        ((0.64, 1400, 7000), None, "green"),
        ((0.70, 1000, 9000), 0.9, "amber"),
        ((0.60, 2000, 9000), 0.9, "amber"),
        ((0.60, 1000, 9000), 0.75, "amber"),
        ((0.40, 1000, 9000), 0.9, "red"),
        ((0.60, 1000, 3000), 0.9, "red"),
        ((0.60, 1000, 9000), 0.5, "red"),
    ],
)
def test_every_figure_must_match(replayed, correlation, grade):
    assert _fit(STUDY, "fifo", Figures(0.6, 1000, 9000), Figures(*replayed), correlation).grade == grade


@pytest.mark.parametrize(
    ("shares", "estimated", "enough"),
    [
        ((0.96, 0.95), False, "yes"),
        ((0.96, 0.90), False, "marginal"),
        ((0.92, 0.90), False, "no"),
        ((0.92, 0.80), True, "marginal"),
        ((0.89, 0.80), True, "no"),
    ],
)
def test_enough_goes_by_every_fitting_policy(shares, estimated, enough):
    assert _enough(SimpleNamespace(target=0.95, study=STUDY), shares, estimated) == enough


def test_a_lucky_size_below_a_dip_is_not_the_answer(too_small, monkeypatch):
    curve = scenario(too_small._scope, WhatIf()).curve
    monkeypatch.setattr(Curve, "share_at", lambda _, gpus: 0.99 if gpus == 12 or gpus >= 28 else 0.9)
    assert curve.needed(0.95) == 28


def test_no_size_may_reach_the_target(site):
    jobs = [(0, 2 * turn, 2, 4) for turn in range(4)]
    fleet = site(jobs, {"a": (8, 4)}, toml="[pools.a]\nmax_jobs_per_user = 1\n")
    kept = scenario(fleet._scope, WhatIf()).as_configured
    assert (kept.gpus_needed(), kept.curve.ceiling) == (None, 0.25)
    assert fleet.verdict().gpus_needed.assumes == ("user_limits",)


def test_keeping_the_gpus_gives_the_recorded_share_though_the_sizes_assume_a_fix(site):
    jobs = [(0, 2 * turn, 2, 4) for turn in range(4)]
    fleet = site(jobs, {"a": (8, 4)}, toml="[pools.a]\nmax_jobs_per_user = 1\n")
    chosen = fleet.plan(purchase=1000).choice(new=None)
    assert (
        chosen.options.filter(option="keep")["on_time_share"].item() == fleet.verdict().on_time_share == 0.25
    )
    assert "if you also lift the per-user limits" in chosen.summary


def test_a_gain_that_starves_large_jobs_counts_for_nothing(site):
    # First fit would keep one GPU busy for ever, and the job that needs both would never start.
    small = [(n / 2, 0, 0.75, 1, "bo") for n in range(48)]
    fleet = site([*small, *((0.1 + 6 * n, 0, 0.01, 2, "cy") for n in range(4))], {"a": (2, None)})

    (workings,) = assess(fleet._scope).workings.values()
    assert workings.expectation.starves(Trial("backfill"), Trial("firstfit"))
    assert not workings.expectation.starves(Trial("firstfit"), Trial("backfill"))


def pool(name, enough, gpus, met=None):
    cause = "unknown" if enough == "unknown" else "none"
    headline = Headline("", "", "")
    return Verdict(
        headline=headline, enough=enough, cause=cause, confidence="", pool=name, gpus=gpus, target_met=met
    )


@pytest.mark.parametrize(
    "pools",
    [
        [("no", 4, False), ("marginal", 64, False), ("yes", 64, True)],
        [("unknown", 64, False), ("yes", 64, False)],
        [("yes", 64, True), ("unknown", 4)],
        [("unknown", 64), ("yes", 4, True)],
    ],
)
def test_the_fleet_answers_as_its_worst_pool(pools):
    verdicts = [pool(str(place), *facts) for place, facts in enumerate(pools)]
    assert worst_first(verdicts[::-1]) == verdicts
