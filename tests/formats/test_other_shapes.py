"""Tables and reports in less usual shapes give the same rows. All are made up."""

import json
from pathlib import Path
from unicodedata import normalize

import pytest

import gpukit

FIXTURES = Path(__file__).parents[1] / "fixtures"
T = "2026-03-14 09:00:00"
ROCM = {f"card{n}": {"GPU use (%)": f"{n + 4}0", "VRAM Total Used Memory (B)": str(2 << 30)} for n in (0, 1)}
SHAPES = {
    "aligned": f"Time    GPU  GPU Util (%)  Used Memory (GiB)\n{T}  0    40   2\n{T}  1    50   2\n",
    "single blanks": f"time gpu util mem_used_mib\n{T} 0 40 2048\n{T} 1 50 2048\n",
    "date and time": f"date time gpu util mem_used_mib\n{T} 0 40 2048\n{T} 1 50 2048\n",
    "markdown": f"```\n|time|gpu|util|vram_gb|\n|-|-|-|-|\n| {T} | 0 | 40 | 2 |\n| {T} | 1 | 50 | 2 |\n```\n",
    "a row for each metric": "time,gpu,metric,value,unit\n"
    f"{T},0,gpu_util,40,%\n{T},1,gpu_util,50,%\n{T},0,mem_used,2,GiB\n{T},1,mem_used,2,GiB\n",
    "closed rows": f"time,gpu0_util,gpu1_util,gpu0_mem_gb,gpu1_mem_gb\n{T},40,50,2,2,\n",
    "exponents": f"time,gpu,util,mem_used_mib\n{T},0E+00,4E+01,2.048E+03\n{T},1.00E+00,5E+01,2.048E+03\n",
    "rocm-smi --json": f"{T}\n{json.dumps(ROCM)}\n",
    "export details": f"{T}\n# Exported: 2023-02-07\ngpu,util,mem_used_mib\n0,40,2048\n1,50,2048\n",
    "a date in the last column": f"util,mem_used_mib,gpu\n,,{T}\n40,2048,0\n50,2048,1\n",
    "indented json": f"{T}\n{json.dumps(ROCM, indent=4)}\n",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_same_samples(ingest_text, shape):
    fleet = ingest_text(SHAPES[shape])
    query = (
        "select strftime(ts, '%Y-%m-%d %H:%M:%S'), gpu, util_pct, mem_used_mib from gpu_samples order by 2"
    )
    assert fleet.sql(query).rows() == [(T, "0", 40, 2048), (T, "1", 50, 2048)]
    assert ingest_text.receipt.files[0].rejected == 0


def test_a_repeated_metric_is_rejected(ingest_text):
    fleet = ingest_text(f"time,gpu,metric,value\n{T},0,gpu_util,40\n{T},0,gpu_util,50\n")
    assert fleet.sql("select line from rejects").rows() == [(3,)]


def test_jobs_between_blanks(ingest_text):
    fleet = ingest_text(f"job_id gpus start end\n7 2 {T} 2026-03-14 10:00:00\n")
    assert fleet.sql("select job_id, gpus from jobs").rows() == [("7", 2)]


def test_points_group_thousands_where_a_column_also_has_whole_numbers(ingest_text):
    fleet = ingest_text(f"time;gpu;gpu_util;mem_used\n{T};0;40;150.000\n{T};1;0;283\n")
    assert fleet.sql("select mem_used_mib from gpu_samples order by gpu").rows() == [(150_000,), (283,)]


def test_a_name_is_the_same_however_its_accents_are_stored(ingest_text):
    rows = (f'{n},{normalize(form, "zoë")},"a\nb",1,{T}\n' for n, form in enumerate(("NFC", "NFD")))
    fleet = ingest_text("job_id,user,name,gpus,start\n" + "".join(rows))
    assert fleet.sql("select user_name, name from jobs").rows() == [("zoë", "a\nb")] * 2


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("zoe\u0308", "zoë"),
        ("\u1112\u1161\u11ab", "한"),
        ("a\xa0b", "a b"),
        ("\ufeffé", "é"),
        ("张三", "张三"),
    ],
)
def test_one_untidy_name_among_tidy_ones(ingest_text, written, name):
    names = ["józef", "李四"] * 20 + [written]
    rows = (f"{n},{user},1,{T}\n" for n, user in enumerate(names))
    fleet = ingest_text("job_id,user,gpus,start\n" + "".join(rows))
    assert fleet.sql("select user_name from jobs order by job_id::int")["user_name"][-2:].to_list() == [
        "李四",
        name,
    ]


@pytest.mark.parametrize("count", ["1193", "1.193", "1,193", "1 193", "１１９３", "1.193E+03"])
def test_counts_in_a_saved_sacct_export(ingest_text, count):
    fleet = ingest_text(f"JobID;Start;ElapsedRaw;Priority;NCPUS\n7;{T};{count};{count};2K\n")
    query = "select epoch(ended_at - started_at), priority, cpus from jobs"
    assert fleet.sql(query).rows() == [(1193, 1193, 2048)]


def test_a_job_name_that_a_spreadsheet_spread_over_two_cells(ingest_text):
    fleet = ingest_text(f'JobID,JobName,Start,End,AllocTRES\n7,prep,data,{T},{T},"cpu=2,gres/gpu=4,node=1"\n')
    assert fleet.sql("select name, gpus from jobs").rows() == [("prep,data", 4)]


def _reversed(value):
    if isinstance(value, dict):
        return {key: _reversed(value[key]) for key in reversed(value)}
    return list(map(_reversed, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("name", "change", "query"),
    [
        (
            "iostat-json/xt.json",
            lambda text: json.dumps(_reversed(json.loads(text))),
            "select ts, host, since_boot, cpu_count from cpu_samples",
        ),
        (
            "sadf/u_d_n_DEV.txt",
            lambda text: text.replace("rkB/s", "Rk B/S").replace("aqu-sz", "Aqu Sz"),
            "select ts, read_kib_s, queue_length from disk_samples",
        ),
        (
            "sinfo/delimited.txt",
            lambda text: text.replace("mixed", "ｍｉｘｅｄ."),
            "select host, state from nodes",
        ),
        ("rocm-smi-text/made_up_show.log", str.rstrip, "select ts, gpu, mem_used_mib from gpu_samples"),
        (
            "slurm-assoc/assoc_tree.txt",
            lambda text: text.replace("|", "| "),
            "select name, user_name, setting, value from _policy_records",
        ),
    ],
)
def test_a_report_that_was_saved_again(new_fleet, tmp_path, name, change, query):
    (changed := tmp_path / "changed").write_text(change((FIXTURES / name).read_text(encoding="utf-8")))
    first, second = new_fleet("first"), new_fleet("second")
    assert first.ingest(FIXTURES / name).ok and second.ingest(changed).ok
    assert first.sql(f"{query} order by all").rows() == second.sql(f"{query} order by all").rows() != []


def test_each_fixture_is_read_as_its_own_format(fleet):
    for file in fleet.ingest(FIXTURES).files:
        assert file.format == Path(file.path).parent.name and file.status != "failed", file


def test_a_missing_path_leaves_no_database(tmp_path):
    fleet = gpukit.connect(tmp_path / "new.duckdb")
    assert not fleet.ingest(tmp_path / "missing").ok
    assert list(tmp_path.iterdir()) == []
    assert fleet.ingest(FIXTURES / "gpu-table").ok and not fleet.ingest(tmp_path / "missing").ok
    assert len(fleet.sql("from gpu_samples"))


def _quoted(line):
    return json.dumps(json.loads(line, parse_int=str, parse_float=str))


RESAVED = {
    "a list": lambda lines: json.dumps([json.loads(line) for line in lines], indent=2),
    "quoted numbers": lambda lines: "".join(f"{_quoted(line)}\n" for line in lines),
}


@pytest.mark.parametrize("how", RESAVED)
@pytest.mark.parametrize(("format", "table"), [("gpukit-collect", "gpu_samples"), ("gridengine", "jobs")])
def test_json_lines_saved_again_give_the_same_rows_as_they_grow(tmp_path, ingest_text, format, table, how):
    original = FIXTURES / format / "made_up.jsonl"
    clean, lines = gpukit.connect(tmp_path / "clean.duckdb"), original.read_text().splitlines()
    clean.ingest(original)
    ingest_text(RESAVED[how](lines[:1]), original.name)
    grown = ingest_text(RESAVED[how](lines), original.name)
    query = f"select columns(lambda name: name not in ('source_id', 'log_order')) from {table} order by all"
    assert grown.sql(query).to_dicts() == clean.sql(query).to_dicts()


def test_a_quoted_number_in_the_site_file_is_the_number(ingest_text):
    fleet = ingest_text('[[capacity]]\ngpus = "48"\n', "gpukit.toml")
    assert fleet.sql("select gpus from capacity").item() == 48


def test_a_reason_spread_over_cells_ends_before_the_user(ingest_text):
    fleet = ingest_text(
        "NodeName,TimeStart,TimeEnd,State,Reason,User,TRES\n"
        'g1,2026-03-14T09:00:00,2026-03-14T10:00:00,DRAIN,"ECC, GPU 3",ticket 7,root(0),"cpu=64,mem=500G"\n'
    )
    assert fleet.sql("select reason from node_events").item() == "ECC, GPU 3,ticket 7"
