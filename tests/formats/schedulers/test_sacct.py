import csv
import io
import json
from datetime import UTC, datetime

import polars as pl
import pytest

from gpukit import _recipes
from gpukit._errors import UnreadableError
from gpukit._formats import blocks

JOB = {
    "JobID": "1",
    "JobName": "train",
    "User": "ann",
    "Partition": "gpu",
    "State": "COMPLETED",
    "Submit": "2026-03-02T10:00:00",
    "Start": "2026-03-02T10:05:00",
    "End": "2026-03-02T11:05:00",
    "NodeList": "g1",
    "AllocTRES": "cpu=4,gres/gpu=2,mem=8G,node=1",
}
WAITING = {
    "State": "PENDING",
    "Start": "Unknown",
    "End": "Unknown",
    "NodeList": "None assigned",
    "AllocTRES": "",
}


def export(*jobs, without=(), separator="|"):
    names = [name for name in JOB | {name: "" for job in jobs for name in job} if name not in without]
    rows = [names, *([(JOB | job).get(name, "") for name in names] for job in jobs)]
    return "".join(separator.join(row) + "\n" for row in rows)


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def cells(text):
    """The recorded export's cells. Its fourth column is the job's name, which can hold the delimiter."""
    rows = [line.split("|") for line in text.splitlines()]
    return [[*row[:3], "|".join(row[3:-20]), *row[-20:]] for row in rows]


def resaved(text, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(cells(text))
    return out.getvalue()


def joined(text, separator, end=""):
    return "".join(separator.join(row) + end + "\n" for row in cells(text))


SPELLINGS = {
    "-p": lambda text: joined(text, "|", "|"),
    "comma": lambda text: joined(text, ","),
    "tab": lambda text: joined(text, "\t"),
    "several characters": lambda text: joined(text, "^|^"),
    "padded": lambda text: joined(text, " | "),
    "spreadsheet": resaved,
    "all quoted": lambda text: resaved(text, delimiter=";", quoting=csv.QUOTE_ALL),
    "title and empty rows": lambda text: "Jobs, Q4\n\n" + text.replace("\n", "\n\n") + "|" * 23 + "\n",
    "pasted with its command": lambda text: "$ sacct -P -o JobID,User,Submit,Start,End\n" + text,
    "upper-case header": lambda text: text[: text.index("\n")].upper() + text[text.index("\n") :],
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "GBK": lambda text: text.encode("gbk"),
    "no last line end": lambda text: text.rstrip(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_jobs(read, recorded, spelling):
    text = recorded("sacct/jobs.txt")
    clean, other = read(text), read(SPELLINGS[spelling](text))
    assert other.tables["job_records"].drop("line").equals(clean.tables["job_records"].drop("line"))
    assert not other.rejects


@pytest.mark.parametrize("order", [1, -1])
def test_a_later_export_updates_an_earlier_one(ingest_text, recorded, order):
    for name in ["early_with_steps.txt", "jobs.txt"][::order]:
        fleet = ingest_text(recorded(f"sacct/{name}"), name)
    figures = fleet.sql(
        "select count(started_at), sum(gpu_hours), avg(submit_wait_s), avg(queue_wait_s) from jobs"
    )
    assert figures.row(0) == pytest.approx((45, 0.43, 5.8, 1.7111), rel=1e-4)
    attempts = fleet.sql("select attempt, state from jobs where job_id = '4' order by 1")
    assert attempts.rows() == [(1, "requeued"), (2, "completed")]
    assert fleet.sql("select state from jobs where job_id = '51_0'").item() == "running"


def test_a_reused_id_is_another_job(ingest_text):
    later = {name: JOB[name].replace("2026", "2027") for name in ("Submit", "Start", "End")}
    fleet = ingest_text(export({}, later | {"User": "bob"}))
    assert fleet.sql("select user_name, gpu_hours from jobs order by 1").rows() == [("ann", 2), ("bob", 2)]


def test_the_recorded_export(read, recorded):
    jobs = {job["job_id"]: job for job in read(recorded("sacct/jobs.txt")).tables["job_records"].to_dicts()}
    assert (jobs["3"]["hosts"], jobs["3"]["gpus"], jobs["3"]["gpu_model"]) == (["gpu03", "gpu04"], 8, "h100")
    assert (jobs["3"]["cpus"], jobs["3"]["mem_mib"], jobs["3"]["time_limit_s"]) == (32, 65_536, 129_600)
    assert (jobs["16"]["started_at"], jobs["16"]["gpus"], jobs["16"]["state"]) == (None, 32, "cancelled")
    assert (jobs["37"]["gpus"], jobs["37"]["requested_gpus"]) == (8, 1)
    assert (jobs["8_2"]["aliases"], jobs["27+1"]["gpus"]) == (["24"], 0)
    assert (jobs["23"]["name"], jobs["23"]["user_name"]) == ("it's a|b|c", "erin")
    assert (jobs["38"]["ended_at"], jobs["38"]["time_limit_s"]) == (None, None)


def test_delimiters_in_several_columns(read, recorded):
    jobs = read(recorded("sacct/all_fields.txt"))
    assert jobs.rows("job_id", "name", "user_name") == [
        *(("11", "prep|tokenize", "carol"), ("20", "??-???? v2", "bob"), ("40_1", "throttled-array", "bob"))
    ]
    assert None not in jobs.rows("submitted_at")


def test_steps_are_not_jobs(read):
    step = {"User": "", "Partition": ""}
    ids = ["1.batch", "1.0", "1", "9.extern"]  # a spreadsheet makes 1.0 into 1
    jobs = read(export(*(step | {"JobID": one} for one in ids), {"JobName": "batch"}))
    assert jobs.rows("line", "name") == [(6, "batch")]
    assert "passed over: 4" in jobs.said
    assert "only steps, left out: 1" in jobs.said


@pytest.mark.parametrize("block_bytes", [40, 1 << 20])
def test_a_record_can_span_lines(read, monkeypatch, block_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    jobs = read(export({"SubmitLine": "a\n\nb\nc || d", "WorkDir": "/x"}, {"JobID": "2", "JobName": "x\ny"}))
    assert jobs.rows("job_id", "name", "gpus") == [("1", "train", 2), ("2", "x\ny", 2)]
    assert not jobs.rejects


def test_torn_and_glued_rows_are_rejected_not_shifted(read):
    header, row = export({}).splitlines()
    jobs = read("\n".join([header, row[12:], row[:70] + row, "sacct: error: timed out", row, row[:50]]))
    assert jobs.rows("line") == [5]
    assert sorted(jobs.rejects) == [2, 3, 4, 6]


def test_exports_with_other_columns_can_follow(read):
    second = "User,JobID,End,Start,NNodes\nbob,2,2026-03-02T12:00:00,2026-03-02T11:00:00,3\n"
    jobs = read(export({}) + export({"JobID": "3"}) + second)
    assert jobs.rows("job_id", "user_name", "node_count") == [
        ("1", "ann", 1),
        ("3", "ann", 1),
        ("2", "bob", 3),
    ]


def test_fixed_width_is_cut_in_bytes(read, recorded):
    jobs = read(recorded("sacct/fixed_width.txt"))
    assert jobs.rows("job_id", "gpus") == [("3", 8), ("16", 32), ("23", 0), ("36", 1)]
    assert jobs.rows("name")[2:] == ["it's a|b|c", "训练-图像分类 v3"]


def test_cut_values_are_not_guessed(read):
    times = b" 2026-03-02T10:05:00 2026-03-02T11:05:00 "
    text = (
        b"JobID           JobName      User               Start                 End  AllocTRES \n"
        b"------------ ---------- --------- ------------------- ------------------- ---------- \n"
        b"16325776_10  " + "x训练图像".encode()[:9] + b"+       ann" + times + b"billing=1+ \n"
        b"16325776_10+      batch          " + times + b"cpu=1,gre+ \n"
        b"163257760_1+      sweep       ann" + times + b"billing=1+ \n"
    )
    jobs = read(text)
    assert jobs.rows("job_id", "user_name", "gpus") == [("16325776_10", "ann", None)]
    assert "AllocTRES is cut short" in jobs.said
    assert jobs.rejects == {5: "its JobID is cut short; export with -P"}


def test_tabs_under_a_padded_header_with_no_gpus_or_state(read):
    text = (
        "2\n"
        " JobID    UID  Start    End TimelimitR ExitCode NNodes\n"
        "------ ------ ------ ------ ---------- -------- ------\n"
        "1\t007\t2026-03-02T10:05:00\t2026-03-02T11:05:00\t120\t1:0\t2\n"
        "2\t007\t2026-03-02T10:05:00\t2026-03-02T10:05:00\tPartition_Limit\t0:0\t1\n"
    )
    assert read(text).rows("gpus") == [None, None]
    assert "--gpus-per-node" in read(text).said
    jobs = read(text, gpus_per_node=3)
    assert jobs.rows("user_name", "gpus", "state", "time_limit_s") == [
        *(("007", 6, "failed", 7200), ("007", 3, "cancelled", None))
    ]
    assert jobs.rows("started_at")[1] is None


def test_no_gpu_jobs_is_a_warning_that_the_flag_answers(read):
    untracked = {"AllocTRES": "cpu=4,node=2"}
    assert "AccountingStorageTRES" in read(export(untracked)).said
    assert read(export(untracked), gpus_per_node=4).rows("gpus") == [8]
    assert read(export(untracked, {"JobID": "2"}), gpus_per_node=4).rows("gpus") == [0, 2]


@pytest.mark.parametrize("lacking", [("Submit", "Start", "End", "AllocTRES"), ("JobID",)])
def test_an_export_that_cannot_answer_gets_the_command(read, lacking):
    with pytest.raises(UnreadableError, match=f"lacks {', '.join(lacking)}") as raised:
        read(export({}, without=lacking))
    assert _recipes.JOBS in str(raised.value)


def test_no_submit_warns(read):
    assert _recipes.JOBS in read(export({}, without=["Submit"])).said


@pytest.mark.parametrize("separator", ["|", "|#", "\t", ",", " "])
def test_no_header(read, separator):
    rows = export({}, {"JobID": "2"} | WAITING | {"AllocTRES": "cpu=1"}, separator=separator).partition("\n")[
        2
    ]
    with pytest.raises(UnreadableError, match="--fields"):
        read(export({}, separator=separator).partition("\n")[2])
    jobs = read(rows, fields=",".join(JOB).lower().replace("jobname", "JobName%30"))
    assert (jobs.format, jobs.rows("job_id", "gpus")) == ("sacct", [("1", 2), ("2", 0)])


def test_a_table_of_jobs_is_not_taken_for_sacct(read):
    assert (
        read("job_id,submitted_at,started_at,ended_at,gpus\n1,1772445600,1772445660,1772449200,2\n").format
        != "sacct"
    )


@pytest.mark.parametrize("start", ["1772445900", "2026/03/02-10:05:00", "2026-03-02T05:05:00-0500"])
def test_time_formats(read, start):
    assert read(export({"Start": start})).rows("started_at") == [utc(2026, 3, 2, 10, 5)]


def test_relative_times_are_refused(read):
    with pytest.raises(UnreadableError, match="SLURM_TIME_FORMAT"):
        read(export({"Start": "Ystday 12:34"}))
    assert list(read(export({}, {}, {"End": "25 Apr"})).rejects) == [4]


@pytest.mark.parametrize(
    ("start", "end", "elapsed", "utc_start", "utc_end"),
    [
        ("01:50", "01:10", "1200", (6, 50), (7, 10)),
        ("00:30", "01:30", "7200", (5, 30), (7, 30)),
        ("01:30", "03:00", "5400", (7, 30), (9, 0)),
        ("01:30", "03:00", "9000", (6, 30), (9, 0)),
    ],
)
def test_the_repeated_hour(read, start, end, elapsed, utc_start, utc_end):
    times = {
        name: f"2026-11-01T{time}:00"
        for name, time in {"Submit": "00:10", "Start": start, "End": end}.items()
    }
    jobs = read(export(times | {"ElapsedRaw": elapsed}), timezone="America/Chicago")
    assert jobs.rows("started_at", "ended_at") == [(utc(2026, 11, 1, *utc_start), utc(2026, 11, 1, *utc_end))]


def test_missing_times_follow_from_durations(read):
    jobs = read(export({"Elapsed": "00:30:00", "Reserved": "00:01:00"}, without=["End"]))
    assert jobs.rows("eligible_at", "ended_at") == [(utc(2026, 3, 2, 10, 4), utc(2026, 3, 2, 10, 35))]


def test_jobs_that_never_ran(read):
    cancelled = WAITING | {"State": "CANCELLED by 7", "End": JOB["End"], "ReqTRES": "cpu=1,gres/gpu=4"}
    jobs = read(
        export(
            cancelled | {"Start": "None"},
            cancelled | {"Start": JOB["Start"]},
            cancelled | {"Start": JOB["End"], "NodeList": ""},
            cancelled | WAITING | {"AllocTRES": "cpu=64,gres/gpu=8", "Partition": "a100,h100"},
            {"End": JOB["Start"]},
        )
    )
    assert [start is not None for start in jobs.rows("started_at")] == [False] * 4 + [True]
    assert jobs.rows("gpus", "queue")[3] == (4, "a100")


def test_old_gres_and_memory_columns(read):
    old = {"AllocTRES": "", "NNodes": "4", "NCPUS": "8", "ReqGRES": "PER_NODE:gpu:8", "ReqMem": "1Gn"}
    jobs = read(export(old, old | {"AllocGRES": "gpu:3", "ReqMem": "1Gc"}, {"ReqTRES": "cpu=4,node=1"}))
    assert jobs.rows("gpus", "mem_mib", "requested_gpus") == [
        (32, 4096, None),
        (3, 8192, None),
        (2, 8192, None),
    ]


def test_gpus_per_node_on_an_unknown_number_of_nodes_are_unknown(read):
    bare = {"AllocTRES": "", "NodeList": ""}
    jobs = read(export(*(bare | {"ReqGRES": cell} for cell in ("gpu:2", "tmp:1G,g+", "tmp:1G", ""))))
    assert jobs.rows("gpus") == [None, None, 0, 0]


def test_other_makers_cards_count_as_gpus(read):
    jobs = read(export({"AllocTRES": "cpu=4,gres/npu=8,node=1"}, {"AllocTRES": "gres/dcu:z100=2,gres/dcu=2"}))
    assert jobs.rows("gpus", "gpu_model") == [(8, None), (2, "z100")]


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [("[7-8%1]", [7, 8]), ("[1-5:2,9]", [1, 3, 5, 9]), ("[1,3,1...]", [1, 3]), ("[1,3,1", [1, 3])],
)
def test_waiting_array_tasks(read, tasks, expected):
    jobs = read(export(WAITING | {"JobID": f"5_{tasks}", "JobIDRaw": "5"}))
    assert jobs.rows("job_id", "aliases") == [(f"5_{task}", None) for task in expected]
    assert ("Slurm cut short" in jobs.said) == (expected == [1, 3])


def test_a_huge_array_is_capped_and_reported(read):
    jobs = read(export(WAITING | {"JobID": "5_[1-4000000]"}))
    assert len(jobs.rows("job_id")) == 10_000
    assert "3,990,000" in jobs.said


@pytest.mark.parametrize("without", [[], ["State"]])
def test_a_resized_job_is_counted_once(ingest_text, without):
    resize = "2026-03-02T10:35:00"
    records = {"State": "RESIZING", "End": resize}, {"Submit": resize, "AllocTRES": "gres/gpu=1"}
    fleet = ingest_text(export(*records, without=without))
    assert fleet.sql("select gpu_hours, queue_wait_s from jobs order by attempt").rows() == [
        (1, 300),
        (0.5, None),
    ]


def test_a_runaway_job_is_not_extended(ingest_text):
    runaway = {"State": "RUNNING", "End": "Unknown", "Timelimit": "01:00:00", "Elapsed": "970-00:00:00"}
    fleet = ingest_text(export(runaway, {"JobID": "2", "End": "2028-01-01T00:00:00"}))
    assert fleet.sql("select held_until from jobs where job_id = '1'").item() == utc(2026, 3, 2, 11, 15)
    assert "runawayjobs" in fleet.sql("select notes from sources").item()


def test_warnings_about_how_it_was_exported(read):
    assert "with -D" in read(export({"Restarts": "1"})).said
    assert not read(export({"Restarts": "0", "State": "REQUEUED"}, {"Restarts": "1"})).said
    clipped = (
        {"JobID": str(job), "Submit": "2026-03-01T09:00:00", "Start": "2026-03-02T00:00:00"}
        for job in range(3)
    )
    assert "without -T" in read(export(*clipped)).said


def test_json_gives_what_text_gives(read, recorded):
    from_json = read(recorded("sacct-json/24.11.json")).tables["job_records"].drop("line")
    from_text = read(recorded("sacct/jobs.txt")).tables["job_records"].drop("line")
    wanted = pl.col("job_id").is_in(["4", "16", "8_0", "27+1"]) | (pl.col("name") == "partly-pending")
    assert from_json.equals(from_text.filter(wanted, pl.col("aliases").list.first().ne_missing("52")))


def test_json_before_numbers_were_wrapped(read):
    job = {
        "job_id": 7,
        "array": {"job_id": 0, "task": None, "task_id": None},
        "state": {"current": "REQUEUED", "reason": "None"},
        "time": {"submission": 1772445600, "eligible": 0, "start": 1772445900, "end": None, "limit": 60},
        "tres": {
            "allocated": [
                {"type": "energy", "name": None, "count": -2},
                {"type": "gres", "name": "gpu", "count": 2},
            ]
        },
    }
    jobs = read(json.dumps({"meta": {"Slurm": {}}, "jobs": [job, {"job_id": "x"}]}))
    assert jobs.rows("job_id", "state", "gpus", "time_limit_s", "eligible_at") == [
        ("7", "requeued", 2, 3600, None)
    ]
    assert list(jobs.rejects) == [2]


def test_reason_qos_and_priority(ingest_text):
    said = [("None", "normal", "4294901759"), ("QOSMaxGRESPerUser", "scavenger", "0"), ("", "", "")]
    jobs = [{"JobID": str(n), "Reason": r, "QOS": q, "Priority": p} for n, (r, q, p) in enumerate(said, 1)]
    assert ingest_text(export(*jobs)).sql(
        "select reason, qos, priority from jobs order by job_id"
    ).rows() == [*((None, "normal", 4294901759), ("QOSMaxGRESPerUser", "scavenger", 0), (None, None, None))]


def test_reason_qos_and_priority_in_json(read, recorded):
    job = json.loads(recorded("sacct-json/24.11.json"))["jobs"][0]
    jobs = [
        job | {"qos": "high", "priority": {"set": True, "number": 7}, "state": {"reason": "Dependency"}},
        job | {"qos": "", "priority": 9, "state": {"reason": "None"}},
    ]
    found = read(json.dumps({"jobs": jobs})).rows("reason", "qos", "priority")
    assert found == [("Dependency", "high", 7), (None, None, 9)]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *((name, "gb18030") for name in ("训练模型", "王芳")),
        *((name, "cp1252") for name in ("Müller", "François")),
        ("Größe 训练", "utf-8"),
    ],
)
@pytest.mark.parametrize("jobs_before", [0, 1500, 3000])
def test_one_name_tells_the_encoding(read, monkeypatch, name, encoding, jobs_before):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 150_000)
    jobs = read(export(*[{}] * jobs_before, {"JobName": name}, {}).encode(encoding))
    assert jobs.rows("name")[-2] == name
    assert (f"read as {encoding}" in jobs.said) == (encoding != "utf-8")


def test_a_short_name_on_every_line_tells_the_encoding(read):
    assert read(export(*[{"JobName": "张伟"}] * 50).encode("gbk")).rows("name") == ["张伟"] * 50


def test_the_encoding_can_be_given(ingest_text):
    fleet = ingest_text(export({"JobName": "обучение"}).encode("cp1251"), encoding="cp1251")
    assert fleet.sql("select name from jobs").item() == "обучение"
    assert "read as cp1251" in str(ingest_text.receipt)


def test_bytes_that_do_not_fit_the_encoding_are_reported(read):
    jobs = read(export({"JobName": "café"}).encode("cp1252"), encoding="utf-8")
    assert jobs.rows("name") == ["caf\ufffd"]
    assert "could not be decoded" in jobs.said


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030"])
def test_fixed_columns_are_counted_in_bytes(read, encoding):
    def line(name):
        cells = ["1", name, JOB["Start"], JOB["End"]]
        return b" ".join(c.encode(encoding)[:w].rjust(w) for c, w in zip(cells, widths, strict=True)) + b"\n"

    widths = [5, 10, 19, 19]
    header = f"JobID {'JobName':>10} {'Start':>19} {'End':>19}\n{' '.join('-' * w for w in widths)}\n"
    cut = line("训练-模型").replace(b"\xe6\xa8\xa1", b"\xe6\xa8+")
    jobs = read(header.encode() + line("训练 a") + cut)
    assert jobs.rows("name") == ["训练 a", "训练-+" if encoding == "utf-8" else "训练-模型"]
    assert "could not be decoded" not in jobs.said


@pytest.mark.parametrize(
    ("column", "written", "ours"),
    [
        ("End", "2106-02-07T06:28:15", "ended_at"),
        ("End", "9999-12-31T23:59:59", "ended_at"),
        ("Submit", "1969-12-31T18:00:00", "submitted_at"),
        ("AllocTRES", "cpu=4,gres/gpu=4294967294", "gpus"),
        ("AllocTRES", "cpu=4,gres/gpu=18446744073709551614", "gpus"),
        ("AllocTRES", "cpu=4,gres/gpu=65534,node=1", "gpus"),
        ("AllocTRES", "cpu=4,gres/gpu=-2", "gpus"),
        ("TimelimitRaw", "4294967295", "time_limit_s"),
    ],
)
def test_a_mark_for_unset_is_no_value(read, column, written, ours):
    jobs = read(export({column: written}))
    assert jobs.rows(ours) == [None]
    assert f"impossible {ours} values" in jobs.said


@pytest.mark.parametrize("name", ["train", "a|b"])
def test_any_priority_is_read(ingest_text, name):
    priorities = ["-5", "4294967295", "9" * 30, "1e999"]
    jobs = ({"JobID": str(n), "JobName": name, "Priority": one} for n, one in enumerate(priorities))
    found = ingest_text(export(*jobs)).sql("select priority from jobs order by job_id")
    assert found["priority"].to_list() == [-5, 4294967295, None, None]


@pytest.mark.parametrize("without", [[], ["User", "Partition"]])
@pytest.mark.parametrize("ids", [("1000.0", "1001.0"), ("1,000", "1,001"), ("1.000", "1.001")])
def test_ids_that_were_formatted_as_numbers(read, ids, without):
    assert read(export(*({"JobID": one} for one in ids), without=without)).rows("job_id") == ["1000", "1001"]


def test_ids_in_scientific_notation_stay_apart(ingest_text):
    job = {"JobID": "1.23457E+07"}
    fleet = ingest_text(export(job, job | {"User": "", "Partition": ""}, job))
    assert fleet.sql("select count(distinct job_id), sum(gpu_hours) from jobs").row(0) == (2, 4)
    assert "scientific notation" in str(ingest_text.receipt)


def test_a_sluid_is_another_name_of_its_job(read):
    jobs = read(export({"SLUID": "sEKNKTV3WPV500"}, {"JobID": "2_1", "JobIDRaw": "3"}, {"JobID": "4"}))
    assert jobs.rows("aliases") == [["sEKNKTV3WPV500"], ["3"], None]


def test_too_many_names_in_fields(read):
    rows = export({}, without=["JobName"]).partition("\n")[2]
    with pytest.raises(UnreadableError, match="9 fields, but --fields names 10"):
        read(rows, fields=",".join(JOB))


def test_no_header_and_the_id_is_not_first(read):
    with pytest.raises(UnreadableError, match="--fields"):
        read(f"COMPLETED|301|{JOB['Start']}|{JOB['End']}\n")


def test_plain_gpus_on_a_mig_node_are_slices(ingest_text):
    ingest_text("NODELIST|PARTITION|GRES\ng1|gpu|gpu:1g.10gb:28\ng2|whole|gpu:4\n", "nodes.txt")
    jobs = [
        {"AllocTRES": "gres/gpu=7"},
        {"AllocTRES": "gres/gpu=7,gres/gpu:1g.10gb=7"},
        WAITING | {"ReqTRES": "gres/gpu=7"},
        {"AllocTRES": "gres/gpu=1", "NodeList": "g2", "Partition": "whole"},
    ]
    fleet = ingest_text(export(*(job | {"JobID": str(n)} for n, job in enumerate(jobs))))
    assert fleet.sql("select gpus from jobs")["gpus"].to_list() == pytest.approx([1] * 4)
