"""Sites on which a purchase is the wrong advice, and the limits of what may be promised."""

import shlex

import pytest

from gpukit._replay.changes import switching
from gpukit._thresholds import Thresholds
from gpukit._verdict.what_if import replayable
from tests.verdict.conftest import Job

BACKGROUND = [Job(hour, 0, 1, 4, f"u{hour}", account="rest", qos="normal") for hour in (14, 16, 18, 20)]
SHORT = [Job(0, 11 * (n // 2), 11, 4, f"u{n}", qos="normal") for n in range(4)]


def answer(verdict):
    return verdict.enough, verdict.cause


def at_quota(reason="", account="nlp"):
    """Four users of one account send a 4-GPU job each at midnight, and the account may hold 8."""
    waits = (0, 0, 3, 3)
    return [
        Job(0, wait, 3, 4, f"n{n}", account=account, reason=reason * bool(wait))
        for n, wait in enumerate(waits)
    ]


@pytest.mark.parametrize(("reason", "says"), [("AssocGrpGRES", "by the jobs' Reason"), ("", "is inferred")])
def test_a_quota_is_raised_to_the_level_that_would_do(site, reason, says):
    verdict = site([*at_quota(reason), *BACKGROUND], {"a": (32, 4)}).verdict()
    assert (*answer(verdict), verdict.trust) == ("yes", "group_quota", "green")
    assert [step.change for step in verdict.plan.steps] == [{"account_gpus": {"nlp": 16}}]
    assert (verdict.plan.gpus, verdict.plan.on_time_share) == (32, 1)
    assert verdict.plan.commands == ("sacctmgr modify account where name=nlp set GrpTRES=gres/gpu=16",)
    assert says in verdict.findings[0].evidence[-1]


def test_a_plan_for_growth_says_that_it_needs_the_quota_raised(site):
    plan = site([*at_quota("AssocGrpGRES"), *BACKGROUND], {"a": (64, 4)}).plan()
    assert "nothing needs buying if you raise the quota" in plan.choice(growth=0.01).summary


def test_the_last_weeks_are_counted_as_the_recorded_share_is(site):
    jobs = [(0, 0, 11, 4), (0, 11, 11, 4), (1, 2, None, 4)]
    verdict = site(jobs, {"a": (4, 4)}, days=30).verdict()
    assert verdict.on_time_share == pytest.approx(0.5, abs=0.02)
    assert "In the last 14 days 50% were on time, much as before." in verdict.evidence


def test_a_name_in_a_printed_command_stays_one_word(site):
    account = "x; rm -r $HOME"
    (command,) = site([*at_quota(account=account), *BACKGROUND], {"a": (32, 4)}).verdict().plan.commands
    assert shlex.split(command)[4] == f"name={account}"


def test_a_size_says_that_it_needs_the_quota_raised(site):
    others = [Job(6, 5 * (n // 3), 5, 4, f"u{n}", account="rest") for n in range(6)]
    verdict = site([*at_quota("AssocGrpGRES"), *others], {"a": (12, 4)}).verdict()
    assert answer(verdict) == ("no", "capacity")
    needed = verdict.gpus_needed
    assert (needed.high, needed.assumes, needed.on_time_share) == (24, ("group_quota",), 1)
    assert [remedy.on_time_share for remedy in verdict.remedies if remedy.cause == "capacity"] == [0.8]


@pytest.mark.parametrize("has_held_more", [False, True])
def test_a_purchase_warns_of_a_quota_that_the_full_pool_may_hide(site, has_held_more):
    filling = [Job(0, 0, 7, 4, f"u{n}", account="rest") for n in range(2)]
    later = [Job(8, 0, 2, 4, f"u{n}", account="rest") for n in range(4)]
    more = [Job(12, 0, 2, 4, f"n{n}", account="nlp") for n in range(4 * has_held_more)]
    waiting = [job._replace(at=0.5) for job in at_quota()]
    verdict = site([*filling, *waiting, *later, *more], {"a": (16, 4)}).verdict()
    assert answer(verdict) == ("no", "capacity")
    assert any("quota of 8 GPUs for account nlp" in said for said in verdict.warnings) != has_held_more


def test_a_sweep_is_capped_and_never_bought_for(site):
    sweep = [Job(0, 2 * (n // 2), 2, 4, "sweeper", days=range(5, 6)) for n in range(12)]
    verdict = site([*sweep, *BACKGROUND], {"a": (8, 4)}, days=28).verdict()
    assert (*answer(verdict), verdict.gpus_needed) == ("yes", "burst", None)
    assert (verdict.plan.excludes, verdict.plan.on_time_share) == ({"users": ["sweeper"]}, 1)
    assert "sweeper" in verdict.headline.reason and "7 Mar 2026" in verdict.headline.reason
    assert "capacity" not in {remedy.cause for remedy in verdict.remedies}


def test_one_crowded_day_is_rented_for(site):
    deadline = [Job(0, 2 * (n // 2), 2, 4, f"d{n}", days=range(5, 6)) for n in range(12)]
    verdict = site([*deadline, *BACKGROUND], {"a": (8, 4)}, days=28).verdict()
    assert (*answer(verdict), verdict.gpus_needed) == ("yes", "burst", None)
    assert [step.change for step in verdict.plan.steps] == [{"rent_days": ["2026-03-07"]}]


def test_a_sweep_on_every_day_is_demand(site):
    sweep = [Job(0, 2 * (n // 2), 2, 4, "sweeper") for n in range(12)]
    assert answer(site([*sweep, *BACKGROUND], {"a": (8, 4)}).verdict()) == ("no", "capacity")


SCAVENGING = [*(Job(0, 2 * (n // 2), 2, 4, f"s{n}", qos="scavenger") for n in range(8)), *BACKGROUND]


def test_a_class_that_may_be_meant_to_wait_gets_no_size(site):
    verdict = site(SCAVENGING, {"a": (8, 4)}).verdict()
    assert (verdict.enough, verdict.gpus_needed) == ("marginal", None)
    assert 'best_effort = ["scavenger"]' in verdict.headline.action


def test_best_effort_work_is_reported_and_not_judged(site):
    fleet = site(SCAVENGING, {"a": (8, 4)}, toml='[target]\nbest_effort = ["scavenger"]\n')
    verdict = fleet.verdict()
    assert (verdict.enough, verdict.target_met, verdict.on_time_share) == ("yes", True, 1)
    assert any("112 best-effort jobs (scavenger): 25% started on time" in line for line in verdict.evidence)
    assert fleet.waits()["on_time_share"].item() == 1
    assert dict(fleet.waits("qos").select("qos", "on_time_share").rows()) == {"scavenger": 0.25, "normal": 1}


def test_a_site_can_say_that_every_class_counts(site):
    verdict = site(SCAVENGING, {"a": (8, 4)}, toml="[target]\nbest_effort = []\n").verdict()
    assert (*answer(verdict), verdict.gpus_needed.high) == ("no", "capacity", 32)


ON_TIME = [Job(hour, 0, 0.5, 1, f"u{hour}") for hour in range(12, 21)]
HELD = Job(9, 2, 0.5, 1, "held", reason="Licenses")


def test_where_only_unexplained_jobs_are_late_the_answer_is_unknown(site):
    verdict = site([*ON_TIME, HELD], {"a": (8, 4)}).verdict()
    assert (*answer(verdict), verdict.gpus_needed, verdict.plan) == ("unknown", "unknown", None, None)
    assert {remedy.on_time_share for remedy in verdict.remedies} == {0.9}
    assert any("Licenses" in line for line in verdict.evidence)


def test_unexplained_jobs_cap_what_a_size_promises(site):
    crowd = [Job(0, 2 * (n // 2), 2, 4, f"c{n}") for n in range(4)]
    verdict = site([*crowd, *ON_TIME[:5], HELD], {"a": (8, 4)}).verdict()
    assert (*answer(verdict), verdict.gpus_needed.high) == ("no", "capacity", 16)
    # 0.9 is the most. One in six was held while there was room, and the crowd may hide as many.
    doubt = Thresholds.hold_rate_errors * 14**0.5 * 0.4
    assert verdict.gpus_needed.on_time_share == pytest.approx(1 - (14 + doubt) / 84, abs=0.005)


def test_a_site_where_jobs_overtake_is_never_taken_for_fifo(site):
    jobs = [Job(0, 0, 10, 4), Job(1, 9, 1, 8, "bo"), *(Job(2 + n, 0, 0.5, 1, f"u{n}") for n in range(4))]
    fleet = site(jobs, {"a": (8, None)})
    trust = fleet.explore().panel("trust").data.filter(policy="First come, first served")
    assert trust.select("grade", "use").row(0) == ("red", "ruled out: jobs overtook older ones")
    assert "scheduling" not in {each.cause for each in (*fleet.verdict().findings, *fleet.verdict().remedies)}


def test_an_answer_that_flips_with_the_weeks_is_marginal(site):
    bad_weeks = [job._replace(days=range(14)) for job in SHORT[:3]]
    quiet = [Job(22 + n / 4, 0, 0.1, 1, f"q{n}") for n in range(4)]
    verdict = site([*bad_weeks, *quiet], {"a": (8, 4)}, days=56).verdict()
    assert (verdict.target_met, verdict.enough, verdict.plan) == (False, "marginal", None)
    assert verdict.gpus_needed.high == 12


def test_a_gain_that_starves_the_largest_jobs_counts_for_nothing(site):
    # Under first fit, small jobs that overlap keep one GPU busy all day, and the large job waits behind them.
    waits = {1: 0.6, 2: 0.1, 3: 0.35, 5: 0.1}
    small = [Job(n / 2, waits.get(n, 0), 0.75 if n else 1, 1, "bo") for n in range(44)]
    large = [Job(0.25, 0.75 + n / 40, 1 / 40, 2, "cy") for n in range(4)]
    model = replayable(site([*small, *large], {"a": (2, None)})._scope).model
    assert model.forecast([switching("firstfit")]).starves
    assert not model.forecast([switching("backfill")]).starves


def test_enough_gpus_come_with_how_few_would_do(site):
    verdict = site([Job(0, 0, 5, 4, f"u{n}") for n in range(4)], {"a": (32, 4)}).verdict()
    assert (verdict.enough, verdict.spare.gpus, verdict.spare.on_time_share) == ("yes", 16, 1)
    assert "16 could be lent, retired or not renewed" in verdict.headline.action


def test_a_history_with_no_start_times_cannot_tell(ingest_text):
    rows = "".join(f"{n},{1772409600 + n * 20000},3000,8,completed\n" for n in range(100))
    verdict = ingest_text(f"job_id,submitted_at,run_s,gpus,state\n{rows}", format="jobs-table").verdict()
    assert (verdict.enough, verdict.target_met) == ("unknown", None)
    assert "no start times" in verdict.headline.reason


@pytest.mark.parametrize(("days", "steady"), [(range(28), True), (range(0, 28, 7), False)])
def test_demand_is_steady_only_if_it_comes_day_after_day(site, days, steady):
    count = 4 if steady else 28
    jobs = [Job(0, 11.9 * (n // 2), 11.9, 4, f"u{n}", days=days) for n in range(count)]
    verdict = site(jobs, {"a": (8, 4)}, days=28).verdict()
    assert (verdict.enough, verdict.allocated_share > 0.9) == ("no", True)
    assert ("Demand is steady" in verdict.headline.action) == steady


def test_keeping_the_gpus_gives_the_recorded_share_though_the_size_assumes_a_fix(site):
    jobs = [(0, 2 * turn, 2, 4) for turn in range(4)]
    fleet = site(jobs, {"a": (8, 4)}, toml="[pools.a]\nmax_jobs_per_user = 1\n")
    verdict, chosen = fleet.verdict(), fleet.plan(purchase=1000).choice(new=None)
    assert verdict.gpus_needed.assumes == ("user_limits",)
    assert chosen.options.filter(option="keep")["on_time_share"].item() == verdict.on_time_share == 0.25
    assert "and lift the per-user limits" in chosen.summary
    assert "the share stops near 25%" in fleet.explore().panel("what_if").sentence


def test_jobs_that_give_up_before_and_after_a_change_are_no_gain(site):
    """Two 4-GPU jobs give up each day, with 4 GPUs or 5. The fifth GPU starts one of the two small jobs."""
    jobs = [(0, 0, 10, 4, "ann"), (1, 9, 10, 1, "bo"), (2, 8, 10, 1, "cy"), *[(3, 2, None, 4, "ann")] * 2]
    model = replayable(site(jobs, {"a": (4, 1)}, days=21)._scope).model
    assert (model.share(), model.share(gpus=5)) == pytest.approx((1 / 3, 2 / 3))


@pytest.mark.parametrize(("wait", "expected"), [(2, ("no", "capacity")), (3, ("unknown", "unknown"))])
def test_without_hosts_a_job_that_starts_as_another_ends_is_not_taken_for_held(site, wait, expected):
    """Each node of 4 GPUs holds a job of 3, so the 2 GPUs that are free are of no use to a job of 2."""
    jobs = [Job(0, 0, 2, 3), Job(0, 0, 2, 3, "bo"), Job(0.001, wait - 0.001, 1, 2, "cy"), *ON_TIME]
    assert answer(site(jobs, {"a": (8, 4)}).verdict()) == expected


def test_gpus_that_another_pool_needs_are_not_to_be_retired(site):
    lender = [job._replace(pool="b") for job in ON_TIME]
    verdict = site([*SHORT, *lender], {"a": (8, 4), "b": (16, 4)}).verdict()
    assert answer(verdict) == ("yes", "pool_walls")
    assert verdict.pools[1].headline.action.endswith("could be lent to a.")


def test_one_held_job_on_a_full_pool_does_not_hide_the_shortage(site):
    held = Job(-3, 2, 1, 4, "early", days=range(1))
    verdict = site([held, (0, 0, 12, 4, "ann"), (0, 12, 12, 4, "bo")], {"a": (4, 4)}, days=40).verdict()
    assert (verdict.enough, verdict.gpus_needed.high) == ("no", 8)
