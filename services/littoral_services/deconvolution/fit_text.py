"""What a spot fit tells its user in words: notes, and a paragraph of methods."""

import numpy as np
import pandas as pd

from littoral.store.cautions import WIDE_INTERVAL
from littoral.store.meanings import STATES
from littoral.store.placeholders import mentions
from littoral_models.deconvolution.checks.validation import UNRELIABLE
from littoral_models.deconvolution.interface import ANALYSED, STATUSES, Details, SpotFit
from littoral_services.deconvolution.validation import verdict_notes

POORLY_EXPLAINED, MANY_SPOTS = 0.2, 0.05
NOTABLE, MOST = 0.01, 0.5  # shares of the cells
GENES_NAMED = 6


def whole_faults(tables: dict[str, pd.DataFrame], columns: pd.DataFrame) -> list[str]:
    """Why the fit is poor as a whole, if it is."""
    shares, checks = tables["states"]["mean_proportion"].to_numpy(), tables["state_checks"]
    faults = {
        "most of the tissue fits none of the states, so the list lacks its main cells or is another tissue's": shares[
            -1
        ],
        "most cells were given to states that fail their checks": shares[:-1] @ (checks["verdict"] == UNRELIABLE),
        "in most spots the states leave many counts unexplained": _poorly_explained(columns),
    }
    return [reason for reason, share in faults.items() if share > MOST]


def _poorly_explained(columns: pd.DataFrame) -> float:
    return float((columns["unexplained_share"].dropna() > POORLY_EXPLAINED).mean())


def notes_of(fit: SpotFit, tables: dict[str, pd.DataFrame], columns: pd.DataFrame) -> list[str]:
    statuses = columns["spot_status"].value_counts().drop(STATUSES[ANALYSED])
    notes = [f"{count:,} spot(s) were not analysed: {status}." for status, count in statuses.items()]
    states, unassigned = tables["states"][:-1], tables["states"]["mean_proportion"].iloc[-1]
    if unassigned > NOTABLE and fit.details and "unassigned_genes" in tables:
        likeness = f", as in {fit.details.unassigned_class} cells" if fit.details.unassigned_class else ""
        notes.append(
            f"{unassigned:.0%} of the cells belong to no listed state, and are unassigned. Their RNA is rich in "
            f"{', '.join(tables['unassigned_genes']['gene'][:GENES_NAMED])}{likeness}. Add their markers, or let "
            "discover make a state of them."
        )
    notes += verdict_notes(tables["state_checks"])
    if len(wide := states["state"][(states["call"] == "present") & (states["interval_width"] > WIDE_INTERVAL)]):
        notes.append(f"The counts say little of these states, so their intervals are wide: {mentions(STATES, wide)}.")
    if "state_groups" in tables:
        sums = "; ".join(tables["state_groups"]["states"])
        notes.append(f"These states express each other's markers, so trust each sum more than its parts: {sums}.")
    if (poor := _poorly_explained(columns)) > MANY_SPOTS:
        notes.append(
            f"In {poor:.0%} of spots, over {POORLY_EXPLAINED:.0%} of the counts fit no state. A state may vary widely, "
            "or be missing: see the map of unexplained counts, and try discover."
        )
    return notes


def method_text(fit: SpotFit, sections: int, frozen: bool) -> str:
    if fit.lineages:
        return method_text(fit.lineages, sections, frozen) + (
            " Those states were lineages. Each was then divided among its finer states by a gamma–Poisson model of "
            "the genes that differ within it, and what a spot's own counts could not divide was left unresolved."
        )
    model, opening = fit.model, f"Spots were deconvolved into {len(fit.model.states)} states"
    size = f"{len(fit.sample.rows):,} spots and {len(model.modelled):,} genes"
    if fit.details is None:
        histology = ", with histology as a product of experts" if model.has_histology else ""
        learned = "The network was frozen from an earlier fit." if frozen else f"It was trained on {size}."
        return (
            f"{opening} by the variational autoencoder of Starfysh (He et al., 2024), whose Dirichlet prior comes "
            f"from marker scores{histology}. {learned}"
        )
    opening += " and an unassigned share" * bool(np.nansum(fit.answers.proportions[:, -1]))
    details, rounds = fit.details, len(fit.details.objective)
    effects = " Each section had its own capture of each gene, and its own tumour profile." if sections > 1 else ""
    experts = "its neighbours"
    if "histology" in details.weights:
        experts += " and, in the sections that have an image, its histology"
    ending = "until the evidence stopped rising" if details.converged else "which is the limit"
    return (
        f"{opening}. "
        "Counts were modelled as negative binomial, about a sum of state profiles with within-state factors, ambient "
        f"RNA and RNA from neighbouring spots. The profiles' prior came from {_prior_source(fit, details, frozen)}, "
        f"with a platform effect for each gene.{effects} The number of each state's cells in a spot had a negative "
        f"binomial prior informed by {experts}, and was inferred by expectation propagation (Minka, 2001). "
        f"Parameters were learned from {size} in {rounds} rounds of expectation–maximisation, {ending}. "
        "Proportions are shares of cells."
    )


def _prior_source(fit: SpotFit, details: Details, frozen: bool) -> str:
    if frozen or fit.model.reference is not None:
        return "an earlier fit" if frozen else "the reference"
    if not details.recognised:
        return "the markers alone"
    return (
        f"the markers and, for {details.recognised} states, from the levels of like cells in the Cell Profile Library "
        "(Danaher et al., 2022)"
    )
