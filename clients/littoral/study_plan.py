"""The options of a study and the files that it writes. Its options are those of the jobs that it runs."""

from dataclasses import replace

from littoral.contracts import FieldSpec, JobSpec
from littoral.v1.jobs import JOBS


def _of(job: str, name: str, doc: str = "") -> FieldSpec:
    field = next(field for field in JOBS[job].fields if field.name == name)
    return replace(field, doc=doc or field.doc, default=None)


# Each is the rows of one step, as its own command writes them.
ROW_FILES = {"annotate": "cell_types", "find_zones": "zones"}
TABLE_FILES = ("structures", "composition_comparison", "expression_comparison")
STUDY = JobSpec(
    name="study",
    rpc="",
    service="",
    topic="",
    served_by="",
    doc="Runs a whole study of spots or cells, and writes one report.\n\n"
    "Its steps are quality control, states or types, validation, hubs or zones, copy number, the tumour's margins, "
    "lymphoid aggregates and comparisons between groups. A step that does not apply is skipped with its reason, and "
    "a step that has run before is reused.",
    fields=(
        _of("deconvolve", "source", "Spots or cells: one section, or a sample sheet."),
        _of("deconvolve", "markers", "Marker genes of each state or type: a file, or the name of a built-in set."),
        _of("deconvolve", "reference", "Labelled single cells, or a table of mean profiles, in place of markers."),
        _of("deconvolve", "label", "The reference's column of labels. By default cell_type."),
        FieldSpec("rows", "choice", "What a row of the data is. By default the data say.", choices=("spots", "cells")),
        _of("find_regions", "tumour_states"),
        _of("copy_number", "gene_positions", "Each gene's chromosome and start, for copy number."),
        _of("compare_composition", "group", "The column of groups to compare. By default group, if there is one."),
        _of("compare_composition", "control"),
        _of("compare_composition", "patient"),
        _of("deconvolve", "seed"),
    ),
    writes=("summary", "steps", "labels", "proportions", *ROW_FILES.values(), *TABLE_FILES),
)
