"""Differential expression and gene sets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from littoral.store.meanings import OF_FIT, STATES, Meaning, Table
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mention, mention_each, mentions
from littoral.store.view import View
from littoral.v1 import programmes_pb2 as messages
from littoral_models.analytics.programmes import differential, state_specific
from littoral_models.analytics.programmes.contrasts import Contrasts, sides_of
from littoral_models.analytics.programmes.enrichment import FEWEST_GENES, enrich, pathway_scores
from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.analytics.programmes.spillover import Surroundings
from littoral_models.analytics.status import OK
from littoral_models.analytics.tissue import Labels
from littoral_models.analytics.units import Tiling
from littoral_models.errors import InputError
from littoral_models.genes.matching import MatchedSets, gene_sets
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.parallel import in_threads
from littoral_models.numerics.statistics import FALSE_DISCOVERY_RATE
from littoral_services.analytics import levels, selection
from littoral_services.analytics.gradients import find_trajectory as find_trajectory
from littoral_services.analytics.gradients import pseudospace as pseudospace
from littoral_services.analytics.scene import MIXED_MODEL, OWN_EXPRESSION, Scene, significant
from littoral_services.runtime.context import Context
from littoral_services.shared.counts import COVARIATE
from littoral_services.shared.genes import gene_index

Comparison = messages.DifferentialExpressionRequest | messages.EnrichmentRequest
SHOWN = 40
WITHIN_SECTIONS = (
    "These p-values describe the sections at hand, not patients in general. Labels that were found from the same "
    "expression differ in it by construction, so read their p-values as a ranking."
)
VOLCANO = Chart(
    "volcano",
    "Fold change and evidence",
    "differential_expression",
    "log2_fold_change",
    "fdr",
    "gene",
    "region",
    caption="Each point is a gene. Above the dashed line, the false discovery rate is under 5%.",
)


@dataclass(frozen=True)
class _Design:
    by: str
    labels: Labels  # none outside the chosen cell types
    focal: Array
    regions: list[int]
    versus: list[int]
    versus_names: Sequence[str]

    @property
    def meanings(self) -> dict[str, Meaning]:
        tables = ("differential_expression", "leading_genes", "enrichment", "leading_sets", "compared_regions")
        return dict.fromkeys(tables, Table({"region": self.by, "state": STATES}))


def differential_expression(request: messages.DifferentialExpressionRequest, context: Context) -> Output:
    view = context.open(request.source)
    by_state, design = request.states or request.each_state, _design(request, view)
    is_counts = view.dataset.values == "counts" or by_state
    data = selection.expression_of(view, stratified=True) if is_counts else levels.levels_of(view)[0]
    if by_state:
        return _within_states(Scene(view, named=request.states), data, design, request.states, context)
    contrasts = _contrasts(view, data, design, request.seed, context)

    def test(region: int) -> tuple[pd.DataFrame, Array]:
        pair = contrasts.contrast(region)
        genes = (differential.differential_expression if is_counts else differential.differential_levels)(
            data.genes, pair
        )
        return genes.iloc[np.lexsort((-genes["wilcoxon_z"].abs(), ~(genes["fdr"] < FALSE_DISCOVERY_RATE)))], pair.sides

    table, regions = _each_region(design, test, context)
    found = table[table["fdr"] < FALSE_DISCOVERY_RATE]
    notes = [WITHIN_SECTIONS, *_untested(regions, design.by)]
    if "spill_over" in table and (count := table["gene"][table["spill_over"]].nunique()):
        notes.append(f"Spill-over could account for most of the difference in {count} gene(s): see spill_over.")
    shown = "spots or cells with the gene" if is_counts else "cells above the marker's gate"
    caption = f"Colour is the fold change in that region, and size the share of {shown}."
    tested = (
        "Genes were tested for differential expression."
        if is_counts
        else levels.WITHIN + levels.AROUND * ("spill_over" in table)
    )
    chart = Chart(
        "dots",
        "Genes that differ most",
        "leading_genes",
        "region",
        "gene",
        "log2_fold_change",
        size="share_detected",
        caption=caption,
    )
    return Output(
        tables={
            "differential_expression": table,
            "leading_genes": _leading(table, "gene"),
            "compared_regions": regions,
        },
        meanings=design.meanings,
        facts={"genes_tested": table.dropna(subset="p_value")["gene"].nunique(), "differences": len(found)},
        notes=tuple(notes),
        charts=(chart, VOLCANO),
        method=f"{tested} {MIXED_MODEL} Wilcoxon statistics are also given.",
    )


def _within_states(scene: Scene, data: Expression, design: _Design, names: Sequence[str], context: Context) -> Output:
    if "proportions" not in scene.view.matrix_names:
        raise InputError("NO_PROPORTIONS", "States need a spot fit. Run deconvolve, or for cells name cell_types.")
    states, shares = scene.tissue.named(names), scene.rna_shares
    state_specific.require_genes(data, shares.shape[1])
    labels = np.where((data.totals > 0) & scene.tissue.analysed, design.labels.codes, -1)
    tiling = Tiling(data.positions, data.strata, labels >= 0)

    def test(region: int) -> tuple[pd.DataFrame, Array]:
        sides = sides_of(labels, region, design.versus, data.strata)
        tables = state_specific.compare_sides(data, shares, tiling.units(sides), states)
        by_state = {
            scene.tissue.states[at]: table.sort_values("p_value", kind="stable")
            for at, table in zip(states, tables, strict=True)
        }
        return pd.concat(by_state, names=["state"]).reset_index(level=0), sides

    table, regions = _each_region(design, test, context)
    tested = table.dropna(subset="p_value")
    places = tested.assign(
        place=mention_each(STATES, tested["state"]) + " in " + mention_each(design.by, tested["region"])
    )
    scarce = table[table["status"] == state_specific.TOO_SCARCE].drop_duplicates(["state", "region"])
    caption = "Colour is the log2 fold change within that state's cells in that region."
    chart = Chart(
        "heatmap", "Genes that differ most", "leading_genes", "place", "gene", "log2_fold_change", caption=caption
    )
    return Output(
        tables={
            "differential_expression": table,
            "leading_genes": _leading(places, "gene", "place"),
            "compared_regions": regions,
        },
        meanings=design.meanings,
        facts={"genes_tested": tested["gene"].nunique(), "differences": len(significant(table))},
        notes=(
            WITHIN_SECTIONS,
            *scene.absence_notes,
            *_untested(regions, design.by),
            *(
                f"{mention(STATES, row.state)} was not tested in {mention(design.by, row.region)}: {row.status}."
                for row in scarce.itertuples()
            ),
        ),
        charts=(chart,) if len(tested) else (),
        method=f"Each state's own expression was compared between regions. {OWN_EXPRESSION} {MIXED_MODEL}",
    )


def enrichment(request: messages.EnrichmentRequest, context: Context) -> Output:
    view, matched = context.open(request.source), _matched_sets(request, context)
    data, design = selection.expression_of(view, stratified=True), _design(request, view)
    contrasts = _contrasts(view, data, design, request.seed, context)

    def test(region: int) -> tuple[pd.DataFrame, Array]:
        pair = contrasts.contrast(region)
        genes = differential.differential_expression(data.genes, pair)
        return enrich(pair, genes, matched.columns, request.seed), pair.sides

    table, regions = _each_region(design, test, context)
    table.insert(3, "genes_supplied", table["gene_set"].map(matched.audit["supplied"]))
    tested = table.dropna(subset="p_value")
    caption = "Positive activity means that the set's genes are higher in that region than genes in general are."
    nominal = (
        "Judge sets by their FDR. The GSEA and hypergeometric p-values treat genes as independent, so are too small."
    )
    return Output(
        tables={"enrichment": table, "leading_sets": _leading(tested, "gene_set"), "compared_regions": regions},
        meanings=design.meanings,
        facts=_set_facts(matched, tested["gene_set"].nunique()),
        notes=(*matched.notes, nominal, WITHIN_SECTIONS, *_untested(regions, design.by)),
        charts=(
            Chart(
                "heatmap",
                "Gene sets that differ most",
                "leading_sets",
                "region",
                "gene_set",
                "activity",
                caption=caption,
            ),
        ),
        method="A gene set's activity was the mean standardised rate of its genes, less that of all tested genes. "
        f"{MIXED_MODEL} Sets were also ranked by GSEA of Wilcoxon statistics (Subramanian et al. 2005) and by "
        "hypergeometric over-representation, against the tested genes.",
    )


def score_pathways(request: messages.ScorePathwaysRequest, context: Context) -> Output:
    data, matched = selection.expression_of(context.open(request.source)), _matched_sets(request, context)
    names = selection.known("gene set", request.sets, matched.columns)
    shared = {name: matched.columns[name][data.shared[matched.columns[name]]] for name in names}
    sets = {name: genes for name, genes in shared.items() if len(genes)}
    if not sets:
        raise InputError("NO_GENES", "No gene of the chosen sets was measured in every section. Choose other sets.")
    table = pd.DataFrame({"gene_set": names, "genes_supplied": matched.audit["supplied"][names].to_numpy()})
    table["genes_scored"] = [len(genes) for genes in shared.values()]
    table["status"] = np.where(table["genes_scored"] > 0, OK, "none of its genes was measured in every section")
    few = table["genes_scored"].between(1, FEWEST_GENES - 1).sum()
    return Output(
        matrices={"pathway_scores": pathway_scores(data, sets, request.seed, context.monitor)},
        tables={"scored_sets": table},
        meanings={"scored_sets": OF_FIT},
        facts=_set_facts(matched, len(sets)),
        notes=(*matched.notes, *([f"Fewer than {FEWEST_GENES} genes make up {few} of the scores."] if few else [])),
        charts=(Chart("map", "Pathway scores", "pathway_scores", caption="Zero is the level of comparable genes."),),
        method="Gene sets were scored as the mean log-normalised expression of their genes, less that of control "
        "genes of like mean expression (Tirosh et al. 2016).",
    )


def _design(request: Comparison, view: View) -> _Design:
    by = request.by or selection.first_column(view)
    labels = Labels.of(selection.regions_of(view, by))
    focal = selection.rows_with(view, "cell_type", request.cell_types)
    others = [name for name in labels.names if name not in (*request.versus, selection.REST)]
    regions, versus = (
        [labels.names.index(name) for name in selection.known(by, names, labels.names)]
        for names in (request.regions or others, request.versus)
    )
    return _Design(by, replace(labels, codes=np.where(focal, labels.codes, -1)), focal, regions, versus, request.versus)


def _contrasts(view: View, data: Expression, design: _Design, seed: int, context: Context) -> Contrasts:
    data, labels, around = selection.with_spillover(view, data), design.labels.codes, None
    if view.allows_spillover and data.positions is not None and not design.focal.all():
        view.counts_used, around = COVARIATE * data.is_counts, Surroundings.of(data, labels, design.focal)
    return Contrasts(data, labels, design.regions, design.versus, seed, context.monitor, around)


def _each_region(
    design: _Design, test: Callable[[int], tuple[pd.DataFrame, Array]], context: Context
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The tables of every region that can be tested, and a row for each region with the reason if it cannot.

    `test` gives a region's table, and each row's side.
    """

    def attempt(code: int) -> tuple[pd.DataFrame | None, tuple[str, int, int, str]]:
        name, codes = design.labels.names[code], design.labels.codes
        try:
            table, sides = test(code)
        except InputError as error:
            others = np.isin(codes, design.versus) & (codes != code)
            return None, (name, int((codes == code).sum()), int(others.sum()), str(error))
        table.insert(0, "region", name)
        table.insert(
            1, "versus", mentions(design.by, (each for each in design.versus_names if each != name)) or "the rest"
        )
        return table, (name, int((sides == 1).sum()), int((sides == 0).sum()), OK)

    tables, summary = [], []
    for done, (table, row) in enumerate(in_threads(attempt, design.regions)):
        context.monitor.report("Testing regions", done, len(design.regions))
        tables += [] if table is None else [table]
        summary.append(row)
    if not tables:
        raise InputError("NOT_TESTABLE", f"No label of {design.by} can be tested. {summary[0][-1] if summary else ''}")
    regions = pd.DataFrame(summary, columns=["region", "rows", "rows_versus", "status"])
    return pd.concat(tables, ignore_index=True), regions


def _untested(regions: pd.DataFrame, by: str) -> list[str]:
    untested = regions[regions["status"] != OK]
    return [f"{mention(by, row.region)} was not tested. {row.status}" for row in untested.itertuples()]


def _leading(table: pd.DataFrame, name: str, by: str = "region") -> pd.DataFrame:
    """Each region's best few, shown in every region."""
    best = table.groupby(by, sort=False).head(max(1, SHOWN // max(table[by].nunique(), 1)))
    return best[[name]].drop_duplicates().merge(table, on=name)


def _matched_sets(request: messages.EnrichmentRequest | messages.ScorePathwaysRequest, context: Context) -> MatchedSets:
    index = gene_index(context.open(request.source), context.optional_table(request.gene_names))
    matched = index.match_sets(gene_sets(context.table(request.gene_sets)), same_name_across_species=True)
    if not matched.audit["matched"].any():
        raise InputError("NO_GENES", f"No gene of the sets was measured. {' '.join(matched.notes)}")
    return matched


def _set_facts(matched: MatchedSets, sets: int) -> dict[str, str | float | int | bool]:
    genes = len(np.unique(np.concatenate(list(matched.columns.values()))))
    return {"sets_supplied": len(matched.columns), "sets_tested": sets, "set_genes_measured": genes}
