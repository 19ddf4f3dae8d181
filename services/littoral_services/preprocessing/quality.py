"""Quality control of sections, of their fields of view, and of their spots or cells."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.curation.attaching import overlaid
from littoral.store.meanings import COUNT, Labelling, Table
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mention
from littoral.store.view import View
from littoral.v1.quality_pb2 import CheckQualityRequest
from littoral_models.numerics.arrays import Array
from littoral_models.quality import screening as quality
from littoral_models.quality.fields import field_table, seam_tables
from littoral_models.quality.seams.search import find_seams
from littoral_services.runtime.context import Context
from littoral_services.runtime.screening import given_flags
from littoral_services.shared.batches import field_column, fields_of
from littoral_services.shared.tissue import tissue_sections

# Columns of cell size, with the power that makes an area of each. The first that the data have is used.
SIZES = {r"(cell\W*_?)?area(\W*_?[uµ]m.?2)?": 1.0, r"(cell\W*_?)?volume": 2 / 3}
FEWEST_SIZES = 50
FOUND = "quality_code"  # the check's own finding, as a position in FLAGS
SEAMS = Chart(
    "map",
    "Seams between fields of view",
    "quality_seam",
    caption="Cells of every type change their expression along these borders. Types and zones correct for it.",
)


def check_quality(request: CheckQualityRequest, context: Context) -> Output:
    view = context.open(request.source)
    data, sections, areas = view.dataset, tissue_sections(view), _areas(view)
    has_controls = data.values == "counts" and "control_counts" in data.rows
    controls = data.rows["control_counts"].to_numpy(float, na_value=np.nan) if has_controls else None
    names = [section.name for section in data.sections]
    found = quality.check_quality(
        data.counts, view.genes, sections, names, data.positions, controls, areas, context.monitor
    )
    found, tables = _by_field(view, found, context)
    own, judged = _own_flags(view), found.rows["quality"]
    found = replace(found, rows=found.rows.assign(quality=overlaid(judged, own), **{FOUND: judged.cat.codes}))
    flags = found.rows.groupby([view.column("section").array, "quality"], observed=True).size()
    poor = found.sections[found.sections["quality"] != quality.GOOD]
    notes = [f"Section {mention('section', row.section)} is poor: {row.problems}." for row in poor.itertuples()]
    if count := own.count():
        notes.append(f"{count:,} rows keep the flag that you gave them.")
    if "field_quality" in tables and (count := (tables["field_quality"]["quality"] != quality.GOOD).sum()):
        notes.append(f"{count} field(s) of view are poor: see field_quality.")
    sizes = f" So were cells whose area lay as far, and {quality.AREA_FOLD:g}-fold, from it." * (areas is not None)
    return Output(
        columns=found.rows,
        tables={
            "section_quality": found.sections,
            "quality_flags": flags.rename_axis(["section", "quality"]).reset_index(name="rows"),
        }
        | tables,
        facts={"rows_flagged": int((found.rows["quality"] != quality.GOOD).sum()), "poor_sections": len(poor)},
        notes=tuple(notes),
        charts=(
            Chart(
                "map",
                "Quality",
                "quality",
                caption="Each place is judged against its own section. Compare a shallow region with the histology: "
                "it may be fat or stroma as well as necrosis.",
            ),
            Chart("map", "Total counts", "total_counts", caption="Folds are deeper, and damaged tissue shallower."),
            Chart("stacked", "Flags in each section", "quality_flags", "section", "rows", group="quality"),
            *[SEAMS] * ("seams" in tables),
        ),
        meanings={
            "quality": Labelling(),
            "quality_flags": Table({"section": "section", "quality": "quality", "rows": COUNT}),
            **dict.fromkeys(("section_quality", "seams", "seam_genes"), Table(basis="sections", derived_from=())),
            "field_quality": Table({"field": field_column(view) or ""}, "sections", derived_from=()),
        },
        method=f"Within each section, places were flagged whose log total lay over {quality.DEVIATIONS:g} robust "
        f"standard deviations and {quality.DEPTH_FOLD:g}-fold from the median, or whose mitochondrial or "
        f"control-probe share was over {quality.SHARE_FOLD:g} times the section's (binomial p < {quality.CHANCE:g})."
        f"{sizes} Each section was compared with the median of the others, and searched for straight borders at which "
        "cells of every type change their expression.",
    )


def _own_flags(view: View) -> pd.Series:
    """Whatever differs from an earlier check's finding, however it was drawn, renamed or edited."""
    flags = given_flags(view)
    if FOUND not in view.column_names:
        return flags
    found = pd.Series(dict(enumerate(quality.FLAGS))).reindex(view.column_names[FOUND].column(FOUND))
    return flags.mask(flags.to_numpy(object) == found.to_numpy())


def _by_field(view: View, found: quality.Quality, context: Context) -> tuple[quality.Quality, dict[str, pd.DataFrame]]:
    """The findings with any seams added, and the tables of seams and of fields."""
    data, sections, names = view.dataset, tissue_sections(view), list(found.sections["section"])
    seams, tables, intensities = None, {}, data.values != "counts"
    if data.positions is not None:
        searched = np.where(found.rows["total_counts"] > 0, sections, -1)
        seams = find_seams(
            data.counts, data.positions, searched, fields_of(view), intensities=intensities, monitor=context.monitor
        )
    if column := field_column(view):
        by_section = pd.Categorical.from_codes(sections, names)
        tables["field_quality"] = field_table(found.rows, by_section, view.column(column), seams)
    if seams and len(seams.borders):
        listed = seam_tables(seams, data.counts, view.genes, searched, names, intensities)
        tables |= {"seams": listed.borders, "seam_genes": listed.genes}
        pairs = zip(found.sections["problems"], map(listed.problem, names), strict=True)
        problems = [", ".join(filter(None, pair)) for pair in pairs]
        verdicts = [quality.POOR if each else quality.GOOD for each in problems]
        judged = found.sections.assign(quality=verdicts, problems=problems)
        found = replace(found, rows=found.rows.assign(quality_seam=listed.parts), sections=judged)
    return found, tables


def _areas(view: View) -> Array | None:
    rows = view.dataset.rows.select_dtypes("number")
    for pattern, power in SIZES.items():
        for name in rows:
            # A column that numbers a few areas of the tissue holds no sizes.
            if re.fullmatch(pattern, name, re.IGNORECASE) and rows[name].nunique() > FEWEST_SIZES:
                return np.asarray(np.maximum(rows[name].to_numpy(float, na_value=0), 0) ** power)
    return None
