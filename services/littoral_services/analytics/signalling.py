"""Ligand-receptor tests."""

from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.store.output import Chart, Output
from littoral.store.placeholders import mention_each
from littoral.v1 import signalling_pb2 as messages
from littoral.v1.options_pb2 import PRESET_PUBLISHED, Reference
from littoral_models.analytics.neighbourhood.touching import touching_graph
from littoral_models.analytics.signalling import cellphonedb, neighbours, sources
from littoral_models.analytics.signalling.partners import LEAST_DETECTED, Interactions, match_interactions
from littoral_models.analytics.status import OK
from littoral_models.analytics.units import in_blocks
from littoral_models.errors import InputError
from littoral_models.genes.expression import log_normalise
from littoral_models.numerics.arrays import Array, take
from littoral_services.analytics.scene import CORRECTED_NULL, Scene, count_tests, significant, untested
from littoral_services.runtime.context import Context
from littoral_services.shared.genes import gene_index

LEADING, LEADING_MAPS = 40, 6
CHART_NAMES = {"score": "mean_expression", "z": "z_score"}
MIXTURES = "Spots hold several cells, so a signal between spots rich in two states need not come from those states."
PLACES_IGNORED = (
    "This test ignores where cells lie. States and regions were found from the same counts, so their own marker genes "
    "are bound to score."
)
NEAR_IS_NOT_BINDING = (
    "A signal means that a half is higher near its partner, beyond where the two states lie, not that the halves bind. "
    "States that only lie together have a small p_layout, and are no signal."
)
OWN_GENES = {
    True: "An immune, vascular or stromal state could not stand for a gene that its lineage lacks in an atlas of "
    "normal cells (Danaher et al. 2022).",
    False: f"A type could not stand for a gene at under {sources.LEAST_OF_TYPES:.0%} of the highest type's rate.",
}
CHARTS = (
    Chart(
        "dots",
        "Leading signals",
        "signalling_leading",
        "sender_to_receiver",
        "pair",
        "mean_expression",
        size="z_score",
        caption="The strongest signals, from sender to receiver. Larger dots stand further above chance.",
    ),
    Chart(
        "chord",
        "Who signals to whom",
        "signalling_flows",
        "sender",
        "receiver",
        "interactions",
        "region",
        caption="A ribbon runs from sender to receiver, and is wider for more significant interactions.",
    ),
)
MAPS = Chart(
    "map",
    "Where the leading pairs signal",
    "signalling_leading_maps",
    caption="High where a receiver has the receptor and the senders around it have the ligand.",
)


def find_signalling(request: messages.FindSignallingRequest, context: Context) -> Output:
    sides = [*request.senders, *request.receivers]
    scene = Scene(context.open(request.source), request.label, request.by, keep_unknown=False, named=sides)
    tissue, is_published = scene.tissue, request.preset == PRESET_PUBLISHED
    if not is_published:
        if tissue.positions is None:
            raise InputError(
                "NO_POSITIONS",
                "Signalling between neighbours needs positions. For dissociated cells, set preset to published.",
            )
        scene.require_one_scale()
        tissue = replace(tissue, strata=in_blocks(tissue.points, np.where(tissue.placed >= 0, scene.strata, -1)))
    found, data = interactions_of(scene, context, request.interactions, request.gene_names), scene.expression
    counts = take(data.counts, genes=found.genes)
    rates = neighbours.state_rates(counts, data.totals, scene.rna_shares)
    result = cellphonedb.score_interactions(
        tissue,
        log_normalise(counts, data.depth, data.totals),
        found,
        request.top_share,
        scene.regions,
        request.permutations,
        request.seed,
        context.monitor,
        None if tissue.types is not None else (scene.rna_shares, rates),
        (tissue.named(request.senders), tissue.named(request.receivers)),
        is_published or sources_of(scene, found, rates),
    )
    expressed = (
        f"each detected in over {LEAST_DETECTED:.0%} of its spots or cells, with a complex at its scarcest subunit"
    )
    spots = f" Each state stood for its richest {request.top_share:.0%} of spots." if tissue.types is None else ""
    if is_published:
        output = _output(scene, found, result, cellphonedb.conclude(result.tests))
        return replace(
            output,
            notes=(*output.notes, *[MIXTURES] * (tissue.types is None), PLACES_IGNORED),
            method="Interactions were scored as in CellPhoneDB (Efremova et al. 2020): the mean of the sender's ligand "
            f"and the receiver's receptor in log-normalised counts, {expressed}.{spots} {CORRECTED_NULL}",
        )

    reach = scene.distance(request.secreted_um) or scene.length_of(neighbours.SECRETED_MICRONS)
    touching = touching_graph(tissue, scene.distance(request.max_distance_um), context.monitor)
    inputs = neighbours.SignallingData(tissue, counts, data.totals, scene.rna_shares, rates, touching, reach)
    candidates = result.tests.drop(columns=["z", "p_value", "fdr"])
    tests = cellphonedb.conclude(neighbours.spatial_signals(inputs, candidates, scene.regions, context.monitor))
    maps = neighbours.signal_maps(inputs, tests, context.monitor)
    output = _output(scene, found, result, tests)
    notes = [*output.notes, *untested(tests, "signals"), NEAR_IS_NOT_BINDING]
    if not scene.in_microns:
        notes.append(f"The scale is unknown, so the range of secreted ligands was set from the spacing: {reach:.4g}.")
    if maps.shape[1] < len(tests.dropna(subset="p_value").drop_duplicates(["ligand", "receptor"])):
        notes.append(f"The strongest {maps.shape[1]} pairs have a map. To map others, give only their interactions.")
    matrices = {"signalling_maps": maps, "signalling_leading_maps": maps.iloc[:, :LEADING_MAPS]}
    return replace(
        output,
        matrices=matrices if maps.shape[1] else {},
        facts=output.facts | {"secreted_range": reach, "distance_unit": scene.unit},
        notes=tuple(notes),
        charts=(*output.charts, MAPS) if output.charts else (),
        method=f"A ligand had to be raised in its sender and a receptor in its receiver, {expressed}.{spots} "
        f"{OWN_GENES[tissue.types is None]} The halves' product was summed over touching neighbours for "
        "membrane-bound ligands, and with Gaussian weights that fall "
        f"to 1% at {reach:.4g} {scene.unit} for secreted ones. With the states' places held fixed, "
        "the sum's two other parts (each gene near the other state, and the two genes together) were tested, and "
        f"combined by the method of Simes (1986). {CORRECTED_NULL}",
    )


def _output(scene: Scene, found: Interactions, result: cellphonedb.Signalling, tests: pd.DataFrame) -> Output:
    strong = significant(tests)
    flows = strong.groupby(["region", "sender", "receiver"], observed=True).size().reset_index(name="interactions")
    leading = named(strong.drop_duplicates(cellphonedb.KEY).head(LEADING), scene.labelling)
    testable = int((result.pairs["status"] == OK).sum())
    output = Output(
        tables={
            "signalling": tests.drop(columns=["ligand_gene", "receptor_gene"]),
            "signalling_pairs": result.pairs,
            "signalling_states": result.groups,
            "signalling_flows": flows,
            "signalling_leading": leading[["pair", "sender_to_receiver", "region", "score", "z"]].rename(
                columns=CHART_NAMES
            ),
        },
        facts={"pairs_supplied": len(result.pairs), "pairs_testable": testable} | count_tests(tests, "signals"),
        notes=(
            f"Of {len(result.pairs):,} ligand-receptor pairs, {len(found.pairs):,} were measured and {testable:,} were "
            "expressed enough to test.",
            *found.notes,
            *scene.absence_notes,
            *untested(result.groups, "states within regions"),
        ),
        charts=CHARTS if len(strong) else (),
    )
    return replace(output, meanings=scene.meanings(output.tables))


def sources_of(scene: Scene, found: Interactions, rates: Array | None = None) -> Array:
    """States × the interactions' genes: whether the state can be the gene's source."""
    tissue, data = scene.tissue, scene.expression
    if tissue.types is not None:
        if rates is None:
            rates = neighbours.state_rates(take(data.counts, genes=found.genes), data.totals, tissue.shares)
        return sources.sources_by_rate(rates)
    markers = (
        scene.view.table("markers") if "markers" in scene.view.table_names else pd.DataFrame(columns=["state", "gene"])
    )
    lists = [list(markers["gene"][markers["state"] == state].astype(str)) for state in tissue.states]
    return sources.sources_by_atlas(data.genes[found.genes], lists)


def interactions_of(scene: Scene, context: Context, table: Reference, gene_names: Reference) -> Interactions:
    index = gene_index(scene.view, context.optional_table(gene_names))
    return match_interactions(context.table(table), index, scene.expression.shared)


def named(signals: pd.DataFrame, labelling: str) -> pd.DataFrame:
    """With labels for a chart."""
    ligand, receptor, sender, receiver = (signals[column].astype(str) for column in cellphonedb.KEY)
    states = mention_each(labelling, sender) + " → " + mention_each(labelling, receiver)
    return signals.assign(pair=ligand + " → " + receptor, sender_to_receiver=states)
