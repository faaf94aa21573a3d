import random

import pytest
from pytest import approx

from gpukit._errors import MissingDataError
from gpukit._measures.allocation import allocation, capacity_warnings, over_capacity, pool_hours
from gpukit._measures.demand import demand_curve, levels
from gpukit._measures.headroom import headroom
from gpukit._measures.spans import previous, window
from gpukit._planning.equivalents import equivalent_hours


def hourly(first, last):
    """Jobs that keep four GPUs full."""
    return [(hour, hour, hour + 1, 4) for hour in range(first, last)]


def test_jobs_and_dated_capacity_are_clipped_to_the_period(logs):
    logs.capacity(4, since="2026-01-01")
    logs.capacity(8, since="2026-01-05T10:00")
    logs.jobs((0, 0, 8, 2), (0, 12, 30, 4), (0, 0, 30, 0))
    held = allocation(logs.scope(since=5, until=15))
    assert (held.installed_gpu_hours, held.allocated_gpu_hours) == (5 * 4 + 5 * 8, 3 * 2 + 3 * 4)
    assert (held.pending_gpu_hours, held.gpus, held.availability_share) == (7 * 4, 8, None)


def test_pools_weigh_by_gpu_hours_and_a_quiet_pool_shares_the_period(logs):
    logs.capacity(90, "big")
    logs.capacity(10, "small")
    logs.jobs((0, 0, 10, 90, {"pool": "big"}), (4, 4, 5, 10, {"pool": "small"}))
    held = allocation(logs.scope())
    assert held.pools["allocated_share"].to_list() == approx([1, 0.1])
    assert held.allocated_share == approx(0.91)


def test_the_ragged_ends_of_an_export_do_not_dilute_the_share(logs):
    logs.capacity(5)
    logs.jobs((-2000, -1000, 500, 1), *hourly(0, 100))
    scope = logs.scope()
    assert (window(scope).since, window(scope).until) == (logs.at(1), logs.at(99))
    assert allocation(scope).allocated_share == approx(1)


def test_the_hole_between_two_exports_is_a_gap_and_not_idle(logs):
    logs.capacity(4)
    logs.jobs(*hourly(0, 96), *hourly(960, 1056))
    scope = logs.scope()
    assert allocation(scope).allocated_share == approx(1)
    assert demand_curve(scope, "day").data["allocated_gpus"].to_list() == [4] * 4 + [None] * 36 + [4] * 4


def test_outages_are_merged_and_clipped_and_only_gpu_hosts_count(logs):
    logs.capacity(12, gpus_per_node=4)
    logs.jobs(
        (0, 0, 20, 4, {"hosts": "gpu1"}), (0, 0, 1, 4, {"hosts": "gpu2"}), (0, 0, 1, 0, {"hosts": "cpu1"})
    )
    logs.outages(("gpu2", 2, 6), ("gpu2", 4, 8), ("gpu3", 18, None), ("cpu1", 2, 9), ("login", 0, 9))
    held = allocation(logs.scope())
    assert held.available_gpu_hours == 240 - 4 * (6 + 2)
    assert held.availability_share == approx(208 / 240)


def test_a_host_filter_takes_its_part_of_the_pool_and_of_each_job(logs):
    logs.capacity(12, gpus_per_node=4)
    logs.jobs((0, 0, 5, 8, {"hosts": "n[1-2]"}), (0, 0, 10, 4, {"hosts": "n3"}))
    held = allocation(logs.scope(host="n1"))
    assert (held.installed_gpu_hours, held.allocated_gpu_hours) == (40, 20)


def test_a_host_of_unknown_size_has_its_jobs_hours_and_no_share(logs):
    logs.capacity(12)
    logs.jobs((0, 0, 5, 8, {"hosts": "n[1-2]"}), (0, 0, 10, 4, {"hosts": "n3"}))
    held = allocation(logs.scope(host="n1"))
    assert (held.installed_gpu_hours, held.allocated_gpu_hours, held.allocated_share) == (None, 20, None)


def test_pool_samples_weigh_by_time_and_a_gap_is_capped(logs):
    sizes = {0: 8, 1: 8, 2: 8, 3: 4, 50: 2, 51: 2}
    logs.samples("pools", [(hour, {"capacity_gpus": 8, "allocated_gpus": n}) for hour, n in sizes.items()])
    held = allocation(logs.scope())
    assert (held.hours, held.installed_gpu_hours, held.allocated_gpu_hours) == (8, 64, 24 + 3 * 4 + 4)
    assert held.pending_gpu_hours is None


def test_allocation_above_capacity_is_a_warning_for_that_pool_alone(logs):
    logs.capacity(4, "a")
    logs.capacity(4, "b")
    logs.jobs(
        (0, 0, 10, 4, {"pool": "a"}),
        (2, 2, 4, 3, {"pool": "a"}),
        (0, 0, 5, 4, {"pool": "b"}),
        (0, 5, 9, 4, {"pool": "b"}),
    )
    scope = logs.scope()
    assert [row[1:] for row in over_capacity(scope).data.rows()] == [("a", approx(0.2), 3, approx(0.15))]
    assert "pool a held more GPUs" in capacity_warnings(scope)[0]
    assert capacity_warnings(scope.narrow(since=logs.at(5))) == []


def test_curves_equal_a_count_made_hour_by_hour(logs):
    rng = random.Random(7)
    jobs = []
    for _ in range(19):
        submitted, wait, run = rng.randrange(60), rng.randrange(9), rng.randrange(1, 30)
        jobs.append(
            (
                submitted,
                submitted + wait,
                submitted + wait + run,
                rng.choice([0.5, 1, 8]),
                {"pool": rng.choice("ab")},
            )
        )
    logs.jobs(*jobs)
    scope = logs.scope(since=10, until=57)
    hours = range(10, 57)
    expected = {
        "allocated_gpus": [sum(job[3] for job in jobs if job[1] <= hour < job[2]) for hour in hours],
        "demand_gpus": [sum(job[3] for job in jobs if job[0] <= hour < job[2]) for hour in hours],
        "wanted_gpus": [
            sum(job[3] for job in jobs if 0 <= hour - job[0] < job[2] - job[1]) for hour in hours
        ],
    }
    curve = demand_curve(scope, "hour", measures=("allocated", "pending", "wanted")).data
    for name, counted in expected.items():
        assert curve[name].to_list() == counted
    for name in ("allocated_gpus", "wanted_gpus"):
        highest_first = sorted(expected[name], reverse=True)
        ranked = levels(scope, name.removesuffix("_gpus")).reached(*(point / 100 for point in range(101)))
        assert ranked.to_list() == [highest_first[min(46, 47 * point // 100)] for point in range(101)]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
@pytest.mark.parametrize("period", [{}, {"since": "2026-01-05 07:00", "until": "2026-01-07"}])
def test_totals_curves_and_headroom_count_the_same_gpu_hours(logs, zone, period):
    rng = random.Random(3)
    jobs = []
    for _ in range(120):
        submitted, wait, run = rng.uniform(0, 70), rng.expovariate(1), rng.expovariate(0.5)
        times = [submitted + wait, submitted + wait + run] if rng.random() < 0.9 else [None, submitted + wait]
        jobs.append((submitted, *times, rng.choice([1 / 7, 1, 8]), {"pool": rng.choice("ab")}))
    logs.capacity(16, "a")
    logs.jobs(*jobs)
    scope = logs.scope(zone=zone).narrow(**period)
    since, until = ((end - logs.at(0)).total_seconds() / 3600 for end in vars(window(scope)).values())
    ran = [job for job in jobs if job[1] is not None]
    held = approx(sum(job[3] * max(min(job[2], until) - max(job[1], since), 0) for job in ran))
    curve = demand_curve(scope, "hour").data
    assert allocation(scope).allocated_gpu_hours == held
    assert curve["allocated_gpus"].dot(curve["hours"]) == held
    assert headroom(scope).served_gpu_days * 24 == held


def test_days_are_the_sites_own_across_a_change_of_clock(logs):
    logs.capacity(4)
    logs.jobs((1400, 1400, 1600, 2))
    days = demand_curve(logs.scope(zone="America/Chicago"), "day").data
    assert {ts.hour for ts in days["ts"]} == {0}
    assert 23 in days["hours"].to_list()
    assert set(days["allocated_gpus"]) == {2}


@pytest.mark.parametrize(
    ("since", "until", "earlier"),
    [("2026-03-01", "2026-04-01", "2026-02-01"), ("2026-03-09", "2026-03-16", "2026-03-02")],
)
def test_the_previous_period_keeps_to_the_calendar(logs, since, until, earlier):
    logs.jobs((0, 0, 1, 1))
    scope = logs.scope(zone="America/Chicago")
    assert previous(scope.narrow(since=since, until=until)) == scope.narrow(since=earlier, until=since)


def test_a_mixed_fleet_is_stated_in_reference_gpus_and_an_unknown_card_is_not_guessed(logs):
    models = {"a": "NVIDIA A100-SXM4-80GB", "h": "NVIDIA H100 80GB HBM3", "x": "Mystery 9000"}
    for pool, model in models.items():
        logs.capacity(16 if pool == "a" else 8, pool, gpu_model=model)
    logs.site += "[catalogue.gpus.h100-sxm]\nequivalent = 2.5\n"
    logs.jobs(*((0, 0, 10, 4, {"pool": pool}) for pool in models))
    scope = logs.scope()
    reference, pools = equivalent_hours(scope, pool_hours(scope).data)
    assert reference == "a100-sxm-80gb"
    assert pools["allocated_equivalent_hours"].to_list() == [40, 100, None]


def test_jobs_with_no_gpu_count_name_the_way_out(logs):
    logs.table(
        "jobs", [{"job_id": 1, "submitted_at": logs.at(0), "started_at": logs.at(0), "ended_at": logs.at(1)}]
    )
    with pytest.raises(MissingDataError, match="--gpus-per-node"):
        allocation(logs.scope())
