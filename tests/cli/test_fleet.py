"""What `Fleet` makes of its arguments, and of a user's SQL."""

import polars as pl
import pytest

from gpukit import GpukitError

JOBS = """job_id,user_name,pool,hosts,submitted_at,started_at,ended_at,gpus,state
1,ann,a,n1,2026-03-01 10:00,2026-03-01 10:00,2026-03-01 11:00,1,completed
2,ann,b,n2,2026-03-05 10:00,2026-03-05 10:00,2026-03-05 12:00,2,completed
3,1001,b,n3,2026-03-06 10:00,2026-03-06 10:00,,4,failed
"""


@pytest.fixture
def jobs(ingest_text):
    return ingest_text(JOBS, "jobs.csv")


@pytest.mark.parametrize("filters", [{"pool": "a"}, {"until": "2026-03-02"}, {"host": "n1"}])
def test_views_with_nothing_to_select_by_follow_the_selected_jobs(jobs, filters):
    chosen = jobs.where(**filters)
    assert chosen.sql("select user_name, allocated_gpu_hours from user_usage").rows() == [("ann", 1)]
    assert chosen.sql("select job_id, host from job_hosts").rows() == [("1", "n1")]


def test_a_finished_job_with_no_end_has_unknown_gpu_hours(jobs):
    hours = jobs.sql("select allocated_gpu_hours from job_usage order by job_id")
    assert hours.to_series().to_list() == [1, 4, None]


def test_a_filter_takes_any_collection_but_not_an_empty_one(jobs):
    for users in (pl.Series(["1001", "bob"]), {"1001"}, 1001):
        assert jobs.where(user=users).sql("select job_id from jobs").item() == "3"
    with pytest.raises(GpukitError, match="`host` lists no names"):
        jobs.where(host=[])


def test_a_list_of_paths_gets_advice(fleet):
    with pytest.raises(GpukitError, match=r"ingest\(\*paths\)"):
        fleet.ingest(["a.csv"])


@pytest.mark.parametrize(
    "value",
    [
        "'infinity'::timestamptz",
        "'-infinity'::date",
        "'12345-01-01'::timestamp",
    ],
)
def test_a_value_that_python_cannot_hold_is_explained(fleet, value):
    with pytest.raises(GpukitError, match="Cast that column to varchar"):
        fleet.sql(f"select {value}")


def test_times_of_every_type_and_missing_ones_pass(fleet):
    types = ("date", "timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns", "timestamptz")
    columns = ", ".join(f"day::{kind}" for kind in types)
    frame = fleet.sql(f"select {columns} from (values ('2026-03-01'), (null)) days(day)")
    assert [moment.day for moment in frame.row(0)] == [1] * len(types)
