"""Comparisons between groups of patients."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd

from littoral.store.meanings import Table
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mention, mention_each
from littoral.v1 import cohorts_pb2 as messages
from littoral_models.analytics.cohorts import measures
from littoral_models.analytics.cohorts.comparison import design_notes
from littoral_models.analytics.cohorts.design import Cohort, follow_cohort, make_cohort
from littoral_models.analytics.neighbourhood.touching import touching_graph
from littoral_models.analytics.programmes.state_specific import require_genes
from littoral_models.analytics.tissue import Tissue
from littoral_models.errors import InputError
from littoral_services.analytics import levels, selection
from littoral_services.analytics.outcome import follow_up, outcome_output
from littoral_services.analytics.scene import OWN_EXPRESSION, Scene, count_tests, significant, untested
from littoral_services.analytics.signalling import MIXTURES, OWN_GENES, interactions_of, named, sources_of
from littoral_services.runtime.context import Context
from littoral_services.shared.extent import require_scale

Request: TypeAlias = (
    messages.CompareCompositionRequest
    | messages.CompareColocalisationRequest
    | messages.CompareExpressionRequest
    | messages.CompareSignallingRequest
)
WithOutcome: TypeAlias = messages.CompareCompositionRequest | messages.CompareColocalisationRequest

LEADING, WITH_VALUES = 30, 500
PATIENT_VALUES = {
    "composition": "Share of the tissue",
    "density": "Cells per mm²",
    "structure": "Structures",
    "colocalisation": "Spatial cross-correlation",
    "expression": "Expression",
    "signalling": "Ligand-receptor score",
}
TEST = (
    "The patient was the unit. Groups were compared by Welch's or the paired t-test (Derrick et al. 2017), or by a "
    "linear model where there were batches, with the false discovery rates of Benjamini and Hochberg (1995)."
)
FOLD, RATIO = "log2 of the fold change", "log2 of the ratio"
SUMMED = "Counts were summed within each patient, scaled by the median ratio (Anders and Huber 2010) and logged."
MODERATED = " With 100 genes or more, their variances were moderated (Smyth 2004)."


def compare_composition(request: messages.CompareCompositionRequest, context: Context) -> Output:
    scene, cohort = _study(request, context)
    if request.measure != messages.MEASURE_SHARE:
        return _compare_per_area(request, scene, cohort)
    regions = None if request.region else scene.regions
    kinds = {"state": scene.tissue} if scene.optional_tissue.states or not regions else {}
    if regions and len(regions) > 1:
        kinds["region"] = Tissue.of_types(regions, scene.sections)
    found = measures.compare_composition(cohort, kinds or {"state": scene.tissue}, scene.within(request.region))

    def name(table: pd.DataFrame) -> pd.Series:
        states, regions = (mention_each(each, table["state"]) for each in (scene.labelling, scene.region_column))
        return regions.where(table["kind"] == "region", states)

    output = _output(
        request,
        scene,
        "composition",
        cohort,
        found,
        name,
        "log2 of the ratio of odds",
        "The log odds of each patient's mean share of each state and region were tested.",
    )
    # Its column of states holds regions too, so each says which it is.
    tables = {key: each.assign(state=name(each)) if "state" in each else each for key, each in output.tables.items()}
    meanings = dict.fromkeys(tables, Table(_design_columns(request)))
    notes = (*output.notes, "Shares sum to one, so a rise in one state lowers the others.")
    if regions and selection.REST in regions.names:
        sections, is_rest = scene.view.section_codes, regions.rows_of(selection.REST)
        if blank := len(np.setdiff1d(sections[is_rest], sections[(regions.codes >= 0) & ~is_rest])):
            notes += (f"Nothing is drawn in {blank} section(s), which count as having none of each region.",)
    return replace(output, tables=tables, meanings=meanings, notes=notes)


def _compare_per_area(request: messages.CompareCompositionRequest, scene: Scene, cohort: Cohort) -> Output:
    view, chosen = scene.view, scene.within(request.region)
    require_scale(view, "Densities")
    assert scene.extent is not None
    if request.measure == messages.MEASURE_DENSITY:
        if not np.nansum(scene.extent.cells):
            raise InputError("NO_CELL_NUMBERS", "A density in spots needs their nuclei. Read the data with --nuclei.")
        found = measures.compare_densities(cohort, scene.tissue, scene.extent, chosen)
        method = "The log of each patient's cells per mm² of tissue, without its holes, was tested for each state."
        return _output(
            request,
            scene,
            "density",
            cohort,
            found,
            lambda of: mention_each(scene.labelling, of["state"]),
            RATIO,
            method,
        )
    if not {"structure", "structures"} <= {*view.column_names, *view.table_names}:
        raise InputError("NO_STRUCTURES", "There are no structures here. Run structures, and pass its result.")
    table = view.table("structures")
    codes = pd.Categorical(view.column("structure"), table.iloc[:, 0].astype(str)).codes.astype(np.intp)
    kinds = {"structures": codes}
    if "structure_part" in view.column_names and table["germinal_centre_area_um2"].any():
        has_centre = np.append(table["germinal_centre_area_um2"] > 0, False)
        kinds["structures with a germinal centre"] = np.where(has_centre[codes], codes, -1)
    found = measures.compare_structures(cohort, kinds, table["area_um2"].to_numpy(), scene.extent, chosen)
    method = "The logs of each patient's structures per mm², their share of the area and their mean area were tested."
    output = _output(request, scene, "structure", cohort, found, lambda of: of["state"], RATIO, method)
    return replace(output, meanings=dict.fromkeys(output.tables, Table(_design_columns(request))))


def compare_colocalisation(request: messages.CompareColocalisationRequest, context: Context) -> Output:
    scene, cohort = _study(request, context)
    tissue, whole = scene.tissue, scene.tissue.whole
    everybody, chosen = replace(cohort, samples=tissue.extended(cohort.samples)), scene.within(request.region)
    graph = touching_graph(whole, scene.distance(request.max_distance_um), context.monitor)
    return _output(
        request,
        scene,
        "colocalisation",
        cohort,
        measures.compare_colocalisation(everybody, whole, graph, tissue.extended(chosen)),
        lambda tests: (
            mention_each(scene.labelling, tests["state"]) + " with " + mention_each(scene.labelling, tests["partner"])
        ),
        "the difference in spatial cross-correlation",
        "Each section's spatial cross-correlation index (He et al. 2024) was averaged within its patient.",
    )


def compare_expression(request: messages.CompareExpressionRequest, context: Context) -> Output:
    scene, cohort = _study(request, context)
    if request.state and request.each_state:
        raise InputError("BAD_SETTING", "Give state or each_state, not both.")
    scene = replace(scene, named=[request.state])
    chosen = scene.within(request.region)
    if scene.view.dataset.values == "counts":
        data, notes, compare = (
            selection.with_spillover(scene.view, scene.expression),
            tuple[str, ...](),
            measures.compare_expression,
        )
        method, moderated = SUMMED, MODERATED
    else:
        (data, notes), compare = levels.levels_of(scene.view, between_sections=True), measures.compare_levels
        method, moderated = levels.BETWEEN, ""
    if not request.state and not request.each_state:
        found = compare(cohort, data, chosen, context.monitor)
        output = _output(
            request, scene, "expression", cohort, found, lambda tests: tests["gene"], FOLD, method + moderated
        )
        mixed = "These counts mix several states, so a gene may follow their shares. Name a state to test its own."
        return replace(output, notes=(*output.notes, *notes, mixed))

    tissue = scene.tissue
    states = {tissue.states[at]: at for at in tissue.named([request.state] if request.state else [])}
    if tissue.types is None:
        require_genes(data, scene.rna_shares.shape[1])
        each = measures.compare_state_expression(
            cohort, data, scene.rna_shares, [*states.values()], chosen, context.monitor
        )
        method = f"The expression of {', '.join(states)} was estimated in each section. {OWN_EXPRESSION}"
    else:
        each = [compare(cohort, data, chosen & (tissue.types == at), context.monitor) for at in states.values()]
    output = _output(
        request,
        scene,
        "expression",
        cohort,
        measures.by_state(dict(zip(states, each, strict=True))),
        lambda tests: (
            tests["gene"] + (" in " + mention_each(scene.labelling, tests["state"]) if request.each_state else "")
        ),
        f"{FOLD} within {mention(scene.labelling, request.state) if request.state else 'a state'}",
        method + moderated,
    )
    return replace(output, notes=(*output.notes, *notes))


def compare_signalling(request: messages.CompareSignallingRequest, context: Context) -> Output:
    scene, cohort = _study(request, context)
    scene = replace(scene, keep_unknown=False)
    tissue, pairs = scene.tissue, interactions_of(scene, context, request.interactions, request.gene_names)
    chosen = scene.within(request.region)

    def name(tests: pd.DataFrame) -> pd.Series:
        signals = named(tests, scene.labelling)
        return signals["pair"] + " (" + signals["sender_to_receiver"] + ")"

    output = _output(
        request,
        scene,
        "signalling",
        cohort,
        measures.compare_signalling(
            cohort,
            tissue,
            scene.logged(pairs.genes),
            pairs,
            chosen,
            request.top_share,
            context.monitor,
            sources_of(scene, pairs),
        ),
        name,
        "the difference in ligand-receptor score",
        "Each interaction was scored within each patient as in CellPhoneDB (Efremova et al. 2020), from logs of means. "
        + OWN_GENES[tissue.types is None],
    )
    measured = f"Of {len(pairs.audit):,} ligand-receptor pairs, {len(pairs.pairs):,} were measured in every section."
    return replace(output, notes=(*output.notes, measured, *pairs.notes, *([MIXTURES] * (tissue.types is None))))


def _study(request: Request, context: Context) -> tuple[Scene, Cohort]:
    view = context.open(request.source)
    if request.patient not in view.column_names and request.patient == "patient":
        raise InputError(
            "NO_PATIENTS",
            "Sections of one patient are not replicates, so a comparison must know the patients. Add a patient column "
            "to the sample sheet, or set patient to section if each section is from a different one.",
        )
    batch = "" if request.ignore_batch else request.batch or selection.first_column(view, ["batch"])
    selection.known("column", ["section", request.patient, *filter(None, [batch])], view.column_names)
    sections, patients = view.column("section"), view.column(request.patient)
    batches = view.column(batch) if batch else None
    if isinstance(request, WithOutcome) and (request.time or request.event or request.covariates):
        if request.case or request.control or request.group != "group":
            raise InputError("BAD_OPTION", "Give groups or an outcome, not both. A group can be one of the covariates.")
        clinical = follow_up(view, request.time, request.event, request.covariates)
        cohort = follow_cohort(sections, patients, batches, clinical)
    else:
        groups = view.column(selection.known("column", [request.group], view.column_names)[0]).rename(request.group)
        cohort = make_cohort(sections, patients, groups, batches, request.control, request.case)
    return Scene(view, request.label, request.by), cohort


def _design_columns(request: Request) -> dict[str, str]:
    return {"patient": request.patient} | dict.fromkeys(("group", "case", "control"), request.group)


def _output(
    request: Request,
    scene: Scene,
    topic: str,
    cohort: Cohort,
    found: measures.Comparison,
    label: Callable[[pd.DataFrame], pd.Series],
    effect: str,
    method: str,
) -> Output:
    states = dict.fromkeys(("state", "partner", "sender", "receiver"), scene.labelling)
    if cohort.outcome:
        return outcome_output(topic, cohort, found, label, states | {"patient": request.patient}, method)
    name = f"{topic}_comparison"
    leading = found.tests.dropna(subset="effect").head(LEADING)
    keys = list(found.patients.features)
    # Genes and signals are too many to give every patient's value of each.
    wanted = (found.tests if found.values is not None else found.tests.dropna(subset="effect").head(WITH_VALUES))[keys]
    patients = found.patients.table(cohort, wanted.assign(feature=label(wanted)).drop_duplicates())
    leading = leading[["case", "effect", "low", "high", "fdr"]].assign(feature=label(leading))
    tables = {name: found.tests, f"{name}_leading": leading, f"{name}_patients": patients}
    if found.values is not None:
        tables[f"{name}_sections"] = found.values
    control = mention(request.group, cohort.control)
    notes = [*design_notes(cohort, partial(mention, request.group)), *untested(found.tests, "comparisons")]
    if left_out := int((cohort.samples < 0).sum()):
        notes.append(f"{left_out:,} spots or cells have no patient or no group, and were left out.")
    chart = Chart(
        "intervals",
        f"{topic.capitalize()} against {control}",
        f"{name}_leading",
        "feature",
        "effect",
        group="case",
        low="low",
        high="high",
        caption=f"Each point is {effect}, with its 95% interval over patients. Above 0 is more than {control}. "
        f"These are the leading {len(leading)} of {len(found.tests):,}. Intervals do not allow for so many looks; "
        f"{len(significant(found.tests)):,} hold at a false discovery rate of 5%.",
    )
    by_patient = Chart(
        "points",
        f"{PATIENT_VALUES[topic]} in each patient",
        f"{name}_patients",
        "group",
        "value",
        "feature",
        "patient",
        caption="Each point is one patient, and each bar their mean. A line joins a patient who is in both groups.",
    )
    return Output(
        tables=tables,
        meanings=dict.fromkeys(tables, Table(states | _design_columns(request))),
        facts={"patients": cohort.unit_table["patient"].nunique()} | count_tests(found.tests, "differences"),
        notes=tuple(notes),
        charts=(chart, by_patient) if len(leading) else (),
        method=f"{method} {TEST}",
    )
