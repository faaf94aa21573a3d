"""Tables written out here are made up."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from gpukit._errors import UnreadableError
from gpukit._formats import blocks

T0 = "2026-03-14 09:00:00"


def test_our_own_names_need_no_flag(read, sample):
    log = read(sample("jobs-table/made_up.csv"))
    assert log.rows("job_records", "job_id name state started_at gpus hosts") == [
        ("101", "sweep, lr=0.1", "completed", "2026-03-14 09:10:00", 16, ["gpu01", "gpu02"]),
        ("102", "eval", "cancelled", None, 1, None),
        ("103", "notebook", "running", "2026-03-14 09:20:30", 0.5, ["gpu03"]),
    ]
    pools = read(sample("pools-table/made_up.csv"))
    assert pools.rows("pool_samples", "ts pool capacity_gpus pending_gpus")[0] == (T0, "train", 64, 24)
    latency = read(sample("latency-table/made_up.csv"))
    assert latency.rows("latency_samples", "service p99_ms timeout_share")[1] == ("chat", 1900, 0.02)


def test_waits_and_run_times_stand_in_for_start_and_end(read):
    names = {"job_id": "id", "submitted_at": "at", "submit_wait_s": "wait", "run_s": "ran", "gpus": "n"}
    log = read("id,at,wait,ran,n\n1,1773478800,60,1-00:00:30,8\n2,1773478800,-1,-1,8\n", map=names)
    assert log.rows("job_records", "submitted_at started_at ended_at state") == [
        (T0, "2026-03-14 09:01:00", "2026-03-15 09:01:30", "unknown"),
        (T0, None, None, "pending"),
    ]


def test_a_start_of_zero_is_no_start_and_a_bad_time_is_rejected(read):
    log = read("job_id,submitted_at,started_at,gpus\n1,1773478800,0,1\n2,1773478800,soon,1\n,1773478800,,1\n")
    assert log.rows("job_records", "job_id started_at") == [("1", None)]
    assert log.rejects == {3: "started_at is 'soon', which is not a time", 4: "has no job_id"}


def test_gpus_from_nodes_and_never_zero_for_unknown(read):
    text = "job_id,submitted_at,node_count\n1,1773478800,2\n"
    assert read(text, gpus_per_node=4).rows("job_records", "gpus") == [8]
    assert read(text).rows("job_records", "gpus") == [None]
    assert "--gpus-per-node" in read(text).said


def test_as_a_german_spreadsheet_saves_it(read):
    text = 'Auslastung\r\n;;;\r\nZeit;GPU;"Last [%]";Speicher\r\n14.03.2026 10:00;0;97,5;"1,5 GiB"\r\n;;;\r\n'
    names = {"ts": "zeit", "util_pct": "Last", "mem_used_mib": "Speicher"}
    log = read(text.encode("utf-16"), map=names, timezone="Europe/Berlin")
    assert log.rows("gpu_samples", "ts gpu util_pct mem_used_mib") == [(T0, "0", 97.5, 1536)]
    assert not log.rejects


def test_a_table_with_no_header_or_no_device(read):
    log = read(f"{T0},10\n{T0},20\n", format="gpu-table", fields="ts,util_pct")
    assert log.rows("gpu_samples", "gpu util_pct") == [("0", 10), ("1", 20)]
    assert read("util_pct\n1\n2\n3\n", gpus_per_node=2).rows("gpu_samples", "gpu") == ["0", "1", "0"]


def test_a_share_in_a_percent_column_is_pointed_out(read):
    assert "0-1" in read("gpu,util_pct\n0,0.95\n1,1\n").said


def test_parquet_keeps_its_types(ingest_text, tmp_path):
    submitted = datetime(2026, 3, 14, 9, tzinfo=UTC)
    jobs = {"id": [7.0], "submitted_at": [submitted], "submit_wait_s": [90], "gpus": [4]}
    pl.DataFrame({**jobs, "run_s": [timedelta(hours=2)], "hosts": [["a", "b"]]}).write_parquet(tmp_path / "j")
    fleet = ingest_text((tmp_path / "j").read_bytes(), "jobs.parquet", map={"job_id": "id"})
    assert fleet.sql("select job_id, submit_wait_s, gpu_hours from jobs").rows() == [("7", 90, 8)]
    assert sorted(fleet.sql("from job_hosts")["host"]) == ["a", "b"]


def test_parquet_may_have_a_column_named_line(read, tmp_path):
    pl.DataFrame({"line": [7, 9], "gpu": [0, 1], "gpu_util": [40, 50]}).write_parquet(tmp_path / "gpus")
    assert read(tmp_path / "gpus").rows("gpu_samples", "line util_pct") == [(1, 40), (2, 50)]


def test_damaged_parquet_is_refused(read):
    with pytest.raises(UnreadableError, match="Parquet file is damaged"):
        read(b"PAR1" + bytes(100))


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        ({"util_pc": "level"}, "no column 'util_pc'. Did you mean 'util_pct'"),
        ({"util_pct": "levle"}, "Did you mean 'level'"),
        ({"level": "util_pct"}, "--map util_pct=level"),
        ({"ts": "when"}, "--map util_pct=COLUMN. Its columns are when, level"),
    ],
)
def test_a_wrong_map_says_what_to_write(read, names, advice):
    with pytest.raises(UnreadableError, match=advice):
        read(f"when,level\n{T0},5\n", format="gpu-table", map=names)


def test_a_wrong_map_is_told_without_a_format_too(ingest_text):
    ingest_text(f"when,load\n{T0},5\n", map={"util_pc": "load"})
    assert "Did you mean 'util_pct'" in str(ingest_text.receipt)


def test_an_unknown_table_says_how_to_map_it(ingest_text):
    ingest_text(f"when,load\n{T0},5\n{T0},6\n")
    assert "--map OURS=THEIRS" in str(ingest_text.receipt)
    assert "when, load" in str(ingest_text.receipt)


def test_a_spreadsheets_day_numbers_are_dates(read):
    assert read("ts,allocated_gpus\n46095.375,8\n").rows("pool_samples", "ts") == [T0]


def test_dates_as_nvidia_smi_writes_them_do_not_make_a_table_its_output(read):
    assert read("ts,gpu,util_pct\n2026/03/14 09:00:00,0,5\n2026/03/14 09:01:00,0,6\n").format == "gpu-table"


@pytest.mark.parametrize(
    ("name", "cell", "value"),
    [
        ("power_w", "1.2 kW", 1200),
        ("power_w", "250000 mW", 250),
        ("power_w", "300W", 300),
        ("sm_clock_mhz", "1.4 GHz", 1400),
        ("energy_j", "3 kWh", 10_800_000),
        ("temp_c", "65 °C", 65),
        ("temp_c", "149 °F", None),
        ("mem_used_mib", "4Gi", 4096),
    ],
)
def test_a_cell_that_names_its_unit_is_converted_or_unknown(read, name, cell, value):
    log = read(f"gpu,{name}\n0,{cell}\n", format="gpu-table")
    assert log.rows("gpu_samples", name) == [value]
    assert ("unknown unit" in log.said) == (value is None)


def test_counts_with_a_multiple_and_limits_with_no_seconds(read):
    log = read(f"job_id,submitted_at,cpus,gpus,time_limit_s\n1,{T0},500m,4 GPUs,1-12:30\n2,{T0},2,,12:30\n")
    assert log.rows("job_records", "cpus gpus time_limit_s") == [(0.5, 4, 131_400), (2, None, 750)]
    steps = read("step,tokens_per_s\n1,12k\n2,1.5 M tokens/s\n3,900 tokens/s\n")
    assert steps.rows("train_steps", "tokens_per_s") == [12_000, 1_500_000, 900]


def test_any_percentage_that_looks_like_a_share_is_warned_of(read):
    said = read("gpu,util_pct,sm_active_pct\n0,0.5,0.6\n1,90,0.7\n").said
    assert "sm_active_pct never passes 1" in said
    assert "util_pct" not in said
    assert "mfu_pct never passes 1" in read("step,mfu_pct\n1,0.42\n").said


def test_devices_keep_their_numbers_across_blocks(read, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    lines = [f"{1773478800 + 60 * tick},{host},5\n" for tick in range(9) for host in "aaabb"]
    assert "".join(read("ts,host,util_pct\n" + "".join(lines)).rows("gpu_samples", "gpu")) == "01201" * 9


def test_a_missing_time_is_counted_back_from_a_later_one(read):
    log = read(
        f"job_id,submitted_at,ended_at,run_s\n1,{T0},2026-03-14 10:00,600\n2,{T0},2026-03-14 10:00,0\n"
    )
    assert log.rows("job_records", "started_at state") == [
        ("2026-03-14 09:50:00", "unknown"),
        (None, "cancelled"),
    ]
    log = read("job_id,started_at,submit_wait_s,run_s\n1,2026-03-14 09:01,60,5\n")
    assert log.rows("job_records", "submitted_at") == [T0]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (f"job_id,submitted_at,ended_at\n1,{T0},{T0}\n", "no start times"),
        (f"job_id,submitted_at,started_at\n1,{T0},{T0}\n", "no end times"),
        (f"job_id,started_at,ended_at,state\n1,{T0},,completed\n2,{T0},,running\n", "are unknown: 1"),
        (f"job_id,started_at,run_s,gpus\n1,{T0},60,2\n1,{T0},60,4\n", "only one counts: 1"),
    ],
)
def test_jobs_that_would_count_wrongly_are_warned_of(read, text, says):
    assert says in read(text).said


def test_rows_of_one_pool_and_moment_are_warned_of(read):
    text = f"ts,part,allocated_gpus\n{T0},a,4\n{T0},b,5\n"
    assert "added to it (map pool): 1" in read(text).said
    assert not read(text, map={"pool": "part"}).said
