"""Kills, full disks, locks and versions."""

import resource
import subprocess
import sys
import threading

import duckdb
import pytest

import gpukit
from gpukit._store import schema
from gpukit._store.database import let_go
from tests.smi_logs import samples, smi_log, total

# Kills itself with SIGKILL just before its nth commit.
DOOMED = """
import os, sys, contextlib
from gpukit._store import connection as module
real, left = module.transaction, int(sys.argv[1])
@contextlib.contextmanager
def doomed(connection):
    global left
    with real(connection):
        yield
        left -= 1
        if not left:
            os.kill(os.getpid(), 9)
module.transaction = doomed
import gpukit
from gpukit._store.ingest import writer
from gpukit._formats import blocks
writer.COMMIT_ROWS, blocks.BLOCK_BYTES = 1000, 150_000
gpukit.connect(sys.argv[2]).ingest(sys.argv[3])
"""


def assert_complete(path, rows):
    fleet = gpukit.connect(path)
    assert samples(fleet, "count(*), count(distinct ts)") == [(rows, rows)]
    assert fleet.sql("select sum(samples), (select sum(row_count) from sources) from _gpu_slices").row(0) == (
        rows,
        rows,
    )


@pytest.mark.parametrize(("grown", "commit"), [(False, 1), (False, 3), (False, 5), (False, 6), (True, 2)])
def test_a_kill_at_any_commit_is_mended_by_a_rerun(tmp_path, grown, commit):
    log, path = tmp_path / "a.csv", tmp_path / "a.duckdb"
    if grown:
        log.write_text(smi_log(0, 1200)[:-6])
        gpukit.connect(path).ingest(log)
    log.write_text(smi_log(0, 3600))
    assert subprocess.run([sys.executable, "-c", DOOMED, str(commit), path, log]).returncode == -9
    assert gpukit.connect(path).ingest(log).ok
    assert_complete(path, 7200)


def test_a_full_disk_is_explained_and_mended_by_a_rerun(fleet, cli, tmp_path):
    (tmp_path / "a.csv").write_text(smi_log(0, 20_000))

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    refused = cli("ingest", "a.csv", "--db", fleet.path, preexec_fn=little_room)
    assert (refused.returncode, "free space" in refused.stderr) == (1, True)
    assert total(fleet) == 0
    fleet.ingest(tmp_path / "a.csv")
    assert_complete(fleet.path, 40_000)


def test_an_ingest_gets_through_beside_two_busy_readers(fleet, cli, tmp_path):
    (tmp_path / "a.csv").write_text(smi_log(0, 50))
    done, seen = threading.Event(), set()

    def keep_reading():
        while not done.is_set():
            seen.add(total(fleet))
        seen.add(total(fleet))

    readers = [threading.Thread(target=keep_reading) for _ in range(2)]
    for reader in readers:
        reader.start()
    status = cli("ingest", "a.csv", "--db", fleet.path).returncode
    done.set()
    for reader in readers:
        reader.join()
    assert (status, seen) == (0, {0, 100})


def test_the_wait_for_a_lock_is_bounded_and_names_the_holder(fleet, cli, monkeypatch):
    monkeypatch.setenv("GPUKIT_LOCK_WAIT_S", "0.2")
    with duckdb.connect(fleet.path):
        refused = cli("sql", "select 1", "--db", fleet.path)
    assert refused.returncode == 1
    assert all(word in refused.stderr for word in ("locked", "PID", "GPUKIT_LOCK_WAIT_S"))


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ("update _meta set value = '99' where key = 'format_version'", "newer gpukit"),
        ("drop table _meta", "not a gpukit database"),
    ],
)
def test_a_database_that_is_not_ours_is_refused_untouched(fleet, tmp_path, change, says):
    fleet.execute(change)
    before = fleet.path.read_bytes()
    (tmp_path / "a.csv").write_text(smi_log(0, 10))
    for use in (lambda: gpukit.connect(fleet.path), lambda: fleet.ingest(tmp_path)):
        with pytest.raises(gpukit.GpukitError, match=says):
            use()
    assert fleet.path.read_bytes() == before


def test_a_log_given_as_the_database_is_left_alone(tmp_path):
    (tmp_path / "a.csv").write_text(smi_log(0, 5))
    with pytest.raises(gpukit.GpukitError):
        gpukit.connect(tmp_path / "a.csv").ingest(tmp_path)
    assert (tmp_path / "a.csv").read_text() == smi_log(0, 5)


def test_ingesting_a_path_that_does_not_exist_creates_nothing(cli, tmp_path):
    refused = cli("ingest", "no-such-logs")
    assert (refused.returncode, "no such file or folder" in refused.stdout) == (1, True)
    assert list(tmp_path.iterdir()) == []


HEADERS = 3 * 4096  # the bytes before a DuckDB file's first block


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda data: b"Ask about the budget.\n", id="text"),
        pytest.param(lambda data: b"SQLite format 3\0" + bytes(8000), id="sqlite"),
        pytest.param(lambda data: data[:100], id="cut in its header"),
        pytest.param(lambda data: data[: HEADERS + 100], id="cut in its first block"),
        pytest.param(lambda data: data[:HEADERS] + data[HEADERS:][::-1], id="overwritten"),
    ],
)
def test_a_file_that_is_damaged_or_no_database_is_explained_and_left_alone(fleet, tmp_path, spoil):
    fleet.path.write_bytes(spoiled := spoil(fleet.path.read_bytes()))
    (tmp_path / "a.csv").write_text(smi_log(0, 10))
    for use in (lambda: gpukit.connect(fleet.path), lambda: fleet.ingest(tmp_path), fleet.verdict):
        with pytest.raises(gpukit.GpukitError, match="is damaged, or is not a database"):
            use()
    assert fleet.path.read_bytes() == spoiled


def test_damage_that_only_a_query_meets_is_explained(ingest_text):
    jobs = "".join(f"{n}|COMPLETED|{n}|{n}|{n + 9}|gres/gpu=1\n" for n in range(1772409600, 1772409900))
    fleet = ingest_text("JobID|State|Submit|Start|End|AllocTRES\n" + jobs)
    blocks = fleet.sql("select distinct block_id from pragma_storage_info('_jobs') where block_id >= 0")
    data = bytearray(fleet.path.read_bytes())
    for block in blocks["block_id"]:
        data[HEADERS + block * 262_144 + 100] ^= 0xFF
    fleet.path.write_bytes(data)
    for use in (lambda: fleet.sql("from jobs"), fleet.waits, fleet.verdict):
        with pytest.raises(gpukit.GpukitError, match="is damaged, or is not a database"):
            use()


def test_a_migration_runs_once_and_keeps_rows_and_the_users_own_tables(ingest_text, monkeypatch):
    fleet = ingest_text(smi_log(0, 5))
    fleet.execute(
        "create table mine as select 7 as n; create view busy as from gpu_samples where util_pct > 10"
    )
    migrations = [*schema.MIGRATIONS, "alter table _gpu_samples add column fan_pct double"]
    monkeypatch.setattr(schema, "MIGRATIONS", migrations)
    for _ in range(2):
        assert_complete(fleet.path, 10)
    assert fleet.sql("select count(fan_pct), (from mine), (select count(*) from busy) from _gpu_samples").row(
        0
    ) == (0, 7, 6)


def test_a_failed_migration_changes_nothing(ingest_text, monkeypatch):
    fleet = ingest_text(smi_log(0, 5))
    with monkeypatch.context() as patch, pytest.raises(duckdb.Error):
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "delete from _gpu_samples; oops"])
        gpukit.connect(fleet.path)
    assert_complete(fleet.path, 10)


def test_a_users_table_survives_a_release_that_takes_its_name(fleet, monkeypatch):
    fleet.execute("create table racks as select 7 as n")
    script, racks = schema.script, "\ncreate or replace view racks as select 1 as n;"
    monkeypatch.setattr(schema, "script", lambda pattern: script(pattern) + racks * (pattern == "derived/*"))
    assert fleet.sql("select (from racks), (from racks_of_user)").row(0) == (1, 7)


def test_a_plain_client_sees_the_rows_and_a_comment_on_everything(sample_fleet):
    with duckdb.connect(sample_fleet.path, read_only=True) as plain:
        assert plain.sql("select count(*) > 0 from gpu_samples").fetchall() == [(True,)]
        assert plain.sql(
            "select tags['storage_version'] from duckdb_databases() where not internal"
        ).fetchall() == [("v1.0.0+",)]
        uncommented = plain.sql("""
            select table_name, name from (
                select table_name, column_name as name, comment, internal from duckdb_columns()
                union all select table_name, '', comment, internal from duckdb_tables()
                union all select view_name, '', comment, internal from duckdb_views())
            where not internal and table_name[1] != '_' and coalesce(comment, '') = ''""")
        assert uncommented.fetchall() == []


def test_a_lingering_connection_is_shared_until_slow_work_lets_it_go(fleet):
    database = fleet._scope.database
    with database.lingering():
        with database.reading() as first:
            let_go()
            assert first.sql("select 1").fetchall() == [(1,)], "one in use stays open"
        with database.reading() as second:
            assert second is first
        let_go()
        duckdb.connect(fleet.path).close()  # a writer, which an open reader would refuse
        assert database.query("select 2").item() == 2
