"""Turn the names in a request (labels, states, embeddings) into the arrays that gene-level analyses take."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.curation import as_text
from littoral.curation.keys import DESIGN_COLUMNS
from littoral.store.corrected import PROFILES, CorrectedCounts
from littoral.store.output import SOURCES
from littoral.store.supersession import amends
from littoral.store.view import View
from littoral_models.analytics.programmes.inputs import Expression, Spillover
from littoral_models.analytics.tissue import present_among
from littoral_models.deconvolution.interface import UNASSIGNED
from littoral_models.errors import InputError, unknown_name
from littoral_models.genes.matching import GeneIndex
from littoral_models.numerics.arrays import Array, take
from littoral_models.numerics.statistics import ratio
from littoral_services.analytics.presence import present_states
from littoral_services.shared.batches import strata_of as strata_of
from littoral_services.shared.counts import COVARIATE, counts_to_analyse
from littoral_services.shared.tissue import tissue_sections

REGION_COLUMNS = ("zone", "hub", "annotation")
LABEL_COLUMNS = ("zone", "hub", "cell_type", "annotation")
EMBEDDINGS = ("zone_embedding", "latent", "cell_latent")
# Zones describe surroundings, so their embedding is the last resort where each row's own expression is the point.
OWN_EXPRESSION_FIRST = (*EMBEDDINGS[1:], EMBEDDINGS[0])
MOST_LABELS = 500
REST = "the rest"
THROUGHOUT = 0.9


def expression_of(view: View, sections: Array | None = None, *, stratified: bool = False) -> Expression:
    data = view.dataset
    if data.values != "counts":
        raise InputError(
            "NOT_COUNTS",
            "This analysis needs counts of genes, and these data are intensities. Types, zones, contacts, "
            "differential expression and comparisons of groups work on intensities.",
        )
    codes = view.section_codes if sections is None else sections
    inside = tissue_sections(view) >= 0
    return Expression(
        counts_to_analyse(view),
        np.array(view.genes),
        codes,
        data.positions,
        data.measured,
        inside,
        strata_of(view) if stratified else None,
    )


def with_spillover(view: View, data: Expression) -> Expression:
    """For a test that takes raw counts, and spill-over as a covariate."""
    if not (view.allows_spillover and SOURCES in view.matrix_names and PROFILES in view.table_names):
        return data
    view.counts_used, shares = COVARIATE, np.nan_to_num(view.matrix(SOURCES).to_numpy(np.float32))
    shares[np.arange(len(shares)), shares.argmax(axis=1)] = 0
    profiles = view.table(PROFILES).iloc[:, 1:].to_numpy(np.float32).T
    removed = data.counts.spilled if isinstance(data.counts, CorrectedCounts) else None
    return replace(data, counts=view.dataset.counts, spillover=Spillover(shares, profiles, removed))


def first_column(view: View, candidates: Iterable[str] = LABEL_COLUMNS) -> str:
    """One that an analysis found comes before one that the upload happened to hold."""
    present = [name for name in candidates if name in view.column_names]
    return min(present, key=lambda name: view.column_names[name] is view.steps[0].stored, default="")


def labels_of(view: View, name: str) -> pd.Categorical:
    """A column as labels that are text, with no unused one."""
    if not name:
        raise InputError("NO_LABELS", "There are no zones, hubs or cell types here. Find them first, or name a column.")
    if name not in view.column_names:
        raise unknown_name("column", name, view.column_names)
    labels = pd.Categorical(view.column(name)).remove_unused_categories()
    if len(labels.categories) > MOST_LABELS:
        raise InputError(
            "TOO_MANY_LABELS", f"{name} has {len(labels.categories):,} values. Choose a column of up to {MOST_LABELS}."
        )
    return as_text(pd.Series(labels)).array


def regions_of(view: View, name: str) -> pd.Categorical:
    """Tissue that the user left undrawn is the rest. What an analysis could not label is in no region.

    Nor is a row whose patient, group or batch is unknown.
    """
    labels = labels_of(view, name)
    is_own = view.column_names[name] is view.steps[0].stored or amends(view.authors(("column", name))[0].kind)
    is_undrawn = labels.isna() & (tissue_sections(view) >= 0)
    if not (is_own and is_undrawn.any()) or name in DESIGN_COLUMNS:
        return labels
    # Where the labelled sections are labelled throughout, a blank one was not looked at.
    is_seen = np.isin(view.section_codes, view.section_codes[~labels.isna()])
    if is_undrawn[is_seen].sum() < (1 - THROUGHOUT) * is_seen.sum():
        is_undrawn &= is_seen
    if not is_undrawn.any():
        return labels
    labels = labels.set_categories([*labels.categories.drop(REST, errors="ignore"), REST])
    labels[is_undrawn] = REST
    return labels


def known(what: str, names: Sequence[str], among: Iterable[str]) -> list[str]:
    """The names without repeats, or all of `among` when there are none."""
    available = list(among)
    if unknown := [name for name in names if name not in available]:
        raise unknown_name(what, unknown[0], available)
    return list(dict.fromkeys(names)) or available


def rows_with(view: View, column: str, labels: Sequence[str]) -> Array:
    """A mask of the rows that have one of the labels; of every row when none is named."""
    if not labels:
        return np.ones(len(view.ids), bool)
    values = regions_of(view, column) if REST in labels else labels_of(view, column)
    return np.asarray(values.isin(known(column.replace("_", " "), labels, values.categories)))


def require_proportions(view: View) -> None:
    if "proportions" not in view.matrix_names:
        raise InputError("NO_PROPORTIONS", "This needs the proportions of states. Run deconvolve, and pass its result.")


def proportions_of(view: View, states: Sequence[str] = ()) -> pd.DataFrame:
    """Of the named states, or of all, without those that are absent."""
    require_proportions(view)
    found = present_states(view, states)
    return found.shares.iloc[:, present_among(states, list(found.shares), found.absent)]


def level_of(view: View, name: str, index: GeneIndex, what: str, others: Iterable[str]) -> Array:
    """A state's share or a gene's level in each row. `what` and `others` are what else the name could have been."""
    states = view.matrix("proportions") if "proportions" in view.matrix_names else pd.DataFrame()
    if name in states and name != UNASSIGNED:
        return np.asarray(proportions_of(view, [name])[name], float)
    if (gene := index.match([name], same_name_across_species=True).columns)[0] < 0:
        names = [*others, *states.columns.drop(UNASSIGNED, errors="ignore"), *view.genes]
        raise unknown_name(f"{what}, state or gene", name, names)
    data = view.dataset
    if data.values == "counts":
        expression = expression_of(view)
        values = ratio(take(expression.counts, genes=gene).toarray()[:, 0], expression.totals)
    else:
        values = take(data.counts, genes=gene).toarray()[:, 0]
    return np.where(True if data.measured is None else data.measured[view.section_codes, gene[0]], values, np.nan)


def embedding_name(view: View, name: str, preferred: tuple[str, ...] = EMBEDDINGS) -> str:
    name = name or next((each for each in preferred if each in view.matrix_names), "")
    if not name:
        raise InputError("NO_EMBEDDING", "This needs an embedding. Pass a result of deconvolve, annotate or zones.")
    return known("embedding", [name], view.matrix_names)[0]


def embedding_of(view: View, name: str) -> Array:
    return np.asarray(view.matrix(embedding_name(view, name)), np.float32)


def patient_column(view: View) -> str:
    return "patient" if "patient" in view.column_names else "section"


def patients_of(view: View) -> pd.Categorical:
    """Each row's patient; its section where that is not known."""
    sections = view.column("section").astype(str)
    if "patient" not in view.column_names:
        return pd.Categorical(sections)
    patients = view.column("patient")
    return pd.Categorical(patients.astype(str).where(patients.notna(), sections))
