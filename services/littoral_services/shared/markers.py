"""Match a request's marker list to the measured genes."""

from dataclasses import replace
from functools import cache

import pandas as pd

from littoral.readers.markers import BUILT_IN, read_markers
from littoral_models.genes.matching import GeneIndex, MatchedSets, gene_sets


def match_markers(index: GeneIndex, table: pd.DataFrame) -> MatchedSets:
    """A state with no measured marker is left out. A built-in set serves any panel, human or mouse."""
    lists = gene_sets(table)
    is_built_in = bool(_built_in_name(lists))
    matched = index.match_sets(lists, same_name_across_species=is_built_in)
    kept = {state: columns for state, columns in matched.columns.items() if len(columns)}
    notes = matched.notes + ("This built-in marker set is model-labelled: no expert has reviewed it.",) * is_built_in
    # A user's list that mostly fails is for another species or panel, and is better refused.
    if len(kept) < max(2, 0 if is_built_in else len(lists) / 2):
        return replace(matched, notes=notes)
    if lacking := [state for state in lists if state not in kept]:
        notes += (f"None of the markers of these states was measured, so they were left out: {', '.join(lacking)}.",)
    return replace(matched, columns=kept, notes=notes)


def declared_lineages(table: pd.DataFrame) -> dict[str, str]:
    """By state."""
    given = zip(table["state"], table["lineage"].fillna(""), strict=True) if "lineage" in table else ()
    return {str(state): str(lineage) for state, lineage in given if lineage}


def marker_method(table: pd.DataFrame) -> str:
    """The sentence of a paper's methods that says which list was used."""
    lists = gene_sets(table)
    name = f"Littoral's built-in set {own}" if (own := _built_in_name(lists)) else "a supplied list"
    return f"The markers were {name}: {len(set[str]().union(*lists.values())):,} genes for {len(lists)} states."


def _built_in_name(lists: dict[str, list[str]]) -> str:
    return next((name for name, own in _built_in_sets().items() if own == lists), "")


@cache
def _built_in_sets() -> dict[str, dict[str, list[str]]]:
    return {path.stem: gene_sets(read_markers(path)) for path in BUILT_IN.glob("*.csv")}
