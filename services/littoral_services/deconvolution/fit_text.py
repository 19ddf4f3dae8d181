"""What a spot fit tells its user in words: notes, and a paragraph of methods."""

import pandas as pd

from littoral.store.meanings import STATES
from littoral.store.placeholders import mentions
from littoral_models.deconvolution.results import ANALYSED, STATUSES, Details, SpotFit
from littoral_services.deconvolution.validation import verdict_notes

WIDE_INTERVAL = 0.5
POORLY_EXPLAINED, MANY_SPOTS = 0.2, 0.05
NOTABLE, MOST = 0.01, 0.5  # unassigned shares
GENES_NAMED = 6


def notes_of(fit: SpotFit, tables: dict[str, pd.DataFrame], columns: pd.DataFrame) -> list[str]:
    statuses = columns["spot_status"].value_counts().drop(STATUSES[ANALYSED])
    notes = [f"{count:,} spot(s) were not analysed: {status}." for status, count in statuses.items()]
    states, unassigned = tables["states"][:-1], tables["states"]["mean_proportion"].iloc[-1]
    if unassigned > MOST and (states["call"] == "present").mean() <= 0.5:
        notes.append(
            "Most of the tissue fits none of the states, and few of them were found: the list may be another tissue's."
        )
    if unassigned > NOTABLE and fit.details and "unassigned_genes" in tables:
        likeness = f", as in {fit.details.classes[-1]} cells" if fit.details.classes[-1] else ""
        notes.append(
            f"{unassigned:.0%} of the cells belong to no listed state, and are unassigned. Their RNA is rich in "
            f"{', '.join(tables['unassigned_genes']['gene'][:GENES_NAMED])}{likeness}. Add their markers, or let "
            "discover make a state of them."
        )
    notes += verdict_notes(tables["state_checks"])
    if len(wide := states["state"][(states["call"] == "present") & (states["interval_width"] > WIDE_INTERVAL)]):
        notes.append(
            f"These states rest on few genes or share markers, so their intervals are wide: {mentions(STATES, wide)}."
        )
    if "state_groups" in tables:
        sums = "; ".join(tables["state_groups"]["states"])
        notes.append(f"These states express each other's markers, so trust each sum more than its parts: {sums}.")
    if (poor := (columns["unexplained_share"].dropna() > POORLY_EXPLAINED).mean()) > MANY_SPOTS:
        notes.append(
            f"In {poor:.0%} of spots, over {POORLY_EXPLAINED:.0%} of the counts fit no state. A state may vary widely, "
            "or be missing: see the map of unexplained counts, and try discover."
        )
    return notes


def method_text(fit: SpotFit, sections: int, frozen: bool) -> str:
    model, opening = fit.model, f"Spots were deconvolved into {len(fit.model.states)} states"
    size = f"{len(fit.sample.rows):,} spots and {len(model.modelled):,} genes"
    if fit.details is None:
        histology = ", with histology as a product of experts" if model.has_histology else ""
        learned = "The network was frozen from an earlier fit." if frozen else f"It was trained on {size}."
        return (
            f"{opening} by the variational autoencoder of Starfysh (He et al., 2024), whose Dirichlet prior comes "
            f"from marker scores{histology}. {learned}"
        )
    effects = " Each section had its own capture of each gene, and its own tumour profile." if sections > 1 else ""
    experts = "its neighbours" + (" and its histology" if "histology" in fit.details.weights else "")
    ending = "until they converged" if fit.details.converged else "which is the limit"
    return (
        f"{opening} and an unassigned share. Counts were modelled as an overdispersed sum of state profiles, "
        "within-state factors, ambient RNA and RNA from neighbouring spots. The profiles' prior came from "
        f"{_prior_source(fit, fit.details, frozen)}.{effects} The number of each state's cells in a spot had a "
        f"negative binomial prior informed by {experts}, and was inferred by expectation propagation (Minka, 2001). "
        f"Parameters were learned from {size} in {fit.details.rounds} rounds of expectation–maximisation, {ending}. "
        "Proportions are shares of cells."
    )


def _prior_source(fit: SpotFit, details: Details, frozen: bool) -> str:
    if frozen or fit.model.reference is not None:
        return f"{'an earlier fit' if frozen else 'the reference'}, with a platform effect for each gene"
    if not (recognised := int((details.held > 0.1).sum())):
        return "the markers alone"
    return (
        f"the markers and, for {recognised} states, from the levels of like cells in the Cell Profile Library "
        "(Danaher et al., 2022), with a platform effect for each gene"
    )
