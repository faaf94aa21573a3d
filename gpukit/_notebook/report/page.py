"""An executed notebook as one HTML page: its prose and its outputs, with no code."""

import base64
import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import count
from pathlib import Path
from typing import Any

from markupsafe import Markup
from nbconvert.filters.ansi import strip_ansi
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode

from gpukit import __version__
from gpukit import _text as words
from gpukit._notebook.chart import to_svg, vega_javascript
from gpukit._notebook.widgets.html import static_text, templates
from gpukit._notebook.widgets.table import datatables_javascript

SIZE_LIMIT = 5_000_000  # bytes; what mail systems let through
REMARK = "<!-- remark -->"  # a place in the masthead

_HIDING_TAGS = {"remove-cell", "remove-output"}
_HEADING = re.compile(r"<h([1-6])>(.*?)</h\1>", re.DOTALL)
_LOCAL_LINK = re.compile(r'<a href="(?!https?:|mailto:|#)[^>]*>(.*?)</a>', re.DOTALL)
_SPEC = re.compile(r'<script type="application/json">(.*?)</script>(?=\s*</div>)', re.DOTALL)


def build(cells: list[NotebookNode], folder: Path, zone: str, masthead: dict[str, Any]) -> str:
    shown = [cell for cell in cells if not _HIDING_TAGS & set(cell.metadata.get("tags", ()))]
    body = templates.get_template("cells.html").render(
        cells=shown, markdown=partial(_markdown, folder), strip_ansi=strip_ansi
    )
    headline = re.search(r"<h1[^>]*>(.*?)</h1>", body := _with_contents(body), re.DOTALL)
    split = headline.end() if headline else 0  # the masthead goes under the headline
    return templates.get_template("report.html").render(
        masthead,
        title=Markup(headline[1]).striptags() if headline else "GPU report",
        head=Markup(body[:split]),
        body=Markup(body[split:]),
        version=__version__,
        today=words.day(datetime.now(UTC), zone),
        zone=zone,
    )


def _markdown(folder: Path, source: str, attachments: dict[str, dict[str, str]] | None = None) -> str:
    """A link to another notebook or a file would be dead, so it becomes plain text."""
    renderer = IPythonRenderer(
        escape=False, embed_images=True, exclude_anchor_links=True, path=str(folder), attachments=attachments
    )
    return _LOCAL_LINK.sub(r"\1", MarkdownWithMath(renderer=renderer).render(source))


def _with_contents(body: str) -> str:
    """Headings get the ids that Jupyter gives them, and `[TOC]` lists those that follow it."""

    def anchor(text: str) -> Markup:
        return Markup.escape(Markup(text).striptags().replace(" ", "-"))

    above, marker, below = body.partition("<p>[TOC]</p>")
    links = "".join(f'<li><a href="#{anchor(text)}">{text}</a></li>' for _, text in _HEADING.findall(below))
    body = above + f'<ol class="contents">{links}</ol>' * bool(marker) + below
    return _HEADING.sub(lambda found: f'<h{found[1]} id="{anchor(found[2])}">{found[2]}</h{found[1]}>', body)


@lru_cache(maxsize=100)
def _picture(spec: str) -> str:
    return base64.b64encode(to_svg(json.loads(spec)).encode()).decode()


def draw_ahead(cells: list[NotebookNode]) -> None:
    """The slow part of `with_charts`, for the outputs so far."""
    vega_javascript()
    for output in (output for cell in cells for output in cell.get("outputs", ())):
        for spec in _SPEC.findall(output.get("data", {}).get("text/html", "")):
            with suppress(ValueError):  # it may not end up in the page
                _picture(spec)


def with_charts(html: str) -> bytes:
    """With the scripts for charts and tables and, if they fit, pictures for viewers that run none."""

    def with_picture(spec: re.Match[str]) -> str:
        source = f"data:image/svg+xml;base64,{_picture(spec[1])}"
        return f'{spec[0]}<noscript><img alt="Chart" src="{source}"></noscript>'

    codes = []
    if _SPEC.search(html):
        codes += [vega_javascript() + static_text("charts.js") + "drawCharts(document);"]
    if "data-grid=" in html:
        codes += [datatables_javascript(), static_text("tables.js") + "drawTables(document, $.fn.dataTable);"]
    escaped = (re.sub("<(?=/script|!--)", r"\\x3C", code) for code in codes)
    script = "".join(f'<script type="module">{code}</script>' for code in escaped)
    for picture in (with_picture, r"\g<0><noscript>Open this file in a browser.</noscript>"):
        if len(content := (_SPEC.sub(picture, html) + script).encode()) <= SIZE_LIMIT:
            return content
    warnings.warn(
        f"The report takes {len(content) / 1e6:.1f} MB. To mail it, narrow the filters.", stacklevel=5
    )
    return content


def free_path(folder: Path, name: str, suffix: str, is_taken: Callable[[Path], bool] = Path.exists) -> Path:
    """A file in `folder` for a name from the logs."""
    stem = re.sub(r"[^\w.@-]+", "_", name.lower()).strip(".-")[:60] or "_"
    paths = (folder / f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in count(1))
    return next(path for path in paths if not is_taken(path))
