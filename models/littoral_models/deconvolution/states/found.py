"""What every source of states returns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import pandas as pd

from littoral_models.deconvolution.interface import State, lineage_name
from littoral_models.numerics.arrays import Array


@dataclass(frozen=True)
class FoundStates:
    """States to fit, with what the user should know of how they were arrived at."""

    states: list[State]
    notes: tuple[str, ...] = ()
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    def then(self, later: "FoundStates") -> "FoundStates":
        """A later step's states, with all that both steps have to say."""
        return FoundStates(later.states, (*self.notes, *later.notes), self.tables | later.tables)

    def markers(self, genes: Array) -> pd.DataFrame:
        """With the lineages of a tree, so that the table gives the same tree again."""
        rows = marker_rows({state.name: genes[state.markers] for state in self.states})
        lineages = {state.name: lineage_name(state.parent or state.name) for state in self.states}
        return rows.assign(lineage=rows["state"].map(lineages)) if any(each.parent for each in self.states) else rows


def marker_rows(markers: Mapping[str, Iterable[str]]) -> pd.DataFrame:
    """A row for each state and marker, in the order given."""
    return pd.DataFrame(
        [(state, str(gene)) for state, genes in markers.items() for gene in genes], columns=["state", "gene"]
    )
