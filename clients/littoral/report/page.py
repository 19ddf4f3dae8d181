"""Write some results as one page."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jinja2
from markupsafe import Markup

from littoral.errors import BadInputError
from littoral.exports.ownership import published
from littoral.exports.provenance import methods_paragraphs
from littoral.exports.references import references_in
from littoral.plots.colours import MOST_COLOURS, UNKNOWN, Palette, is_numeric
from littoral.plots.drawing import Drawing, heading, number, percent, shorten
from littoral.plots.layers import unknown_name
from littoral.report.genes import MOST_GENES, matching
from littoral.report.patients import with_numbered_patients
from littoral.report.study import Study
from littoral.report.svg import panel_svg
from littoral.report.tables import in_words, with_code
from littoral.store.view import View

SCRIPTS = (
    "basics",
    "tissue",
    "raster",
    "keys",
    "saving",
    "pane",
    "polygons",
    "regions",
    "composition",
    "viewer",
    "tables",
    "page",
)


def write_report(
    views: Sequence[View],
    path: str | Path,
    genes: Sequence[str] = (),
    columns: Sequence[str] = (),
    skipped: Mapping[str, str] | None = None,
) -> None:
    """One page for these results and everything that they were made from. A shared step appears once.

    `skipped` gives the reason for each step of a study that did not apply.
    """
    _check_asked([view for view in views if view.has_dataset], genes, columns)
    with published(path, "report") as draft:
        write_page(views, draft, genes, columns, skipped)


def _check_asked(views: Sequence[View], genes: Sequence[str], columns: Sequence[str]) -> None:
    if len(genes) > MOST_GENES:
        raise BadInputError("BAD_OPTION", f"A report takes at most {MOST_GENES} genes, and {len(genes):,} were given.")
    placed = [view.dataset.genes.index for view in views if view.dataset.positions is not None]
    if genes and not placed:
        raise BadInputError("NO_COORDINATES", "The data has no spatial coordinates, so a report cannot map its genes.")
    found = {gene.casefold() for index in placed for gene in matching(index, genes)} if genes else set()
    for name in (name for name in genes if name.casefold() not in found):
        raise unknown_name("gene", name, (gene for index in placed for gene in index))
    for name in columns:
        if not (held := [view.column(name) for view in views if name in view.column_names]):
            raise unknown_name("column", name, (own for view in views for own in view.column_names))
        if not is_numeric(held[0]) and (count := held[0].nunique()) > MOST_COLOURS:
            raise BadInputError("BAD_OPTION", f"{name} has {count:,} different values, too many for a labelling.")


def write_page(
    views: Sequence[View],
    path: Path,
    genes: Sequence[str] = (),
    columns: Sequence[str] = (),
    skipped: Mapping[str, str] | None = None,
) -> None:
    with TemporaryDirectory() as scratch:
        _write_page(with_numbered_patients(views, columns, Path(scratch)), path, genes, columns, skipped or {})


def _write_page(
    views: Sequence[View], path: Path, genes: Sequence[str], columns: Sequence[str], skipped: Mapping[str, str]
) -> None:
    palette = Palette(views)
    origins = dict.fromkeys(view.rows_id for view in views)
    studies = [Study([view for view in views if view.rows_id == origin], palette, genes, columns) for origin in origins]
    assets = files(__package__) / "assets"
    script = "\n".join((assets / f"{name}.js").read_text("utf-8") for name in SCRIPTS)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"heading": heading, "number": number, "shorten": shorten, "in_words": in_words}
    templates.filters |= {"svg": panel_svg, "methods": methods_paragraphs, "with_code": with_code}
    templates.filters |= {"references": references_in, "key": _key, "percent": percent}
    page = templates.get_template("page.html").generate(
        studies=studies,
        skipped=skipped,
        style=Markup((assets / "page.css").read_text("utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with path.open("w", encoding="utf-8") as file:
        file.writelines(page)


def _key(drawing: Drawing) -> dict[str, Any]:
    """As the page's script draws it, on the screen and in a saved figure."""
    items: list[dict[str, Any]] = [{"name": shorten(name), "colour": colour} for name, colour in drawing.legend.items()]
    items += [{"name": name, "colour": UNKNOWN, "radius": radius} for name, radius in drawing.sizes.items()]
    key: dict[str, Any] = {"items": items, "title": drawing.size_label if drawing.sizes else ""}
    if scale := drawing.scale:
        low = "≤ " * (scale.is_clipped and scale.low < 0) + number(scale.low, 2)
        high = "≥ " * scale.is_clipped + number(scale.high, 2)
        key["scale"] = {"label": scale.label, "low": low, "high": high, "stops": scale.stops}
    return key
