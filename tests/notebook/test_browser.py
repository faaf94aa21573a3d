"""JupyterLab and Notebook 7 in Chromium, with no network: what an analyst does, and what they then see."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import polars as pl
from playwright.sync_api import expect

from gpukit._notebook import NOTEBOOKS
from scripts.jupyterlab import brush, cell
from tests.notebook.analyst import ask, downloaded, enter, in_each_app, on_time, tick

PIVOT = "%%sql\ncreate temp table mine as select pool from jobs;\npivot mine on pool using count(*)"
GPU_JOBS = "%%sql\nselect job_id, user_name, ended_at - started_at as ran from jobs where gpus > 0"


def test_it_listens_on_loopback_and_has_every_notebook(lab):
    assert lab.url.startswith("http://127.0.0.1:")
    assert {path.name for path in lab.folder.glob("[0-9]*.ipynb")} == {
        path.name for path in NOTEBOOKS.glob("*.ipynb")
    }


@in_each_app
def test_panels_and_sql_follow_what_is_typed_and_export_every_row(lab, page, run, app):
    run('view.panel("waits")', PIVOT, GPU_JOBS, app=app)
    expect(page.get_by_text("official Jupyter news")).to_have_count(0)
    tick(page, "size", "1", "2")
    page.get_by_role("button", name="Assumptions").click()
    enter(page.locator(".gk-bar"), "On time within (min)", "20 h")
    enter(page.locator(".gk-bar"), "Target", "90%")
    page.keyboard.press("Escape")
    waits = cell(page, '"waits"')
    expect(waits.locator(".gk-view .gk-value").first).to_have_text(on_time(lab, 1200, "gpus <= 2"))
    expect(waits.locator(".gk-view svg")).to_contain_text("Target 90%")

    ((small,),) = ask(lab, "select count(*) from jobs where pool = 'train' and gpus > 0 and gpus <= 2")
    expect(cell(page, "pivot").locator(".gk-view td").last).to_have_text(str(small))
    grid = cell(page, "as ran").locator(".gk-view")
    expected = ask(
        lab, "select job_id, epoch(ended_at) - epoch(started_at) from jobs where gpus > 0 and gpus <= 2"
    )
    expect(grid).to_contain_text(f"Rows 1-20 of {len(expected):,}")
    expect(page.locator(".gk-bar")).to_be_in_viewport(ratio=1)
    saved = pl.read_csv(downloaded(page, grid.get_by_text("Table as CSV")), schema_overrides={"job_id": str})
    assert sorted(saved["job_id", "ran"].rows(), key=str) == sorted(expected, key=str)

    grid.get_by_role("searchbox").press_sequentially("rcohen")
    grid.get_by_role("columnheader", name="job_id").click()
    own = "from jobs where gpus > 0 and gpus <= 2 and user_name = 'rcohen'"
    found = ask(lab, f"select job_id {own} order by split(job_id, '_')::int[]")
    expect(grid).to_contain_text(f"of {len(found):,} found")
    grid.get_by_role("link", name="Next").click()
    expect(grid.locator("td").first).to_have_text(found[20][0])


@in_each_app
def test_a_brush_opens_its_jobs_and_is_shared_as_seen(lab, page, run, app):
    pools = 'print(len(fleet.sql("from pools")), "pools")'
    run('view.panel("scatter")', 'view.panel("key_figures")', pools, app=app)
    tick(page, "pool", "train")
    figures = cell(page, '"key_figures"').locator(".gk-view .gk-stats")
    expect(figures).to_contain_text(on_time(lab, where="pool = 'train'"))
    on_screen = figures.locator(".gk-value").all_inner_texts()
    scatter = cell(page, '"scatter"')
    expect(scatter.locator(".gk-working")).to_have_count(0)
    brush(page, scatter)
    jobs = scatter.locator(".gk-view .gk-table", has=page.locator("th", has_text="Job ID")).first
    count = re.search(r"of ([\d,]+)", jobs.locator(".dt-info").inner_text())[1]
    saved = pl.read_csv(downloaded(page, jobs.get_by_text("Table as CSV")), infer_schema=False)
    assert f"{saved.height:,}" == count
    inside = "from gpu_samples where pool = 'train' and util_pct < 10 and mem_used_pct >= 10"
    # Where a job holds whole nodes, the logs leave no doubt about whose samples they are.
    whole = f"""select job_id, count(ts) > 0 from (from jobs where pool = 'train' and gpus = 8 * node_count) j
        join job_hosts h using (job_id, attempt)
        left join ({inside}) s on s.host = h.host and ts >= started_at and ts < held_until group by 1"""
    expected = dict(ask(lab, whole))
    assert {job: job in saved["job_id"] for job in expected} == expected
    assert sum(expected.values()) > 12
    hosts = scatter.locator(".gk-view .gk-table", has_text="Hosts").get_by_text("Table as CSV")
    counts = pl.read_csv(downloaded(page, hosts))["host", "samples"].sort("host").rows()
    assert counts == ask(lab, f"select host, count(*) {inside} group by 1 order by 1")
    job_id = jobs.locator("td").first.inner_text()
    jobs.locator("td").first.click()
    job = scatter.locator(".gk-view .gk-detail .gk-detail .gk-title")
    expect(job).to_contain_text(job_id)
    finding = job.inner_text()
    if app == "notebook":  # a report starts another kernel, and is the same from either
        return

    page.locator(".gk-bar").get_by_role("button", name="Share").click()
    shared = lab.folder / "shared.html"
    shared.write_bytes(downloaded(page, page.get_by_role("button", name="With names")).read_bytes())
    report = page.context.new_page()
    report.goto(shared.as_uri())
    for text in ("Selection: Pool: train", f"of {count}", finding, "2 pools"):
        expect(report.locator("body")).to_contain_text(text)
    assert report.locator(".gk-stats").last.locator(".gk-value").all_inner_texts() == on_screen


@in_each_app
def test_the_main_cause_leads_to_its_jobs_and_their_proof(lab, page, app):
    replace(lab, app=app).run(page, "05_bottlenecks.ipynb")
    expect(page.locator(".jp-CodeCell .cm-content").locator("visible=true")).to_have_count(0)
    first = cell(page, "view.panel(").locator(".gk-live")
    expect(first).to_contain_text("The main cause of lost GPU time: idle allocations")
    first.get_by_role("cell", name="stragglers").click()
    first.locator(".gk-detail td").first.click()
    expect(first).to_contain_text(re.compile("gpu03:5 held back job.*Clock"))
    lab.stop_kernels(page)


@in_each_app
def test_panels_are_drawn_on_a_machine_so_busy_that_their_script_loads_late(lab, page, run, app):
    # Each script that a widget loads holds the page for longer than anywidget waits for it.
    page.add_init_script("""const create = URL.createObjectURL;
        URL.createObjectURL = (blob) => create(blob.type != "text/javascript" ? blob
            : new Blob(["await new Promise((go) => setTimeout(go, 3000));", blob], { type: blob.type }));""")
    run('view.panel("waits")', app=app)
    page.context.new_cdp_session(page).send("Emulation.setCPUThrottlingRate", {"rate": 4})
    lab.run_all(page)
    page.get_by_label("Period", exact=True).select_option("Nov 2026")
    page.get_by_label("Compare with").check()
    waits = cell(page, '"waits"').locator(".gk-view")
    for side, month in ((".gk-earlier", 10), (".gk-current", 11)):
        expected = on_time(lab, where=f"month(submitted_at) = {month}")
        expect(waits.locator(f"{side} .gk-value").first).to_have_text(expected)
        expect(waits.locator(f"{side} svg")).to_be_visible()
    assert any("Failed to initialize model" in error for error in page.errors)


@in_each_app
def test_a_panel_says_when_the_connection_drops_and_catches_up_after_it_and_after_an_ingest(
    lab, page, run, app, tmp_path
):
    sockets = []
    page.route_web_socket(
        re.compile("/api/kernels/"), lambda end: sockets.extend([end, end.connect_to_server()])
    )
    run("%%sql\nselect count(*) as jobs from jobs", app=app)
    grid = cell(page, "%%sql").locator(".gk-view")
    ((before,),) = ask(lab, "select count(*) from jobs")
    expect(grid.locator("td")).to_have_text(str(before))

    # The browser is told that the connection is gone, and its attempts to connect again fail.
    page.evaluate("""() => {
        window.settings = jupyterapp.shell.currentWidget.sessionContext.session.kernel.serverSettings;
        window.attempts = 0;
        settings.WebSocket = class { constructor() { attempts++ } close() {} };
    }""")
    for end in sockets:
        end.close(code=4000)
    page.wait_for_function("attempts > 0")
    expect(grid).to_contain_text("The kernel is out of reach")
    log = tmp_path / "late.csv"
    log.write_text(f"job_id,submitted_at,gpus,state\nlate-{app},2026-09-20T00:00:00,0,cancelled\n")
    ingest = [sys.executable, "-m", "gpukit", "ingest", log, "--db", lab.db, "--format", "jobs-table"]
    subprocess.run(ingest, check=True, capture_output=True)
    expect(grid.locator("td")).to_have_text(str(before))
    # In one step, or Jupyter's own next attempt might come first and take the button away.
    retry = grid.get_by_role("button", name="Retry")
    retry.evaluate("retry => { settings.WebSocket = WebSocket; retry.click() }")
    expect(grid.locator("td")).to_have_text(str(before + 1))
    tick(page, "pool", "serve")
    expect(grid.locator("td")).to_have_text(
        str(*ask(lab, "select count(*) from jobs where pool = 'serve'")[0])
    )
    expect(grid.locator(".gk-status")).to_be_empty()


def test_a_chart_is_compiled_once_and_then_takes_new_rows(lab, page, run):
    query = "select pool, count(*) as jobs from jobs where {scope.where('jobs')} group by all"
    run(f"""from gpukit._notebook import marks, panels
@panels.panel("trial")
def trial(scope):
    jobs = scope.frame(f"{query}")
    return panels.Figure("", marks.plot(jobs).mark("text").encode(y="pool", text="jobs"))
view.panel("trial")""")
    drawing = cell(page, "trial").locator(".gk-view svg").element_handle()
    tick(page, "state", "failed")
    ((failed,),) = ask(lab, "select count(*) from jobs where pool = 'train' and state = 'failed'")
    expect(page.locator(".gk-view svg .role-mark text", has_text=re.compile(f"^{failed}$"))).to_be_visible()
    assert drawing.evaluate("svg => svg.isConnected")


def test_what_is_saved_is_there_after_a_restart_and_logs_are_found_where_the_lab_started(lab, page, run):
    logs = lab.folder.parent / "logs"
    logs.mkdir()
    (logs / "one.csv").write_text("timestamp, index, utilization.gpu [%]\n2026/10/01 10:00:00.000, 0, 50 %\n")
    run('print(gpukit.connect("other.duckdb").ingest("logs"))')
    expect(cell(page, "other.duckdb")).to_contain_text("1 new row")
    tick(page, "pool", "train")
    page.get_by_role("button", name="Assumptions").click()
    enter(page.locator(".gk-bar"), "PUE", "0,5")
    expect(page.locator(".gk-failed")).to_contain_text("“PUE” cannot be 0.5")
    enter(page.locator(".gk-bar"), "On time within (min)", "1,200")
    page.keyboard.press("Escape")
    page.locator(".gk-bar").get_by_role("button", name="Save").click()
    expect(page.locator(".gk-said")).to_contain_text("Saved in the database")
    lab.stop_kernels(page)

    run('view.panel("waits")', app="notebook")
    expected = on_time(lab, 1200, "pool = 'train'")
    expect(cell(page, '"waits"').locator(".gk-view .gk-value").first).to_have_text(expected)
    for name in ("Reset", "Save"):  # for the other tests
        page.locator(".gk-bar").get_by_role("button", name=name).click()
    expect(page.locator(".gk-said")).to_contain_text("Saved in the database")


def test_a_saved_notebook_holds_its_state_and_reopens_with_its_charts(lab, page, run):
    run('view.panel("waits")')
    tick(page, "pool", "train")
    cell(page, '"waits"').get_by_label("By", exact=True).select_option("month")
    expect(cell(page, '"waits"').locator(".gk-snapshot")).to_contain_text("By: month")
    expect(page.locator(".gk-snapshot img").first).to_be_hidden()
    lab.command(page, "docmanager:save")
    cells = json.loads((lab.folder / "trial.ipynb").read_text())["cells"]
    bar, waits = (each["outputs"][-1]["metadata"]["gpukit"] for each in cells[:2])
    assert (bar["filters"], waits["panels"][0]["settings"]) == ({"pool": ["train"]}, {"by": "month"})
    lab.stop_kernels(page)
    lab.open(page, "trial.ipynb")
    expect(page.locator(".gk-snapshot img").first).to_be_visible()
    expect(page.get_by_text("model not found").first).to_be_attached()
    expect(page.get_by_text("model not found").locator("visible=true")).to_have_count(0)
