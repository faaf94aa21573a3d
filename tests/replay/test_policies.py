"""Schedules small enough to work out on paper."""

import numpy as np
import pytest

from gpukit._replay import changes as what_ifs
from gpukit._replay.simulate import replay
from gpukit._replay.world import Cluster, Limit, Nodes, Spells, Workload


def simulate(workload, cluster, pool=0):
    """When each job starts."""
    return workload.queued_s + replay(workload, cluster, pool).wait_s


def starts(jobs, nodes, *steps, columns=None, **settings):
    """`jobs` are (queued, run, GPUs)."""
    nodes = nodes if isinstance(nodes, Nodes) else Nodes.of(nodes)
    world = Workload.of(*zip(*jobs, strict=True), **columns or {}), Cluster(nodes, **settings)
    return simulate(*what_ifs.apply([what_ifs.Change.of("test", *steps)], *world)).tolist()


BLOCKED = [(0, 100, 4), (1, 10, 8), (2, 500, 4), (3, 50, 4)]


@pytest.mark.parametrize("placement", ["packed", "anywhere"])
@pytest.mark.parametrize(
    ("policy", "expected"),
    [("fifo", [0, 100, 110, 110]), ("backfill", [0, 100, 110, 3]), ("firstfit", [0, 502, 2, 100])],
)
def test_policies_differ_behind_a_blocked_job(policy, expected, placement):
    assert starts(BLOCKED, [8], policy=policy, placement=placement) == expected


def test_backfill_goes_by_the_time_limit():
    assert starts(BLOCKED, [8], columns={"limit_s": [100, 10, 500, 200]}) == [0, 100, 110, 110]


def test_a_reservation_holds_whole_nodes_but_not_the_others():
    jobs = [(0, 100, 6), (0, 900, 7), (1, 10, 4), (2, 500, 1), (3, 500, 1)]
    assert starts(jobs, [8, 8]) == [0, 0, 100, 2, 100]


def test_deeper_backfill_keeps_nodes_for_the_second_waiting_job_too():
    jobs = [(0, 100, 8), (0, 200, 4), (1, 500, 8), (2, 10, 8), (3, 900, 4)]
    assert starts(jobs, [8, 8], reservations=1) == [0, 0, 100, 600, 3]
    assert starts(jobs, [8, 8], reservations=8) == [0, 0, 100, 200, 210]


def test_fair_share_serves_the_lighter_user_first():
    jobs, owners = [(0, 1000, 1), (1, 10, 1), (2, 10, 1)], {"user": [0, 0, 1]}
    assert starts(jobs, [1], columns=owners, policy="backfill") == [0, 1000, 1010]
    assert starts(jobs, [1], columns=owners, policy="fairshare") == [0, 1010, 1000]


def test_spreading_fragments_what_packing_leaves_whole():
    jobs = [(0, 100, 1), (0, 100, 1), (1, 10, 8)]
    assert starts(jobs, [8, 8], placement="packed")[2] == 1
    assert starts(jobs, [8, 8], placement="spread")[2] == 100
    assert starts(jobs, [8, 8], what_ifs.configure(placement="anywhere"), placement="spread")[2] == 1


def test_cpus_strand_gpus_but_not_for_a_leaner_job():
    jobs, nodes = [(0, 100, 1), (1, 10, 1), (1, 10, 1)], Nodes.of([8], cpus=64)
    assert starts(jobs, nodes, columns={"cpus": [60, 8, 4]}) == [0, 100, 1]
    neighbour = Spells.of([0], [-5], [40], cpus=64)
    assert starts(jobs[:1], nodes, columns={"cpus": 1}, neighbours=neighbour) == [40]


def test_sevenths_fill_a_card():
    assert starts([(0, 10, 1 / 7)] * 8, [1]) == [0] * 7 + [10]


def test_a_job_at_its_limit_blocks_nobody():
    jobs, limits = [(0, 100, 1), (1, 10, 1), (2, 10, 1)], (Limit((0,), "jobs", 1, each="user"),)
    assert starts(jobs, [8], columns={"user": [0, 0, 1]}, policy="fifo", limits=limits) == [0, 100, 2]


def test_a_quota_binds_all_its_users_and_nobody_else():
    jobs, columns = [(0, 100, 4), (1, 10, 4), (2, 10, 4)], {"user": [0, 1, 2], "role": [0, 1, 2]}
    assert starts(jobs, [16], columns=columns, limits=(Limit((0, 1), "gpus", 4),)) == [0, 100, 2]
    assert starts(jobs, [16], columns=columns, limits=(Limit((0, 1), "gpus", 8),)) == [0, 1, 2]


@pytest.mark.parametrize("policy", ["fifo", "backfill", "fairshare", "firstfit"])
def test_a_higher_tier_goes_first_whatever_its_use(policy):
    jobs, columns = [(0, 1000, 1), (1, 10, 1), (2, 10, 1)], {"user": [0, 1, 0], "qos": [2, 3, 2]}
    assert starts(jobs, [1], columns=columns, policy=policy, tiers={2: 1}) == [0, 1010, 1000]


def test_preemptible_work_holds_nobody_up():
    started = starts([(0, 100, 1), (1, 10, 1)], [1], columns={"qos": [1, 2]}, preemptible=frozenset([1]))
    assert np.isnan(started[0]) and started[1] == 1


def test_a_long_wait_outweighs_fair_share():
    jobs, users = [(0, 1000, 1), (1, 10, 1), (990, 10, 1)], {"user": [0, 0, 1]}
    assert starts(jobs, [1], columns=users, policy="fairshare") == [0, 1010, 1000]
    assert starts(jobs, [1], columns=users, policy="fairshare", max_age_s=900) == [0, 1000, 1010]


def test_a_job_that_gives_up_takes_no_gpus():
    jobs = [(0, 100, 1), (1, 500, 1), (2, 10, 1)]
    assert starts(jobs, [1], columns={"give_up_s": [np.inf, 50, np.inf]}) == [0, np.inf, 100]
    assert starts(jobs, [2], columns={"give_up_s": [np.inf, 50, np.inf]}) == [0, 1, 100]


def test_a_job_that_never_fits_blocks_nobody():
    assert starts([(0, 10, 16), (1, 10, 1)], [8], policy="fifo") == [np.inf, 1]


def test_overlapping_outages_and_a_late_delivery():
    settings = {
        "outages": Spells.of([0, 0], [0, 20], [50, 70], gpus=8),
        "absences": Spells.of([1], [-np.inf], [200], gpus=8),
    }
    jobs = [(5, 500, 8), (6, 10, 8)]
    assert starts(jobs, [8, 8], **settings) == [70, 200]
    assert starts(jobs, [8, 8], what_ifs.restore_nodes, **settings) == [5, 200]
    assert starts(jobs, [8, 8], what_ifs.resize(0, 16), **settings) == [5, 70]


def test_latency_delays_the_start_and_holds_the_gpus():
    assert starts([(0, 10, 1), (0, 10, 1)], [1], latency_s=1) == [1, 12]


def test_pools_are_walled_until_merged():
    jobs, nodes = [(0, 10, 8), (0, 10, 8)], Nodes.of([8, 8], pool=[0, 1])
    assert starts(jobs, nodes) == [0, 10]
    assert starts(jobs, nodes, *what_ifs.merging(into=0).steps) == [0, 0]


@pytest.mark.parametrize(("gpus", "expected"), [(8, [0, 10, 20]), (20, [0, 0, 10]), (24, [0, 0, 0])])
def test_resizing(gpus, expected):
    assert starts([(0, 10, 8)] * 3, [8, 8], what_ifs.resize(0, gpus)) == expected


def test_shorter_smaller_and_faster_jobs():
    jobs = [(0, 100, 8), (0, 100, 8)]
    assert starts(jobs, [8], what_ifs.shorten(np.array([0.25, 0]))) == [0, 75]
    assert starts(jobs, [8], what_ifs.speed_up(2)) == [0, 50]
    assert starts(jobs, [8], what_ifs.shrink(np.array([1, 2]))) == [0, 0]


@pytest.mark.parametrize("growth", [-0.5, 0.2, 1, 2.5])
def test_growth_scales_jobs_and_gpu_hours(growth):
    random = np.random.default_rng(1)
    workload = Workload.of(random.uniform(0, 3e6, 2000), random.lognormal(8, 1, 2000), 1)
    grown, _ = what_ifs.grow(growth)(workload, Cluster(Nodes.of([8])))
    assert len(grown) == 2000 * (1 + growth)
    assert grown.run_s.sum() == pytest.approx(workload.run_s.sum() * (1 + growth), rel=0.02)
