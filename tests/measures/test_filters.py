"""Filters by account, QOS, size, state, host and GPU model."""

import json

import numpy as np
import pytest

from gpukit._errors import UsageError
from gpukit._measures.inventory import filter_notes, filter_values


@pytest.fixture
def site(logs):
    logs.capacity(16)
    logs.jobs(
        (0, 0, 2, 0.5, {"account": "bio", "qos": "normal", "hosts": "a"}),
        (0, 2, 4, 4, {"account": "bio", "qos": "high", "hosts": "b", "state": "failed"}),
        (0, 4, 6, 8, {"account": "chem", "qos": "normal", "hosts": "a"}),
        (0, None, 3, 8, {"account": "math", "qos": "normal"}),
    )
    rows = [(hour + 0.5, {"host": host, "gpu": 0, "util_pct": 50}) for hour in range(6) for host in "ab"]
    logs.samples("gpu", rows)
    logs.scope()
    return logs.fleet


@pytest.mark.parametrize(
    ("filters", "jobs", "gpu_hours", "samples"),
    [
        ({"account": ["bio", "math"]}, "124", 9, 4),
        ({"qos": "normal", "account": "bio"}, "1", 1, 2),
        ({"size": [1, "5-8"]}, "134", 17, 4),
        ({"size": "4+"}, "234", 24, 4),
        ({"state": "FAILED"}, "2", 8, 2),
    ],
)
def test_job_filters_reach_jobs_allocation_and_samples(site, filters, jobs, gpu_hours, samples):
    chosen = site.where(**filters)
    assert "".join(chosen.sql("select job_id from jobs order by all")["job_id"]) == jobs
    assert chosen.allocation().select("allocated_gpu_hours", "installed_gpu_hours").row(0) == (gpu_hours, 96)
    assert len(chosen.sql("from gpu_samples")) == samples


@pytest.mark.parametrize("filters", [{"account": "boi"}, {"qos": "hi"}, {"state": "fail"}, {"size": "big"}])
def test_a_mistyped_filter_is_an_error(site, filters):
    with pytest.raises(UsageError, match=next(iter(filters))):
        site.where(**filters)


def test_a_host_filter_counts_the_jobs_that_never_ran(site):
    chosen = site.where(host="a")
    assert chosen.waits().select("jobs", "hostless_jobs").row(0) == (2, 1)
    assert "leaves out 1 such job" in filter_notes(chosen._scope)[0]
    assert filter_values(chosen._scope, ["size"])["size"] == ["1", "3-4", "5-8"]


def test_numpys_numbers_serve_as_arguments(site):
    share, level = np.float64(0.8), np.float64(25)
    assert site.headroom(availability=share, margin=share).equals(site.headroom(availability=0.8, margin=0.8))
    assert site.waits(percentiles=[level])["p25_wait_s"].item() == pytest.approx(3600)


def test_any_percentile_of_the_wait(site):
    waits = site.waits(percentiles=[25, 99.5])
    assert waits.select("p25_wait_s", "p90_wait_s", "p99_5_wait_s").row(0) == pytest.approx(
        (3600, 12960, 14328)
    )


def test_a_gpu_model_is_listed_once_and_selects_all_its_spellings(logs):
    spelled = {"p": "NVIDIA A100-SXM4-40GB", "q": "a100_sxm_40", "r": "NVIDIA A100-SXM4-80GB"}
    for pool, model in spelled.items():
        logs.capacity(4, pool, gpu_model=model)
    logs.jobs(*((0, 0, 1, 1, {"queue": pool, "gpu_model": "a100"}) for pool in spelled))
    assert filter_values(logs.scope(), ["gpu_model"])["gpu_model"] == [spelled["p"], spelled["r"]]
    chosen = logs.fleet.where(gpu_model=spelled["p"])
    assert chosen.sql("select pool from jobs order by all")["pool"].to_list() == ["p", "q"]


def test_a_model_that_the_catalogue_lacks_can_be_declared(logs):
    logs.site += """[catalogue.gpus.z9]
names = ["Acme Z9", "gpu_z"]
tdp_w = 1000
[prices]
power_per_kwh = 1
pue = 1
gpus.z9 = { purchase = 0, host_w = 0 }
"""
    logs.jobs(
        (0, 0, 10, 1, {"queue": "p", "gpu_model": "Acme Z9"}),
        (0, 0, 10, 1, {"queue": "q", "gpu_model": "gpu_z"}),
    )
    logs.scope()
    assert logs.fleet.usage("gpu_model").select("gpu_model", "charge").rows() == [("Acme Z9", 20)]


def test_commands_take_filters_and_the_view_saved_from_a_notebook(site, cli):
    def hours(*options):
        done = cli("usage", "--db", site.path, "--json", *options)
        return json.loads(done.stdout)[0]["gpu_hours"], done.stderr

    assert hours("--size", "1", "--size", "4", "--state", "failed")[0] == 8
    view = site.explore()
    view.set(account="bio", until="2026-01-05T03:00", assume={"target.wait_minutes": 60})
    view.save()
    total, said = hours()
    assert total == 25 and "target.wait_minutes = 60" in said and "bio" not in said
    total, said = hours("--saved", "--qos", "high")
    assert total == 4 and "bio" in said
