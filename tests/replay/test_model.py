"""The rules between a replay and a promise."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from gpukit._replay.history import History
from gpukit._replay.model import Forecast, _promise
from gpukit._replay.sizing import Sweep
from gpukit._replay.trust import _grade
from gpukit._replay.world import Cluster, Nodes, Workload
from gpukit._thresholds import Thresholds
from gpukit._verdict.what_if import replayable


@pytest.mark.parametrize(
    ("gap", "ratio", "correlation", "grade"),
    [
        (0.04, 1.4, 0.85, "green"),
        (0.04, 1.4, None, "green"),
        (0.1, 1, 0.9, "amber"),
        (0, 2, 0.9, "amber"),
        (0, 1, 0.75, "amber"),
        (0.2, 1, 0.9, "red"),
        (0, 3, 0.9, "red"),
        (0, 1, 0.5, "red"),
    ],
)
def test_any_one_figure_lowers_the_grade(gap, ratio, correlation, grade):
    assert _grade(Thresholds(), gap, ratio, correlation) == grade


@pytest.mark.parametrize(
    ("recorded", "plain", "changed", "explained", "expected"),
    [
        (0.6, 0.6, 0.8, 1, 0.8),
        (0.6, 0.7, 0.85, 1, 0.75),  # a kinder replay's gain is not stretched
        (0.6, 0.7, 1, 1, 0.9),
        (0.6, 0.5, 0.75, 1, 0.8),  # a harsher one's is scaled down
        (0.6, 0.5, 1, 1, 1),
        (0.6, 0.5, 0.9, 0.9, 0.9),  # and never passes the held jobs
        (0.6, 0.7, 0.65, 1, 0.55),
    ],
)
def test_the_promise(recorded, plain, changed, explained, expected):
    shares = map(np.array, (recorded, plain, changed, explained))
    assert _promise(*shares, free=1) == pytest.approx(expected)


def forecast(recorded, without_longest, *resampled):
    shares = np.array([recorded, without_longest, *resampled])
    return Forecast(recorded, shares, shares, np.full(len(shares), 0.95), starves=False)


@pytest.mark.parametrize(
    ("shares", "surely", "perhaps"),
    [
        ((0.96, 0.96, 0.97, 0.96, 0.96, 0.9), True, True),
        ((0.96, 0.96, 0.97, 0.96, 0.9, 0.9), False, True),
        ((0.9495, 0.9505, 0.9, 0.9, 0.9, 0.9), False, True),
        ((0.93, 0.93, 0.97, 0.96, 0.9, 0.9), False, True),
        ((0.93, 0.93, 0.97, 0.9, 0.9, 0.9), False, False),
    ],
)
def test_an_answer_must_survive_shaking(shares, surely, perhaps):
    assert (forecast(*shares).surely(), forecast(*shares).perhaps()) == (surely, perhaps)


def test_a_lucky_size_below_a_dip_is_not_the_answer():
    def at(_changes, gpus):
        return forecast(*[0.99 if gpus == 12 or gpus >= 28 else 0.9] * 3)

    jobs = SimpleNamespace(gpus=np.full(20, 4), pool=np.zeros(20), nodes=0, queued_s=np.zeros(20), run_s=1)
    model = SimpleNamespace(gpus=8, node_size=4, pool=0, forecast=at, prepare=lambda *_: None)
    model.history, model.world = SimpleNamespace(ran=jobs), lambda _: (jobs, None)
    sweep = Sweep(model)
    assert sweep.gpus(sweep._least(sweep.forecasts([0]), Forecast.sure_margin)) == 28


def test_added_gpus_are_counted_by_their_mean_and_their_peak_in_each_stretch():
    jobs = Workload.of([-1, 1.5, 3], [3, 0.1, 6], [5, 1, 4])
    model = SimpleNamespace(pool=0, waits=lambda *_: ((jobs, Cluster(Nodes.of([9]))), np.zeros(3)))
    mean, peak = Sweep(model).added_gpus_held(9, 8, np.arange(5.0))
    assert (mean.tolist(), peak.tolist()) == (pytest.approx([4, 4.1, 0, 3]), [4, 5, 0, 3])


@pytest.mark.parametrize(
    ("so_far_h", "limit_s", "expected_h"),
    [(0.5, 36000, 4.5), (2, 36000, 8), (2, 72000, 9), (9, 36000, 9), (2, "", 2)],
)
def test_a_job_still_running_lasts_as_long_as_those_that_got_as_far(
    ingest_text, so_far_h, limit_s, expected_h
):
    starts = [1772409600 + n * 36000 for n in range(60)]
    ends = [start + (8 if n % 2 else 1) * 3600 for n, start in enumerate(starts)]
    rows = [
        f"{start},{start},{start},{end},1,36000,completed" for start, end in zip(starts, ends, strict=True)
    ]
    start = ends[-1] - int(so_far_h * 3600)
    rows.append(f"running,{start},{start},,2,{limit_s},running")
    header = "job_id,submitted_at,started_at,ended_at,gpus,time_limit_s,state"
    fleet = ingest_text("\n".join([header, *rows, ""]), format="jobs-table")
    jobs = replayable(fleet._scope).model.calibration.workload
    assert jobs.run_s[jobs.gpus == 2] / 3600 == pytest.approx([expected_h])


def test_users_with_the_same_hours_go_by_name_however_those_add_up():
    history = SimpleNamespace(jobs=pl.DataFrame({"user_name": ["bo", "bo", "ann", "cy"]}))
    assert History.costliest(history, "user_name", np.array([0.1, 0.2, 0.3, 0.4])) == ("cy", "ann", "bo")
