from dataclasses import replace

import pytest
from pytest import approx

from gpukit._errors import MissingDataError, UsageError
from gpukit._measures.demand import daily_jobs, is_steady, levels
from gpukit._measures.headroom import headroom
from gpukit._measures.waits import wait_summary, waits, waits_over_time

ANA, BO = {"user_name": "ana"}, {"user_name": "bo"}


@pytest.fixture
def queue(logs):
    logs.jobs(
        (0, 0.5, 1.5, 1, ANA),  # on time, just
        (0, 0, 2, 1, ANA),
        (0, 4, 8, 8, BO),
        (0, None, 3, 2, BO),  # given up late
        (1, None, 1.25, 2, BO),  # given up early
        (2, None, None, 4, BO),  # still pending at hour 8
        (0, 7, 8, 0, ANA),
        (0, 7, 8, None, ANA),
    )
    return logs.scope()


def test_on_time_is_weighed_three_ways_with_censored_waits_beside_it(queue):
    waited = wait_summary(queue)
    assert (waited.jobs, waited.mean_wait_s, waited.median_wait_s) == (3, 1.5 * 3600, 1800)
    shares = (waited.on_time_share, waited.on_time_gpu_share, waited.on_time_gpu_hour_share)
    assert shares == approx((2 / 3, 2 / 10, 3 / 35))
    assert (waited.pending_jobs, waited.abandoned_jobs, waited.unknown_gpu_jobs) == (1, 2, 1)
    assert waited.strict_on_time_share == approx(2 / 5)
    assert "1 job still pending and 2 jobs cancelled" in waited.censored


def test_waits_group_and_take_another_target(queue):
    assert waits(queue, "size").data.drop_nulls("size").select("size", "jobs").rows() == [
        ("1", 2),
        ("2", 0),
        ("3-4", 0),
        ("5-8", 1),
    ]
    assert waits(queue, "user").data.select("user_name", "on_time_share").rows() == [("ana", 1), ("bo", 0)]
    assert wait_summary(replace(queue, assumed={"target.wait_minutes": 240})).on_time_share == 1
    with pytest.raises(UsageError, match="Did you mean 'week'"):
        waits(queue, "weak")


def test_a_trend_follows_the_sites_days_and_skips_survivors_from_before_the_export(logs):
    logs.jobs((-900, 0, 2, 1), *((hour, hour, hour + 1, 1) for hour in range(200)))
    unit, (days, _) = waits_over_time(logs.scope(zone="Asia/Kolkata"), None)
    assert unit == "day"
    assert days["jobs"].to_list()[:2] == [19, 24]
    assert days["mean_wait_s"].max() == 0


def test_headroom_adds_backlog_and_abandoned_work_and_gives_a_range(logs):
    logs.capacity(10)
    logs.jobs(
        (0, 0, 240, 5, ANA),  # 50 GPU-days served
        (200, 240, 288, 2, BO),  # 4 in the backlog at the end
        (24, None, 30, 3, BO),  # 6 abandoned, at its owner's two days
        (24, None, 24.1, 3, BO),
    )
    scope = logs.scope(since=0, until=240)
    room = headroom(scope)
    assert (room.served_gpu_days, room.backlog_gpu_days, room.abandoned_gpu_days) == approx((50, 4, 6))
    assert (room.low_gpu_days, room.high_gpu_days, room.usual_gpu_days) == approx((20, 30, 75))
    assert not room.measured
    assert room.weeks["headroom_gpu_days"].to_list() == approx([59.5 - 35 - 6])

    grown = headroom(scope, availability=1, growth=0.5, margin=0.2)
    assert (grown.headroom_gpu_days, grown.spare_gpu_days, grown.spare_gpus) == approx((10, -8, -0.8))
    with pytest.raises(UsageError, match="availability"):
        headroom(scope, availability=85)


def test_an_assumed_availability_is_never_less_than_jobs_held(logs):
    logs.capacity(100)
    logs.jobs((0, 0, 24, 88))
    scope = logs.scope()
    room = headroom(scope)
    assert (room.low_gpu_days, room.high_gpu_days) == approx((0, 2))
    assert room.availability_share == approx(0.89)


def test_replicas_that_fill_an_inference_pool_are_no_shortage(logs):
    logs.capacity(8, "serve")
    logs.capacity(8, "train")
    logs.site += "[pools.serve]\nworkload = 'inference'\n"
    logs.jobs((0, 0, 24, 8, {"pool": "serve"}), (0, 0, 24, 1, {"pool": "train"}))
    scope = logs.scope()
    assert headroom(scope).pools["pool"].to_list() == ["train"]
    with pytest.raises(MissingDataError, match="inference pool"):
        headroom(scope.narrow(pool="serve"))


def test_the_peak_is_not_set_by_one_burst(logs):
    logs.capacity(6)
    logs.jobs((0, 0, 200, 2), (0, 0, 50, 6), (100, 100, 101, 100))
    scope = logs.scope()
    wanted = levels(scope)
    assert (wanted.mean, wanted.peak, *wanted.reached(0)) == (4, 8, 102)
    assert (wanted.met_share(4), wanted.met_share(8), wanted.used_share(4)) == approx((0.745, 0.995, 0.6275))
    assert daily_jobs(scope).drop("day").rows() == [(2, 200 * 3600), (1, 3600)]


def test_best_effort_jobs_are_reported_and_never_judged(logs):
    logs.site += "[target]\nbest_effort = ['scavenger']\n"
    logs.jobs((0, 0, 9, 1, {"qos": "normal"}), (0, 0, 9, 1), (0, 8, 9, 1, {"qos": "scavenger"}))
    logs.scope()
    by_qos = logs.fleet.waits(by="qos")
    assert by_qos.select("qos", "on_time_share").rows() == [("normal", 1), ("scavenger", 0), (None, 1)]
    view = logs.fleet.explore()
    headline = " ".join(view.panel("waits").chart.title.text)
    assert headline.startswith("100% of jobs") and "met in every" in headline
    assert view.panel("wait_groups", by="qos").chart.title.text == ["No QOS with many jobs misses the target"]
    assert view.panel("rules").data.filter(rule="Mean wait")["outcome"].item() == "ok"


def test_a_history_with_no_start_times_has_unknown_waits(logs):
    logs.jobs((0, None, 5, 1, {"state": "completed"}), (0, None, 9, 1))
    scope = logs.scope()
    with pytest.raises(MissingDataError, match="no start times"):
        logs.fleet.waits()
    assert scope.frame("from _never_run").is_empty()  # the cancelled job may have run too


def test_a_job_that_ran_with_no_start_time_is_neither_pending_nor_abandoned(logs):
    logs.jobs((0, 0, 9, 1), (0, None, 5, 1, {"state": "completed"}), (0, None, None, 1, {"state": "running"}))
    waited = wait_summary(logs.scope())
    assert (waited.pending_jobs, waited.abandoned_jobs, waited.strict_on_time_share) == (0, 0, 1)
    assert waited.unknown_wait_jobs == 2


def test_a_job_that_never_ran_would_last_as_long_as_its_owners_jobs_within_its_limit(logs):
    logs.jobs(
        (0, 0, 1, 1, ANA),
        (0, 0, 3, 1, ANA),
        (0, 0, 8, 1, BO),
        (0, None, 1, 1, ANA),
        (0, None, 1, 1, BO | {"time_limit_s": 3600}),
        (0, None, 1, 1, {"user_name": "cy"}),  # who has run nothing, so the pool's mean stands in
    )
    scope = logs.scope()
    estimates = scope.frame("from _never_run").sort("job_id")["estimated_run_s"]
    assert (estimates / 3600).to_list() == [2, 1, 4]


def test_a_job_that_never_ran_would_use_as_much_of_its_limit_as_its_owners_jobs(logs):
    short, long, longest = ({**ANA, "time_limit_s": hours * 3600} for hours in (2, 10, 24))
    logs.jobs((0, 0, 2, 1, short), (0, 0, 4, 1, long), (0, None, 1, 1, long), (0, None, 1, 1, longest))
    scope = logs.scope()
    estimates = scope.frame("from _never_run").sort("job_id")["estimated_run_s"]
    assert (estimates / 3600).to_list() == [4, 12]


def test_work_that_was_cancelled_and_sent_again_counts_once(logs):
    """Ana cancels two jobs and sends one again. Bo's next job comes an hour after he gave up."""
    logs.jobs(*[(0, None, 1, 1, ANA)] * 2, (1.05, 2, 6, 1, ANA), (0, None, 1, 1, BO), (2, 2, 5, 1, BO))
    scope = logs.scope()
    estimates = scope.frame("from _never_run").sort("job_id")["estimated_run_s"]
    assert (estimates / 3600).to_list() == [2, 2, 3]


@pytest.mark.parametrize(
    ("days", "at_once", "steady"), [(19, False, True), (19, True, False), (9, False, None)]
)
def test_a_full_pool_is_not_proof_of_steady_demand(logs, days, at_once, steady):
    logs.capacity(8)
    logs.jobs(*((0 if at_once else 24 * day, 24 * day, 24 * day + 24, 8) for day in range(days)))
    scope = logs.scope()
    assert logs.fleet.allocation()["allocated_share"].item() == 1
    assert is_steady(scope) is steady


def test_the_worst_served_user_is_drawn_among_many(logs):
    prompt = [(0, 0, 1, 1, {"user_name": f"u{user}"}) for user in range(25) for _ in range(61)]
    logs.jobs(*prompt, *[(0, 5, 6, 1, ANA)] * 60)
    logs.scope()
    chart = logs.fleet.explore().panel("waits", by="user").chart
    assert "ana's jobs" in chart.title.text[0]
    drawn = chart.to_dict()["hconcat"][1]["layer"][0]["encoding"]["y"]["scale"]["domain"]
    assert len(drawn) == 20 and "ana" in drawn
