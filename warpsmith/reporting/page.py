"""Renders the page. It has no scripts and fetches nothing, and every value in it is escaped."""

from pathlib import Path

import jinja2

from warpsmith import evidence
from warpsmith.archive import Archive
from warpsmith.archive.shipped import NOTICE
from warpsmith.display import clip, visible
from warpsmith.reporting import charts, contents, tables


def _shown(value: object) -> object:
    """Markup, which only the templates' own macros give, passes as it is."""
    return visible(value, keep="\n\t") if type(value) is str else value


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(charts=charts, places=tables.places, SHIPPED=NOTICE, roofline_share=evidence.roofline_share)
_templates.filters.update(
    clip=clip, number="{:,}".format, times="{:.3f}\N{MULTIPLICATION SIGN}".format, us="{:,.2f}".format,
    percent="{:.0%}".format,
)  # fmt: skip


def render(archive: Archive, problem: str | None, target: str | None) -> str:
    topics = contents.gather(archive, problem, target)
    grid, page = tables.Grid(archive.by_device(problem, target)), _templates.get_template("page.html")
    return page.render(archive=archive.database.path.name, target=target, topics=topics, grid=grid)
