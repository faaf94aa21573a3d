"""Tables in a browser: those of a query, the live panel, the verdict and a report."""

import polars as pl
from playwright.sync_api import expect

from scripts.jupyterlab import cell
from tests.collect.stand_in import build
from tests.notebook.analyst import ask, downloaded, in_each_app, tick
from tests.notebook.test_report import open_report, write_notebook

MANY = "%%sql\nselect n % 7 as few, n, '<b>' || n as text from range(1_000_000) t(n)"
STAND_IN = """import ctypes, os, pynvml
os.environ["STANDIN_CARDS"], pynvml.nvmlLib = "HAHA", ctypes.CDLL({!r})
gpukit.live(0.5)"""


def column(table, place=1):
    return table.locator(f"tbody td:nth-child({place})")


def heading(table, name):
    return table.locator("th").get_by_text(name, exact=True)


@in_each_app
def test_a_million_rows_sort_by_two_columns_and_stay_text(page, run, app):
    run(MANY, app=app)
    table = cell(page, "as few").locator(".gk-view .gk-table")
    expect(table).to_contain_text("Rows 1-20 of 1,000,000")
    heading(table, "few").click()
    heading(table, "n").click(modifiers=["Shift"])
    table.get_by_label("Rows on a page").select_option("100")
    expected = [f"<b>{n}" for n in range(999_998, 0, -7)]
    expect(column(table, 3)).to_have_text(expected[:100])
    table.get_by_role("link", name="3", exact=True).click()
    expect(column(table, 3)).to_have_text(expected[200:300])
    table.get_by_role("searchbox").press_sequentially("nothing like it")
    expect(table).to_contain_text("0 rows found among 1,000,000")
    expect(table.get_by_role("searchbox")).to_be_focused()
    assert not [error for error in page.errors if "DataTables" in error or "TypeError" in error]


def test_a_heading_clicked_at_once_keeps_what_was_typed(page, run):
    run("%%sql\nselect n from range(100) t(n)")
    table = cell(page, "range(100)").locator(".gk-view .gk-table")
    table.get_by_role("searchbox").evaluate("""box => {
        box.value = "7";
        box.dispatchEvent(new Event("input"));
        box.closest(".gk-table").querySelector("th").click();
    }""")
    expect(column(table)).to_have_text([str(n) for n in range(99, 0, -1) if "7" in str(n)])


def test_the_order_outlasts_a_filter_and_the_page_does_not(lab, page, run):
    run("%%sql\nselect job_id from jobs")
    table = cell(page, "from jobs").locator(".gk-view .gk-table")
    heading(table, "job_id").click()
    heading(table, "job_id").click()
    table.get_by_role("link", name="Next").click()
    expect(table).to_contain_text("Rows 21-40")
    tick(page, "pool", "train")
    expected = ask(
        lab, "select job_id from jobs where pool = 'train' order by split(job_id, '_')::int[] desc"
    )
    expect(table).to_contain_text(f"Rows 1-20 of {len(expected):,}")
    expect(column(table)).to_have_text([job for (job,) in expected[:20]])


def test_a_table_that_is_never_paged_grows_with_its_rows(lab, page, run):
    run("""from gpukit._notebook import panels
@panels.panel("trial")
def trial(scope):
    rows = scope.frame(f"select distinct user_name from jobs where {scope.where('jobs')}")
    return panels.Figure("", tables=[panels.Table(rows, limit=len(rows))])
view.set(pool="serve")
view.panel("trial")""")
    table = cell(page, "trial").locator(".gk-view .gk-table")
    expect(table.locator(".dt-info")).to_be_visible()
    page.locator(".gk-bar").get_by_role("button", name="Reset").click()
    ((users,),) = ask(lab, "select count(distinct user_name) from jobs")
    expect(table.locator(".dt-info")).to_have_text(f"{users} rows")
    expect(column(table)).to_have_count(users)


def test_the_live_panels_table_keeps_its_order_from_sample_to_sample(page, run, tmp_path):
    run(STAND_IN.format(str(build(tmp_path))))
    live = cell(page, "gpukit.live").locator(".gk-view")
    devices = live.locator(".gk-table", has_text="Devices")
    heading(devices, "GPU").click()
    heading(devices, "GPU").click()
    expect(column(devices)).to_have_text(list("3210"))
    expect(live.locator(".gk-sentence")).not_to_have_text(live.locator(".gk-sentence").inner_text())
    expect(column(devices)).to_have_text(list("3210"))
    devices.get_by_role("searchbox").press_sequentially("h100")
    expect(devices).to_contain_text("2 rows found among 4")
    assert pl.read_csv(downloaded(page, devices.get_by_text("Table as CSV")))["gpu"].to_list() == [2, 0]


def test_the_verdict_lists_all_who_gain_and_lose(lab, page, run):
    run('view.panel("verdict")')
    table = cell(page, '"verdict"').locator('.gk-view [data-section="Plan"] .gk-table')
    table.get_by_role("searchbox").press_sequentially("user")
    heading(table, "Jobs").click()
    counted = "from jobs where pool = 'train' and gpus > 0 and started_at not null"
    users = ask(lab, f"select user_name {counted} group by 1 order by count(*) desc")
    expect(table).to_contain_text(f"of {len(users)} found")
    expect(column(table, 2).first).to_have_text(users[0][0])


def test_a_reports_table_is_whole_and_sorts_by_value_with_no_kernel(fleet, page, tmp_path):
    waits = "import polars as pl\npl.DataFrame({'wait_s': [7200, None, 86400, *range(60, 0, -1)]})"
    open_report(page, fleet.report(tmp_path / "a.html", write_notebook(tmp_path / "a.ipynb", waits)))
    table = page.locator(".gk-table")
    expect(table).to_contain_text("Rows 1-50 of 63")
    heading(table, "Wait").click()
    assert column(table).all_inner_texts()[:4] == ["24 h", "2 h", "1 min", "59 s"]
    heading(table, "Wait").click()
    table.get_by_role("link", name="Next").click()
    assert column(table).all_inner_texts()[-3:] == ["2 h", "24 h", "–"]
    table.get_by_role("searchbox").fill("24 h")
    expect(table).to_contain_text("1 row found among 63")
    assert page.errors == []
