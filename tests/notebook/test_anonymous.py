"""Anonymizing leaves no name, and changes no number."""

import json
import random
import re
from collections import defaultdict
from itertools import count

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpukit import Fleet, GpukitError
from gpukit._notebook.report import anonymous
from gpukit._notebook.report.pseudonyms import Pseudonyms
from tests.notebook.test_report import readable, write_notebook

PEOPLE = ["maria.duarte", "Okonkwo_Lab", "zq-ünal", "张伟", "o'fyodorov", "qxadams"]
ANY_NAME = st.from_regex(r"(zq|Xj|王)[a-zA-Zé]{2,5}([._-][a-z]{1,3}[0-9]?)?", fullmatch=True)
_places = count()


def busy_site(fleet, folder, names, seed=0):
    """Made up: two partitions named after people, a quota, and jobs so alike that every ranking has ties."""
    users, accounts = names[:4], names[4:]
    queues = [f"gpu.{users[0].title()}", f"{users[1].lower()}-h100"]
    rng, free, rows = random.Random(seed), defaultdict(int), []
    for job in range(160):
        user, queue, node = job % 4, job // 4 % 2, job // 8 % 2
        submitted = 1_772_323_200 + job // 16 * 86_400
        started = max(submitted, free[queue, node])
        free[queue, node] = ended = started + rng.choice([3600, 7200])
        who = f"{users[user]},{accounts[user % 2]},{users[user]}-sweep,{queues[queue]},qxnode{queue}{node}"
        rows.append(f"{job},{who},4,{submitted},{started},{ended},{'failed' if job % 5 else 'completed'}")
    header = "job_id,user_name,account,name,queue,hosts,gpus,submitted_at,started_at,ended_at,state"
    (logs := folder / f"from-{users[2]}").mkdir(parents=True)
    (logs / "jobs.csv").write_text("\n".join([header, *rows, ""]), encoding="utf-8")
    (logs / "assoc.txt").write_text(
        f"Account|User|ParentName|GrpTRES|\nroot||||\nqxfaculty||root||\n{accounts[0]}||qxfaculty|gres/gpu=8|\n",
        encoding="utf-8",
    )
    (logs / "gpukit.toml").write_text(
        f'description = "Kept by {users[0]}"\n[pools."{queues[0]}".quotas]\n"{accounts[1]}" = 8\n'
        f'[[capacity]]\npool = "{queues[0]}"\ngpus = 8\ngpus_per_node = 4\n',
        encoding="utf-8",
    )
    assert fleet.ingest(logs).ok
    return fleet


def all_text(scope):
    columns = scope.frame(
        "select table_name, column_name from duckdb_columns() semi join duckdb_tables() using (table_name) "
        "where data_type like 'VARCHAR%'"
    )
    dump = " union ".join(f'select "{column}"::varchar from {table}' for table, column in columns.rows())
    return " ".join(scope.frame(dump).to_series().drop_nulls()).lower()


def figures(fleet):
    frames = fleet.usage(["account", "user_name"]), fleet.waits(["pool", "user"]), fleet.allocation()
    quotas = fleet.sql("select name, amount from limits order by all")
    answers = [fleet.verdict().to_dict(), *(frame.to_dicts() for frame in (*frames, quotas))]
    return json.dumps(answers, default=str, ensure_ascii=False)


@pytest.mark.slow
@settings(max_examples=4)
@given(st.lists(ANY_NAME, min_size=6, max_size=6, unique_by=str.lower), st.integers(0, 99))
@example(PEOPLE, 0)
def test_no_name_and_the_same_numbers(new_fleet, tmp_path, names, seed):
    folder = tmp_path / str(place := next(_places))
    fleet = busy_site(new_fleet(place), folder, names, seed)
    scope, pseudonyms = anonymous.copy(fleet._scope, folder)
    held = all_text(scope)
    assert [name for name in (*names, "qxnode", "qxfaculty") if name.lower() in held] == []
    restored = re.sub(
        r"(?i)(anon|host)_\d+", lambda new: pseudonyms._real[new[0].lower()], figures(Fleet(scope))
    )
    unquoted = str.maketrans("", "", "'\"\\")  # as a name is in a shell command
    assert restored.lower().translate(unquoted) == figures(fleet).lower().translate(unquoted)


@pytest.mark.slow
def test_samples_stay_joined_to_their_jobs(sample_fleet, tmp_path):
    scope, _ = anonymous.copy(sample_fleet._scope, tmp_path)
    real = sample_fleet.sql(
        "select unnest([user_name, account, name]) from jobs union select host from hosts "
        "union select parse_filename(path) from sources union select run from train_steps"
    ).to_series()
    assert set(re.findall(r"[\w.-]+", all_text(scope))) & set(real) <= {"train", "serve"}  # the pools
    for query in (
        "select pool, round(sampled_gpu_hours), round(busy_share, 5), round(idle_gpu_hours) from pool_usage",
        "select jobs, round(allocated_gpu_hours), round(busy_share, 5) from user_usage",
    ):
        assert scope.frame(f"{query} order by all").equals(sample_fleet.sql(f"{query} order by all"))
    assert Fleet(scope).plan().mfu().assumptions == sample_fleet.plan().mfu().assumptions


@pytest.mark.slow
def test_a_notebook_leaks_through_no_prose_title_alias_or_table(fleet, tmp_path):
    busy_site(fleet, tmp_path, [*PEOPLE[:3], "data", "qxlab", "qxadams"])
    path = str(fleet.path)
    fleet.execute("create table teams (name varchar primary key, remark varchar)")
    fleet.execute("insert into teams values ('qxlab', 'Uses QXNODE01 a lot')")
    fleet.execute(
        "create view funded as from jobs join teams on teams.name = account where account = 'qxlab'"
    )
    notebook = write_notebook(
        tmp_path / "mine.ipynb",
        "# Maria Duarte on QXNODE01.example.org\n\nThe [data](https://example.org/data/guide).",
        f"import altair as alt, gpukit\nfleet = gpukit.connect({path!r})\nfleet.ingest('.')\nfleet",
        "print('found', fleet.sql(\"from jobs where user_name in ('data', 'zq-ünal')\").height)",
        "mine = fleet.sql(\"select count(*) as Okonkwo_Lab from jobs where user_name = 'Okonkwo_Lab'\")",
        "alt.Chart(mine, title='Jobs of OKONKWO_LAB').mark_bar().encode(x='Okonkwo_Lab')",
        "view = fleet.explore()\ndisplay(fleet.sql('from funded'), view.panel('sources'))",
        "view.panel('groups', first='user: data', second='user: maria.duarte')",
    )
    with pytest.warns(UserWarning, match="your text keeps them: data"):
        report = fleet.where(account=["qxlab", "qxadams"]).report(
            tmp_path / "a.html", notebook, anonymize=True
        )
    text = readable(report)
    assert re.findall(f"(?i)maria|duarte|okonkwo|ünal|qxnode|qxlab|qxadams|{tmp_path.name}", text) == []
    assert '<a href="https://example.org/data/guide">data</a>' in text
    assert "found 80" in text
    assert "Rows 1-50 of 80" in text
    assert re.search(r'\[\{"anon_\d+":40\}\]', text)
    assert re.search(r"User anon_\d+ against user anon_\d+", text)


@pytest.mark.slow
def test_a_name_from_outside_the_database_stops_the_report(fleet, tmp_path):
    busy_site(fleet, tmp_path, PEOPLE)
    (tmp_path / "notes.txt").write_text("ask MARIA_DUARTE")
    notebook = write_notebook(tmp_path / "mine.ipynb", "print(open('notes.txt').read())")
    with pytest.raises(GpukitError, match="'MARIA_DUARTE' would be left"):
        fleet.report(tmp_path / "out.html", notebook, anonymize=True)
    assert not (tmp_path / "out.html").exists()


@pytest.mark.slow
def test_an_accounts_report_names_nobody_else_and_has_its_own_figures(fleet, tmp_path, cli):
    busy_site(fleet, tmp_path, ["maria.duarte", "Okonkwo_Lab", "qxchen", "qxsato", "qxlab", "qxadams"])
    done = cli("account-reports", "out", "--db", fleet.path, "--account", "qxlab")
    assert done.returncode == 0, done.stderr
    text = readable(tmp_path / "out" / "qxlab.html")
    assert re.findall("(?i)okonkwo|qxsato|qxadams", text) == []
    assert all(name in text for name in ("Account: qxlab", "maria.duarte"))
    share = fleet.where(account="qxlab").waits()["on_time_share"].item()
    assert f"{share:.1%}" in text.partition("<hr")[0]


def pseudonyms(**real):
    hosts = {host: host.lower().partition(".")[0] for host in real.get("host", ())}
    return Pseudonyms(defaultdict(set, {kind: set(names) for kind, names in real.items()}), hosts)


@pytest.mark.parametrize(
    "page",
    [
        "<td>Maria.Duarte</td>",
        "gpu.MARIA-DUARTE.x",
        r'{"a":"o\u0027fyodorov"}',
        "o&#39;fyodorov",
        "?q=%E5%BC%A0%E4%BC%9F",
        "这是张伟的",
        '<img src="data:image/svg+xml;base64,PHRleHQ+cXhhZGFtczwvdGV4dD4=">',
    ],
)
def test_the_scan_sees_through_case_and_encoding(page):
    assert pseudonyms(anon=PEOPLE).leak(page)


def test_the_scan_passes_ordinary_words_and_pseudonyms():
    names = pseudonyms(anon=["data", "mark", "1001", "qxadams"], job=["test-2", "30 min"], host=["host_1"])
    assert names.leak('{"data": 1001, "mark": "test-2"} in 30 min, anon_1 on host_01, qxadamsville') is None
    assert names.of("host", "host_1") == "host_01"


def test_a_views_state_and_a_cells_strings_are_renamed_where_a_word_is_a_name():
    names = pseudonyms(anon=["data", "user"])
    state = {"settings": {"by": "user", "quota_account": "data"}, "tables": {"1": {"search": "data"}}}
    renamed = {"settings": {"by": "user", "quota_account": "anon_1"}, "tables": {"1": {"search": "anon_1"}}}
    assert names.in_settings(state) == renamed
    code = 'view.panel("waits", by="user", account=["data"]).data'
    assert names.in_code(code) == code.replace('"data"', '"anon_1"')


def test_a_hosts_spellings_stay_one_host_and_labels_keep_their_order():
    names = pseudonyms(anon=["ann"], label=["a100", "ns-ann", "zen"], host=["gpu9", "GPU9.site.org", "gpu10"])
    assert [names.of("host", host) for host in ("gpu10", "gpu9", "GPU9.site.org")] == [
        "host_1",
        "host_2",
        "host_2.1",
    ]
    pools = [names.of("pool", pool) for pool in ("a100", "ns-ann", "zen")]
    assert pools == sorted(pools)
    assert names.reveal(" ".join(pools)) == "a100 anon_3 zen"
