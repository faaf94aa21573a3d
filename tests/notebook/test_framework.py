"""Panels and the filter bar, driven as a front end would drive them."""

import io
import json
import re
import shutil
import subprocess
import sys
import threading
from datetime import datetime
from html import unescape
from zoneinfo import ZoneInfo

import altair as alt
import polars as pl
import pytest

import gpukit
from gpukit import GpukitError, _recipes
from gpukit._errors import MissingDataError
from gpukit._notebook.panels import (
    Assumed,
    Choice,
    Figure,
    Number,
    Open,
    Several,
    Slider,
    Stat,
    Table,
    panel,
    progress,
)
from gpukit._notebook.widgets import spec
from gpukit._notebook.widgets.html import macros

SITE_ZONE = ZoneInfo("Asia/Singapore")
JOB_IDS = "select job_id from jobs where"


@pytest.fixture
def declare():
    """Declares a function as the panel "trial", for one test."""
    yield lambda **controls: panel("trial", **controls)
    del spec._panels["trial"]
    spec._panels.pop("former", None)


@pytest.fixture
def view(sample_fleet):
    return sample_fleet.explore()


@pytest.fixture
def own_fleet(sample_fleet, tmp_path):
    """A copy of the sample database, which a test may change."""
    return gpukit.connect(shutil.copy(sample_fleet.path, tmp_path / "own.duckdb"))


def on_page(shown):
    """Gives a panel or the bar its screen, as displaying it does."""
    screen = shown._connect()
    screen.files = []
    screen.send = lambda _message, buffers=(): screen.files.extend(buffers)
    shown._refresh()
    settle(shown)
    return screen


def settle(shown):
    shown._worker.wait()


def send(shown, do, **details):
    shown._receive(do, **details)
    settle(shown)


def enter(shown, name, *fields):
    send(shown, "set", name=name, fields=list(fields))


def count_jobs(scope, at_least=0):
    data, sql = scope.query(
        f"select count(*) as jobs from jobs where gpus >= {at_least} and {scope.where('jobs')}"
    )
    chart = alt.Chart(data).mark_bar().encode(x="jobs:Q")
    return Figure(f"{data.item()} jobs", chart, data, sql)


def test_a_panel_follows_its_controls_and_the_bar(declare, view, sample_fleet):
    declare(at_least=Slider("GPUs", 0, 16, 1))(count_jobs)
    shown = view.panel("trial")
    screen = on_page(shown)
    enter(shown, "at_least", 8)
    view.set(pool="train", since="2026-11-01")
    expected = sample_fleet.where(**view.filters).sql("select count(*) from jobs where gpus >= 8").item()
    assert 0 < shown.data.item() == expected == sample_fleet.sql(shown.sql).item()
    assert f"{expected} jobs" in screen.html


def test_a_filter_among_the_settings_holds_for_that_panel_alone(declare, view):
    declare()(count_jobs)
    assert view.panel("trial", pool="serve").data.item() < view.panel("trial").data.item()


def test_comparing_sets_the_previous_month_beside_it_with_the_change(declare, view):
    @declare()
    def monthly(scope):
        values = {10: ("81.3%", "30 min", "USD 1,200"), 11: ("69.5%", "2 h", "USD 3,000")}
        month = scope.selection.since.astimezone(SITE_ZONE).month
        return Figure(f"month {month}", stats=[Stat(str(n), text) for n, text in enumerate(values[month])])

    view.set(since="2026-11-01", until="2026-12-01", compare=True)
    html = on_page(view.panel("trial")).html
    assert re.search(
        "previous period: 1 Oct to 31 Oct 2026.*month 10.*This period.*month 11", html, re.DOTALL
    )
    assert re.findall("Change: ([^<]*)", html) == ["-11.8 points", "+1.5 h", "USD +1,800"]


def test_the_csv_of_a_comparison_holds_both_periods(declare, view, sample_fleet):
    declare()(count_jobs)
    view.set(since="2026-11-01", until="2026-12-01", compare=True)
    shown = view.panel("trial")
    screen = on_page(shown)
    send(shown, "export", suffix=".csv")
    counts = "select count(*) from jobs where month(submitted_at) in (10, 11) group by month(submitted_at)"
    october, november = sample_fleet.sql(f"{counts} order by min(submitted_at)").to_series()
    assert pl.read_csv(io.BytesIO(screen.files[0])).rows() == [("previous", october), ("selected", november)]


def test_the_table_of_the_period_before_sorts_pages_and_exports_too(declare, view):
    declare()(lambda scope: Figure("", tables=[Table(scope.frame(f"{JOB_IDS} {scope.where('jobs')}"))]))
    view.set(since="2026-11-01", until="2026-12-01", compare=True)
    screen = on_page(shown := view.panel("trial"))
    send(shown, "table", table="previous-1", order=[["job_id", "desc"]], page=1)
    send(shown, "export_table", table="previous-1")
    october = view._scope.unfiltered().frame(f"{JOB_IDS} month(submitted_at) = 10 order by 1 desc")
    assert re.findall(r">([^<]+)</td>", screen.html)[:12] == october["job_id"][12:24].to_list()
    assert pl.read_csv(io.BytesIO(screen.files[0]), infer_schema=False).equals(october)


def test_a_panel_at_slow_work_keeps_no_writer_waiting(declare, own_fleet):
    @declare()
    def slow(scope):
        jobs = scope.frame("from jobs").height
        progress(1, 2)
        write = (
            "import duckdb, sys; duckdb.connect(sys.argv[1]).execute('create table if not exists t (n int)')"
        )
        subprocess.run([sys.executable, "-c", write, own_fleet.path], check=True)
        return Figure(f"{jobs > 0}")

    assert own_fleet.explore().panel("trial").sentence == "True"


def test_slow_work_shows_progress_and_a_stale_result_is_dropped(declare, view):
    started, release, finished = threading.Event(), threading.Event(), []

    @declare(size=Slider("Size", 0, 9, 0))
    def slow(scope, size):
        if size == 1:
            progress(1, 4, "Replaying")
            started.set()
            release.wait(60)
            progress(2, 4, "Replaying")
        finished.append(size)
        return Figure(f"size {size}")

    shown = view.panel("trial")
    screen = on_page(shown)
    shown.set(size=1)
    assert started.wait(60)
    assert 'value="0.25"></progress>Replaying' in screen.status
    shown.set(size=2)
    shown.set(size=3)
    release.set()
    assert shown.sentence == "size 3"
    assert (finished, screen.status) == ([0, 3], "")


def test_a_panel_out_of_sight_is_marked_and_rests_and_an_earlier_selection_is_not_computed_again(
    declare, view
):
    seen = []
    declare()(lambda scope: seen.append(scope.selection.pool) or Figure(f"of {len(scope.selection.pool)}"))
    shown = view.panel("trial")
    screen = on_page(shown)
    send(shown, "sight", place="hidden")
    view.set(pool="serve")
    settle(shown)
    assert seen == [()]
    assert "gk-working" in screen.status
    send(shown, "sight", place="visible")
    assert ("of 1" in screen.html, screen.status) == (True, "")
    view.set(pool=None)
    assert (shown.sentence, seen) == ("of 0", [(), ("serve",)])


def test_a_panel_notices_a_change_of_the_database(declare, own_fleet):
    own_fleet.execute("create table mine as select 1 as n")
    declare()(lambda scope: Figure(f"{scope.frame('from mine').height} rows"))
    shown = own_fleet.explore().panel("trial")
    assert shown.sentence == "1 rows"
    own_fleet.execute("insert into mine values (2)")
    assert shown.sentence == "2 rows"


def test_a_table_sorts_searches_pages_and_exports_every_row(declare, view):
    rows = pl.DataFrame({"n": range(354), "name": [("Odd one", "even")[n % 2 == 0] for n in range(354)]})
    declare()(
        lambda scope: Figure("", tables=[Table(rows, limit=10, opens=lambda row: Figure(f"n {row['n']}"))])
    )
    shown = view.panel("trial")
    screen = on_page(shown)
    assert screen.html.count("<tr") == 1 + 10
    send(shown, "export_table", table="1")
    send(shown, "table", table="1", search="ONE odd", order=[["n", "desc"]], page=99)
    assert '"start":170,"limit":10,"found":177,"total":354' in unescape(screen.html)
    send(shown, "export_table", table="1")
    whole, found = (pl.read_csv(io.BytesIO(file)) for file in screen.files)
    assert whole.equals(rows)
    assert found["n"].to_list() == list(range(353, 0, -2))
    send(shown, "row", table="1", row=int(re.search(r"row&#34;:(\d+)", screen.html)[1]))
    assert shown.detail.sentence == "n 13"


def test_numbers_within_text_sort_by_their_value():
    names = ["5-8", "17-32", "999", "1000_2", "1000_10", "gpu2", "GPU10", None]
    table = Table(pl.DataFrame({"name": names[::-1]}), order=[("name", "asc")])
    assert table.rows["name"].to_list() == names


@pytest.mark.parametrize("search", ["oct", "2026-10"])
def test_a_search_finds_a_date_as_it_is_shown_or_exported(search):
    days = pl.DataFrame({"at": [datetime(2026, month, 5, tzinfo=SITE_ZONE) for month in (9, 10, 11)]})
    assert Table(days, search=search).rows.equals(days[1])


@pytest.mark.parametrize(("rows", "held"), [(1000, 1000), (1001, 12)])
def test_a_report_holds_a_whole_table_or_else_one_page_that_does_not_sort(rows, held):
    html = macros.figure(Figure("", tables=[Table(pl.DataFrame({"n": range(rows)}))]), "UTC", "report")
    assert (html.count("<td"), html.count("<tr hidden"), "data-grid" in html) == (held, held - 12, held > 12)
    assert f"Rows 1-12 of {rows:,}." in html


def test_an_assumption_moved_in_one_panel_reaches_all_and_sql(declare, view, sample_fleet):
    declare(limit=Assumed("target.wait_minutes"))(lambda scope: Figure(f"{scope.site.target.wait_minutes:g}"))
    first, second, apart = view.panel("trial"), view.panel("trial"), view.panel("trial", limit=5)
    on_page(first)
    enter(first, "limit", "120")
    assert [each.sentence for each in (first, second, apart)] == ["120", "120", "5"]
    query = "select count(*) filter (on_time), count(*) filter (queue_wait_s <= 7200) from jobs"
    assert len(set(gpukit.Fleet(view._scope).sql(query).row(0))) == 1
    enter(first, "limit", "")
    assert second.sentence == "30"


@pytest.mark.parametrize("wrong", [{"target.share": 3}, {"target.sharp": 0.5}, {"capacity": []}])
def test_an_assumption_that_the_site_file_would_refuse_is_refused(view, wrong):
    with pytest.raises(GpukitError, match=next(iter(wrong))):
        view.set(assume=wrong)
    assert view._state()["assumptions"] == {}


def test_what_is_saved_holds_after_a_restart(own_fleet):
    view = own_fleet.explore()
    view.set(pool="train", since="2026-11-01", assume={"target.wait_minutes": 240})
    view.save()
    later = gpukit.connect(own_fleet.path)
    assert later.explore()._state() == view._state()
    assert later.where(pool="serve").explore().filters == {"pool": ("serve",)}
    expected = later.sql("select avg((queue_wait_s <= 14400)::int) from jobs where gpus > 0").item()
    assert later.waits()["on_time_share"].item() == pytest.approx(expected)
    assert later.sql("select avg(on_time::int) from jobs where gpus > 0").item() == pytest.approx(expected)


def test_a_views_state_is_json_and_restores_controls_brush_and_rows(declare, view, sample_fleet):
    def inside(picked):
        rows = pl.DataFrame({"n": range(30)})
        table = Table(rows, opens=lambda row: Figure(f"{picked['ts'][0]:%d} {row['n']}"))
        return Figure("inside", tables=[table])

    declare(size=Slider("Size", 0, 9, 0))(lambda scope, size: Figure(f"{size}", follow=inside))
    view.set(pool=["train"], since="2026-10-05", assume={"thresholds.training_band_pct": (60, 80)})
    untouched, shown = view.panel("trial"), view.panel("trial")
    shown.set(size=4)
    shown.select(ts=(datetime(2026, 10, 7, tzinfo=SITE_ZONE), datetime(2026, 10, 9, tzinfo=SITE_ZONE)))
    send(shown.detail, "table", table="1", page=2)
    send(shown.detail, "row", table="1", row=25)

    other = sample_fleet.explore()
    other._restore(json.loads(json.dumps(view._state())))
    first, second = other.panel("trial"), other.panel("trial")
    assert (first.sentence, untouched.sentence, second.sentence) == ("0", "0", "4")
    assert second.detail.detail.sentence == "07 25"
    assert re.search("Size: 4.*Rows 25-30 of 30.*07 25", second._html("report"), re.DOTALL)
    assert (other._state(), other.filters) == (view._state(), view.filters)


def test_an_alias_is_the_panel_with_other_defaults(declare, view):
    declare(by=Choice("By", ["day", "size"]), aliases={"former": {"by": "size"}})(
        lambda scope, by: Figure(by)
    )
    assert [view.panel(name).sentence for name in ("trial", "former")] == ["day", "size"]
    assert view.panel("former", by="day").sentence == "day"
    assert "former" not in view.panels()["name"]


def test_a_selection_opens_a_figure_and_its_row_another_panel(declare, view):
    rows = Table(pl.DataFrame({"table": ["jobs", "nodes"]}), opens=lambda row: Open("schema", **row))
    picks = []
    declare()(
        lambda scope: Figure(
            "", follow=lambda picked: picks.append(picked) or Figure("inside", tables=[rows])
        )
    )
    shown = view.panel("trial")
    on_page(shown)
    send(shown, "pick", picked={"y": [9, 2], "ts": {"time": "2026-10-01T08:00:00.000"}})
    assert shown.detail.sentence == "inside"
    assert picks == [{"y": (2, 9), "ts": datetime(2026, 10, 1, 8, tzinfo=SITE_ZONE)}]
    send(shown.detail, "row", table="1", row=1)
    assert set(shown.detail.detail.data["table_name"]) == {"nodes"}
    view.set(pool="train")
    assert shown.detail is None


def test_missing_data_is_a_sentence_and_a_command(declare, view):
    @declare()
    def lacking(scope):
        raise MissingDataError("There are no disk samples.", needs=_recipes.DISKS)

    shown = view.panel("trial")
    assert (shown.sentence, shown.chart, shown.data.height) == ("There are no disk samples.", None, 0)
    assert not shown.available
    assert "iostat -xty" in on_page(shown).html


def test_a_defect_is_shown_and_raised_and_can_be_retried(declare, view):
    divisors = [1, 0]
    declare()(lambda scope: Figure(f"{1 / divisors.pop()}"))
    shown = view.panel("trial")
    assert re.search(r"a defect in gpukit \(ZeroDivisionError.*>Retry<", on_page(shown).html, re.DOTALL)
    with pytest.raises(ZeroDivisionError):
        _ = shown.data
    send(shown, "retry")
    assert shown.sentence == "1.0"


SHARE = Slider("Value", 0.5, 1, 0.95, step=0.01, format=".0%")


@pytest.mark.parametrize(
    ("control", "fields", "value"),
    [
        *((SHARE, [text], 0.9) for text in ("90%", "90 %", "90", "0.9", "0,9", "\uff19\uff10\uff05")),
        (SHARE, [""], 0.95),
        *(
            (Number("Value"), [text], 3000)
            for text in ("3,000", "3 000", "$3,000.00", "3.000,00", "3k", "3e3", "USD 3,000")
        ),
        (Number("Value"), ["1.000.000"], 1000000),
        (Number("Value"), ["0,125"], 0.125),
        *((Number("Value (min)"), [text], 90) for text in ("90 min", "1.5 h")),
        (Number("Value", 5), [" "], None),
        (Slider("Value", 1, 64, 8), ["128"], 128),
        (Choice("Value", {"day": 1, "to fit": None}), ["to fit"], None),
        (Several("Value", {"A": 1, "B": 2, "C": 3}), ["A", "C"], (1, 3)),
    ],
)
def test_values_are_read_as_people_type_them(declare, view, control, fields, value):
    declare(value=control)(lambda scope, value: Figure(repr(value)))
    shown = view.panel("trial")
    on_page(shown)
    enter(shown, "value", *fields)
    assert shown.sentence == repr(value)


@pytest.mark.parametrize(
    ("typed", "message"),
    [("cheap", "is &#39;cheap&#39;, which is not"), ("nan", "is &#39;nan"), ("150%", "must be from")],
)
def test_a_wrong_entry_is_refused_by_the_controls_name(declare, view, typed, message):
    declare(value=SHARE)(lambda scope, value: Figure(repr(value)))
    shown = view.panel("trial")
    screen = on_page(shown)
    enter(shown, "value", typed)
    assert f"Value {message}" in screen.status
    assert shown.sentence == "0.95"


def test_an_error_names_the_control_and_not_the_argument(declare, view):
    declare(pue=Number("Overhead", 0.5))(lambda scope, pue: gpukit.owned_cost(purchase=1, pue=pue))
    assert repr(view.panel("trial")).startswith("“Overhead” must be 1 or more")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("tryal", {}, "Did you mean 'trial'"),
        ("trial", {"bye": "day"}, "Did you mean 'by'"),
        ("trial", {"by": "weak"}, "Did you mean 'week'"),
        ("trial", {"pool": "trian"}, "Did you mean 'train'"),
    ],
)
def test_a_mistyped_name_suggests_the_right_one(declare, view, name, settings, message):
    declare(by=Choice("By", ["day", "week"]))(lambda scope, by: Figure(by))
    with pytest.raises(GpukitError, match=message):
        view.panel(name, **settings)


def test_exports(declare, view, tmp_path):
    declare()(count_jobs)
    shown = view.panel("trial")
    assert pl.read_csv(shown.save(tmp_path / "a.csv")).equals(shown.data)
    assert shown.save(tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert shown.save(tmp_path / "a.svg").read_text().startswith("<svg")
    with pytest.raises(GpukitError, match=r"ends in \.csv, \.png or \.svg"):
        shown.save(tmp_path / "a.xlsx")


def test_every_part_of_a_figure_escapes_its_text():
    name = "</script><script>alert(1)</script>"
    frame = pl.DataFrame({name: [name], "command": [name], "name": [name]})
    chart = alt.Chart(frame.select("name")).mark_text().encode(text="name:N")
    tables, stats = [Table(frame, name)], [Stat(name, name, name)]
    figure = Figure(name, chart, title=name, stats=stats, tables=tables, notes=[name], commands=[name])
    html = macros.figure(figure, "UTC", "live")
    assert html.count("<script") == html.count("</script") == 1


def test_many_notes_are_a_list_and_stay_text():
    html = macros.figure(Figure("", notes=[f"<b>{n}" for n in range(5)]), "UTC", "live")
    assert html.count("<li>&lt;b&gt;") == 5


def options(html, name):
    control = re.search(f'data-name="{name}"(.*?)(data-name=|$)', html, re.DOTALL)
    return control and re.findall('(?:option|"checkbox") value="([^"]*)"', control[1])


def test_the_bar_offers_only_what_exists(view, sample_fleet):
    screen = on_page(view)
    assert options(screen.html, "period")[-4:] == ["Dec 2026", "Nov 2026", "Oct 2026", "Sep 2026"]
    assert options(screen.html, "cluster") is None
    enter(view, "state", "failed", "timeout")
    enter(view, "pool", "serve")
    assert view.filters == {"pool": ("serve",), "state": ("failed", "timeout")}
    served = sample_fleet.sql("select host from nodes where pool = 'serve' order by host")["host"].to_list()
    assert options(screen.html, "host") == served
    send(view, "reset")
    assert view.filters == {}


def test_the_bar_refuses_an_assumption_by_its_label(view):
    screen = on_page(view)
    enter(view, "prices.pue", "0.5")
    view._refresh()
    settle(view)
    assert "“PUE” cannot be 0.5" in screen.status


def test_the_bars_dates_include_the_last_day_in_the_sites_zone(view):
    screen = on_page(view)
    enter(view, "days", "2026-10-01", "2026-10-31")
    october = {
        "since": datetime(2026, 10, 1, tzinfo=SITE_ZONE),
        "until": datetime(2026, 11, 1, tzinfo=SITE_ZONE),
    }
    assert view.filters == october
    assert " selected>Oct 2026" in screen.html
    enter(view, "days", "2026-10-01", "2026-09-01")
    assert view.filters == october
    assert "ends before it begins" in screen.status


def test_a_budget_starts_from_the_gpus_of_a_single_log(ingest_text):
    rows = [f"2026/10/01 10:0{n // 2}:00.000, {n % 2}, NVIDIA A100-SXM4-80GB, 50 %" for n in range(6)]
    fleet = ingest_text("\n".join(["timestamp, index, name, utilization.gpu [%]", *rows, ""]), "one.csv")
    assert fleet.explore().panel("budget", prices={"purchase": 10_000}).data["amount"][0] == 20_000
