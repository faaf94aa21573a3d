"""Utilization against memory, and GPUs against time."""

import altair as alt
import polars as pl

from gpukit import _words as words
from gpukit._analysis.heatmap import Heatmap
from gpukit._analysis.regimes import Plane
from gpukit._charts import theme

_REGIMES = {
    "idle": theme.GREY,
    "holding memory": theme.RED,
    "underused": theme.ORANGE,
    "healthy": theme.GREEN,
    "memory-bound": theme.PURPLE,
    "saturated": theme.BLUE,
}
_MEMORY_TITLES = {"pct": "Memory in use (% of the card)", "gib": "Memory in use (GiB)", "none": None}
_HEIGHT = 400
_CROWDED_SHARE = 0.04  # time spread more evenly than this gets small bubbles, which do not overlap


def scatter(plane: Plane, title: alt.Title) -> theme.Chart:
    """A bubble per cell over its regime. With no memory, a bar per cell."""
    flat, largest = plane.memory == "none", plane.cells.select(pl.max("share")).item()
    across = alt.Scale(domain=[0, 100], nice=False)
    up = alt.Scale(domain=[0, plane.top], nice=False)
    color = theme.colors("regime", _REGIMES, legend=None)
    busy_title, memory_title = "Busy: GPU utilization (%)", _MEMORY_TITLES[plane.memory]

    areas = theme.chart(_labelled(plane))
    areas = areas.encode(
        alt.X("util_from:Q", scale=across, title=busy_title, axis=alt.Axis(grid=False, tickCount=10))
    )
    shade = areas.mark_rect(opacity=0.13).encode(color, x2="util_to")
    label = areas.mark_text(
        align="right",
        dx=-4,
        fontWeight=600,
        lineHeight=_HEIGHT * plane.cell_height / plane.top if not flat else 14,
    )
    label = label.encode(x="util_to:Q", text="name:N")
    tips = [
        alt.Tooltip("regime:N", title="Regime"),
        alt.Tooltip("util_pct:Q", title="Busy, mid-cell (%)"),
        *([] if flat else [alt.Tooltip("memory:Q", title=memory_title)]),
        alt.Tooltip("share:Q", title="Share of time", format=".2%"),
        *([alt.Tooltip("gpu_hours:Q", title="GPU-hours", format=",.1f")] if plane.timed else []),
        alt.Tooltip("samples:Q", title="Samples", format=","),
    ]
    cells = theme.chart(plane.cells).encode(alt.X("util_pct:Q", scale=across), color, tooltip=tips)
    if flat:
        room = alt.Scale(domain=[0, largest * 1.25])
        share = alt.Y(
            "share:Q",
            title="Share of time (%)",
            axis=alt.Axis(format="%", labelExpr="datum.value > 1 ? '' : datum.label"),
            scale=room,
        )
        marks = cells.mark_bar(size=theme.WIDTH / 22).encode(share).add_params(theme.brush("x"))
        return alt.layer(shade, marks, label.encode(y=alt.value(10))).properties(title=title)

    top = alt.Y("memory_to:Q", scale=up, title=memory_title, axis=alt.Axis(grid=False))
    size = alt.Size(
        "share:Q",
        title="Share of time",
        scale=alt.Scale(range=[8, 900], domain=[0, max(largest, _CROWDED_SHARE)]),
        legend=alt.Legend(format=".1~%", tickCount=3, symbolFillColor=theme.GREY, titleOrient="left"),
    )
    marks = (
        cells.mark_circle(opacity=0.75).encode(alt.Y("memory:Q", scale=up), size).add_params(theme.brush())
    )
    return alt.layer(shade.encode(top, y2="memory_from"), marks, label.encode(y="label_at:Q")).properties(
        title=title, height=_HEIGHT
    )


def _labelled(plane: Plane) -> pl.DataFrame:
    """Each regime's name and share, on the line between its top two rows of bubbles."""
    names = [
        [name, words.share(share)] if width < len(name) + 5 else [f"{name} {words.share(share)}"]
        for name, share, width in plane.regimes.select(
            "regime", "share", pl.col("util_to") - pl.col("util_from")
        ).rows()
    ]
    drop = (pl.col("memory_to") - pl.col("memory_from")).clip(upper_bound=2 * plane.cell_height) / 2
    return plane.regimes.with_columns(name=pl.Series(names), label_at=pl.col("memory_to") - drop)


def heatmap(drawn: Heatmap, measure: str, label: str, zone: str, title: alt.Title) -> theme.Chart:
    rows = drawn.devices["row"].unique(maintain_order=True).to_list()
    cells = drawn.cells.with_row_index("cell").with_columns(pl.col(measure).round(1))
    if drawn.step_s:
        across, when = theme.time_x("since", zone), theme.time_tip("since", "From")
    else:
        across = alt.X(
            "since:Q", title="Sample number (the log has no clock)", axis=alt.Axis(grid=False, tickMinStep=1)
        )
        when = alt.Tooltip("since:Q", title="From sample")
    fill = alt.Color(
        f"{measure}:Q",
        title=label,
        scale=alt.Scale(domain=[0, 100]),
        legend=alt.Legend(titleOrient="left", gradientThickness=10),
    )
    return (
        theme.chart(cells, zone)
        .mark_rect(x2Offset=0.5)
        .encode(
            across.scale(nice=False),
            alt.X2("until"),
            alt.Y(
                "row:N",
                title=None,
                scale=alt.Scale(domain=rows, paddingInner=0.08),
                axis=alt.Axis(labelFontSize=10),
            ),
            fill,
            detail="cell:O",
            tooltip=[alt.Tooltip("row:N", title="Where"), when, alt.Tooltip(f"{measure}:Q", title=label)],
        )
        .add_params(theme.click("cell"))
        .properties(title=title, width=theme.WIDTH - 40, height=alt.Step(min(36, max(10, 360 // len(rows)))))
    )
