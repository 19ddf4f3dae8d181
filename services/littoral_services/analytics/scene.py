"""Turn a request's data into the tissue, regions and genes that spatial analyses take."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd

from littoral.store.meanings import STATES, Meaning, Table
from littoral.store.placeholders import mentions
from littoral.store.view import View
from littoral_models.analytics.neighbourhood.touching import section_radii
from littoral_models.analytics.programmes.inputs import Expression
from littoral_models.analytics.status import OK
from littoral_models.analytics.structure.footprint import Extent
from littoral_models.analytics.tissue import Labels, Omitted, Tissue
from littoral_models.deconvolution.interface import UNASSIGNED
from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array, Sparse
from littoral_models.numerics.statistics import FALSE_DISCOVERY_RATE, ratio
from littoral_services.analytics import selection
from littoral_services.analytics.presence import PresentStates, present_states, present_types
from littoral_services.shared.extent import REMEDY, omitted_microns, rows_extent
from littoral_services.shared.tissue import tissue_sections

Facts: TypeAlias = dict[str, str | float | int | bool]

MIXED_SCALES = 3
SPOT_RADIUS_MICRONS, CELL_RADIUS_MICRONS = 50.0, 7.5  # half the distance between neighbours
UNKNOWN = "unknown"
NO_STATES = (
    "There are no proportions or cell types here, or no state of the fit is present. Deconvolve or annotate first, "
    "with markers of this tissue, or name a column of types."
)
CORRECTED_NULL = (
    "P-values came from the moments of shuffles within sections, patients and microarray cores, widened for spatial "
    "autocorrelation (Clifford et al. 1989; Dutilleul 1993), and were corrected by the method of Benjamini and "
    "Hochberg (1995)."
)
OWN_EXPRESSION = (
    "Each gene's counts were regressed on the states' shares of the RNA, and whatever all genes together attribute to "
    "errors in those shares was removed."
)
MIXED_MODEL = (
    "Neighbours were pooled into small units, and rates were compared within sections, patients and microarray cores "
    "by a linear mixed model with a Matérn random field, averaging over its range and strength; false discovery "
    "rates follow Benjamini and Hochberg (1995)."
)


@dataclass(frozen=True)
class Scene:
    """`label` and `by` name the columns of cell types and of regions; empty, they are the usual ones."""

    view: View
    label: str = ""
    by: str = ""
    keep_unknown: bool = True  # whether cells that could not be typed count as a type
    named: Sequence[str] = ()  # the states that the request names, which stay whole even if partly malignant

    @cached_property
    def sections(self) -> Labels:
        return Labels(tissue_sections(self.view), tuple(section.name for section in self.view.dataset.sections))

    @cached_property
    def strata(self) -> Array:
        return selection.strata_of(self.view)

    @cached_property
    def positions(self) -> Array | None:
        if self.view.dataset.positions is None:
            return None
        return np.asarray(self.view.microns if self.in_microns else self.view.positions, np.float64)

    def omitted(self, labelling: str = "") -> Omitted | None:
        return omitted_microns(self.view, labelling)

    @cached_property
    def extent(self) -> Extent | None:
        return rows_extent(self.view, self.optional_tissue)

    @property
    def extent_notes(self) -> tuple[str, ...]:
        is_unscaled = self.positions is not None and not self.in_microns
        return (f"There are no areas or densities, since the scale is unknown. {REMEDY}",) * is_unscaled

    def on_whole(self, regions: Labels | None) -> Labels | None:
        """For the rows of the tissue's `whole`."""
        return regions and replace(regions, codes=self.optional_tissue.extended(regions.codes))

    @property
    def subset_notes(self) -> tuple[str, ...]:
        if (omitted := self.optional_tissue.omitted) is None:
            return ()
        chance = "cells of the types that it left out" if omitted.others.any() else "only its own rows"
        return (f"Neighbours are those of the whole tissue, before the subset. Chance counts {chance}.",)

    @property
    def in_microns(self) -> bool:
        return all(section.microns_per_unit for section in self.view.dataset.sections)

    @property
    def unit(self) -> str:
        return "µm" if self.in_microns else "uncalibrated units"

    def distance(self, microns: float) -> float | None:
        """A distance that a request may give; zero where it gave none."""
        if microns and not self.in_microns:
            raise InputError(
                "UNKNOWN_SCALE",
                "A distance in µm needs every section's scale. Upload the data with microns_per_unit, or leave it out.",
            )
        return microns or None

    def length_of(self, microns: float) -> float:
        """A default distance. Where the scale is unknown, rows are taken to be Visium spots or cells of usual size."""
        if self.in_microns:
            return microns
        tissue = self.optional_tissue
        usual = SPOT_RADIUS_MICRONS if tissue.types is None else CELL_RADIUS_MICRONS
        return microns * float(np.median(section_radii(tissue))) / usual

    def require_one_scale(self) -> None:
        """For analyses that pool distances over sections."""
        if self.in_microns:
            return
        radii = section_radii(self.optional_tissue)
        if radii.max() > MIXED_SCALES * radii.min():
            raise InputError(
                "UNKNOWN_SCALE",
                f"Rows lie {radii.max() / radii.min():.0f} times further apart in one section than in another, so "
                "their units seem to differ. Give each section's microns_per_unit in the sample sheet.",
            )

    @cached_property
    def labelling(self) -> str:
        """Whose labels the tissue's states are. Empty if it has none."""
        usual = STATES if STATES in self.view.matrix_names else selection.first_column(self.view, ["cell_type"])
        return self.label or usual

    def meanings(self, tables: Iterable[str]) -> dict[str, Meaning]:
        """For tests over this tissue's states and regions."""
        columns = dict.fromkeys(("state", "partner", "sender", "receiver"), self.labelling)
        return dict.fromkeys(tables, Table(columns | {"region": self.region_column}))

    @cached_property
    def _present(self) -> PresentStates:
        return present_states(self.view, self.named)

    @cached_property
    def optional_tissue(self) -> Tissue:
        """The tissue, which may have no states."""
        if not self.label and "proportions" in self.view.matrix_names:
            found = self._present
            values, names = np.nan_to_num(found.shares.to_numpy()), tuple(found.shares.columns)
            place = self.sections, self.positions, self.strata
            return Tissue(values, names, *place, found.unassigned, found.absent, self.omitted())
        types = self.labels(self.labelling) if self.labelling else Labels(np.full(len(self.view.ids), -1), ())
        if self.labelling and not self.label:
            types = Labels.of(present_types(self.view, types.column(), self.named))
        types = Labels(np.where(self.sections.codes >= 0, types.codes, -1), types.names)
        if not self.keep_unknown and UNKNOWN in types.names:
            types = Labels.of(types.column().remove_categories(UNKNOWN))
        return Tissue.of_types(types, self.sections, self.positions, self.strata, self.omitted(self.labelling))

    @property
    def tissue(self) -> Tissue:
        if not self.optional_tissue.states:
            raise InputError("NO_STATES", NO_STATES)
        return self.optional_tissue

    @property
    def absence_notes(self) -> tuple[str, ...]:
        absent = mentions(self.labelling, self.optional_tissue.absent)
        return (f"These states are absent from every section, and were left out: {absent}.",) * bool(absent)

    @cached_property
    def region_column(self) -> str:
        return self.by or selection.first_column(self.view, selection.REGION_COLUMNS)

    @cached_property
    def regions(self) -> Labels | None:
        return Labels.of(selection.regions_of(self.view, self.region_column)) if self.region_column else None

    @property
    def required_regions(self) -> Labels:
        if self.regions is None:
            raise InputError("NO_LABELS", "There are no zones or hubs here. Find them first, or name a column.")
        return self.regions

    def labels(self, column: str) -> Labels:
        return Labels.of(selection.labels_of(self.view, column))

    def within(self, region: str) -> Array:
        """The rows of one region; with none named, all under tissue. A tumour band or region needs no `by`."""
        if not region:
            return self.sections.codes >= 0
        for column in () if self.by else ("tumour_band", "tumour_region"):
            if column in self.view.column_names and region in (labels := self.labels(column)).names:
                return labels.rows_of(region)
        return self.required_regions.rows_of(region)

    @cached_property
    def expression(self) -> Expression:
        return selection.expression_of(self.view)

    @cached_property
    def rna_shares(self) -> Array:
        """Rows × states: each state's share of a row's RNA. What is unassigned, if anything, is one more column."""
        tissue, sizes = self.tissue, pd.Series(dtype=float)
        if tissue.unassigned is None:
            return tissue.shares
        if "states" in self.view.table_names and "rna_per_cell" in (table := self.view.table("states")):
            sizes = table.drop_duplicates("state").set_index("state")["rna_per_cell"]
        fitted = [self._present.origins.get(name, name) for name in (*tissue.states, UNASSIGNED)]
        rna = np.c_[tissue.shares, tissue.unassigned] * sizes.reindex(fitted).fillna(1).to_numpy()
        rna = rna if tissue.unassigned.any() else rna[:, :-1]
        return ratio(rna, rna.sum(axis=1, keepdims=True), 0).astype(np.float32)

    def logged(self, genes: Array) -> Sparse:
        return self.expression.logged(np.arange(len(self.view.ids)), genes)


def significant(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["fdr"] < FALSE_DISCOVERY_RATE]


def count_tests(table: pd.DataFrame, what: str) -> Facts:
    return {f"{what}_tested": int(table["p_value"].notna().sum()), f"{what}_significant": len(significant(table))}


def untested(table: pd.DataFrame, what: str) -> tuple[str, ...]:
    """A sentence for each reason why some rows of a table have no test."""
    reasons = table.loc[table["status"] != OK, "status"].value_counts()
    return tuple(f"{count:,} of {len(table):,} {what} were not tested: {why}." for why, count in reasons.items())
