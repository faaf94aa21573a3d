"""What the site file refuses, and how two of them combine."""

import re

import pytest

SIZE = "[[capacity]]\ngpus = 8\n"


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (f"{SIZE}[[capacity]]\npool = 'b'\ngpus = -1", r"line 5: capacity\[1\].gpus"),
        (SIZE * 2, "line 4: pool 'default' has two sizes from the same date"),
        (f"{SIZE}since = 2026-01-01\n{SIZE}since = '2026/01/01'", "line 5: pool 'default' has two sizes"),
        (f"{SIZE}since = 0", "line 3: `since` is 0, which is not a time"),
        ("[[files]]\nstart = ''", "line 2: `start` is '', which is not a time"),
        ("[[files]]\n[[files]]\nmatch = '{hots}.csv'", "line 3: only .* capture, not {hots}"),
        ("[pools.a]\nqueues = ['q']\n[pools.b]\nqueues = ['q']", "line 3: the queue 'q' is in pool 'a' too"),
        ("[thresholds]\ntraining_band_pct = [85, 70]", "line 2: .* lower end comes first"),
        ("[pools.a]\nmax_jobs_per_user = 99999999999", "line 2: .*max_jobs_per_user"),
        (f"[[capacity]]\ngpus = {10**22}", "line 2: .*gpus"),
        ("[thresholds]\nstall_share = 0.2", "line 2: unknown key 'stall_share'"),
        ("\n[pools.a]\nworklod = 'training'", r"line 3: unknown key 'worklod'. Did you mean 'workload'\?"),
        ("\n[catalogue.gpus.x]\npeak_tflops = {fp17 = 1}", "line 3: catalogue.*peak_tflops: .*'fp17'"),
        ("'' = 1", "unknown key ''"),
        ("[prices.gpus.l4]\npurchas = 1", "line 2: unknown key 'purchas'. Did you mean 'purchase'"),
        ("[target]\nshare = 95", r"line 2: target.share: .*<= 1"),
        ("timezone = 'America/Chikago'", "line 1: .*America/Chicago"),
        (f"{SIZE}since = 'soon'", "line 3: .*not a time"),
        ("[[files]]\nencoding = 'klingon'", "line 1: .*unknown encoding 'klingon'"),
        ("cluster = ", "not valid TOML"),
    ],
)
def test_values_that_make_no_sense_are_refused_at_their_line(ingest_text, content, says):
    ingest_text(content, "gpukit.toml")
    (report,) = ingest_text.receipt.files
    assert report.status == "failed"
    assert re.search(says, report.problem)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_is_read_as_editors_save_it(ingest_text, encoding):
    fleet = ingest_text('cluster = "Zürich"\r\n'.encode(encoding), "gpukit.toml")
    assert fleet.sql("select cluster from clusters").item() == "Zürich"


def test_two_files_of_one_cluster_both_count(fleet, tmp_path):
    files = {
        "a": "[target]\nwait_minutes = 5\n[[capacity]]\npool = 'a'\ngpus = 8\n"
        "[[capacity]]\npool = 'b'\ngpus = 2\n"
        "[pools.a]\nworkload = 'inference'\n[pools.b]\nworkload = 'mixed'",
        "b": "[target]\nshare = 0.5\n[[capacity]]\npool = 'b'\ngpus = 4\n[pools.b]\nmax_jobs_per_user = 3",
    }
    for folder, content in files.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "gpukit.toml").write_text(content)
        fleet.ingest(tmp_path / folder)
    assert fleet.sql("select target_wait_s, target_share from clusters").rows() == [(300, 0.5)]
    assert fleet.sql("select pool, gpus from capacity order by pool").rows() == [("a", 8), ("b", 4)]
    pools = fleet.sql("select pool, workload, max_jobs_per_user from pools order by pool")
    assert pools.rows() == [("a", "inference", None), ("b", "mixed", 3)]


@pytest.mark.parametrize("name", ["klingon", "hex", ""])
def test_an_unknown_encoding_is_wrong_usage(cli, name):
    refused = cli("ingest", "a.csv", "--encoding", name)
    assert (refused.returncode, f"unknown encoding {name!r}" in refused.stderr) == (2, True)


def test_a_later_file_sets_keys_back_to_their_defaults(ingest_text):
    ingest_text("[target]\nwait_minutes = 5\n[pools.a]\nqueues = ['q']", "first/gpukit.toml")
    fleet = ingest_text("[target]\nwait_minutes = 30\n[pools.a]\nqueues = []", "second/gpukit.toml")
    ingest_text("JobID|Partition|State|Submit|Start|End\n1|q|PENDING|1772409600|Unknown|Unknown\n")
    assert fleet.sql("select on_time_within_s, pool from jobs").rows() == [(1800, "q")]
