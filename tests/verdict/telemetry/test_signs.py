import numpy as np
import polars as pl
from pytest import approx

from gpukit._verdict.stalls import ranked
from tests.verdict.telemetry.lab import Sites

sites = Sites()


@sites.given(lambda lab: [lab.run(3.3 * turn, 3.3 * (turn + 1)) for turn in range(5)])
def test_a_healthy_site_shows_no_sign(seen):
    assert not seen.signs


@sites.given(lambda lab: lab.run(0, 10, gpu={"util_pct": lambda hours: np.resize([95.0, 95, 5], len(hours))}))
def test_a_sawtooth_with_calm_hosts_points_to_remote_files(seen):
    assert seen.signs["sawtooth"].concerned == (seen.made,)
    assert "network file system" in seen.signs["sawtooth"].advice


@sites.given(
    lambda lab: lab.run(0, 10, gpu={"throttle_reasons": 4}, only={("a", "3"): {"throttle_reasons": 64}})
)
def test_throttling_counts_heat_but_not_the_power_cap(seen):
    sign = seen.signs["throttling"]
    assert (sign.concerned, sign.gpu_hours) == (("a:3",), approx(10))


def comings_and_goings(lab):
    for host, gpu, start, end in [
        ("a", "0", 0, 10),
        ("a", "1", 0, 6.5),
        ("b", "0", 0, 3),
        ("b", "1", 1.5, 3),
    ]:
        lab.gpu(start, end, host, gpu, util_pct=90)
    lab.add("_gpu_events", [2], "c", gpu="7", kind="lost")


@sites.given(comings_and_goings)
def test_a_gpu_vanishes_but_a_host_that_stops_or_gains_one_does_not(seen):
    sign = seen.signs["vanished_gpu"]
    assert (sign.concerned, sign.gpu_hours) == (("c:7", "a:1"), approx(3.5))


@sites.given(
    lambda lab: [lab.job(0, 1, state=s) for s in ["out_of_memory"] * 3 + ["node_fail"] + ["completed"] * 6]
)
def test_jobs_that_ended_badly(seen):
    assert "30.0%" in seen.signs["out_of_memory"].summary
    assert seen.signs["failed_work"].gpu_hours == approx(16)


@sites.given(lambda lab: [lab.job(24 * day, 24 * day + 2 + (day > 34), name="nightly") for day in range(50)])
def test_repeated_jobs_that_slowed_down(seen):
    assert seen.signs["slower_jobs"].concerned == ("nightly",)


def small_jobs(lab):
    unfit = {"d": (10, 30_000, 3), "e": (60, 4000, 3), "f": (10, 4000, 0.4)}
    for host, (util, memory, hours) in (dict.fromkeys("abc", (10, 4000, 3)) | unfit).items():
        lab.gpu(0, hours, host, util_pct=util, mem_used_mib=memory)
        lab.job(0, hours, (host,), gpus=1, job_id=host)


@sites.given(small_jobs)
def test_mig_candidates_are_small_in_both_use_and_memory(seen):
    assert set(seen.signs["mig_candidates"].concerned) == set("abc")
    assert set(seen.signs["low_use_jobs"].concerned) == set("abcd")


def test_names_that_lose_the_same_go_in_order_however_their_hours_add_up():
    rows = pl.DataFrame({"job_id": ["b", "b", "a", "c"], "lost_hours": [0.1, 0.2, 0.3, 0.4]})
    assert ranked(rows, "job_id") == ("c", "a", "b")
