"""Checks of a fit that need no truth. Each gives figures for every listed state, which `verdicts` puts into words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse

from littoral_models.deconvolution.interface import Spots, State
from littoral_models.deconvolution.layout import correlation
from littoral_models.deconvolution.sample import SpotSample
from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array, indicator

# Spots and states to proportions, with the unassigned last.
Refit = Callable[[Spots, Sequence[State]], Array]

MOST_SECTIONS = 12  # fitted alone
FEWEST_SPOTS = 30  # in a section that is fitted alone, or a region
SMALL_SHARE = 0.03  # added to a state's share before a change is measured against it
# For each check: whether high is good, where doubt starts, where it fails, and what failing means. The first
# three were set where the true error rises on the benchmarks' panel.
LIMITS = {
    "follows_markers": (True, 0.5, 0.15, "its map does not follow its markers"),
    "held_out_markers": (True, 0.35, 0.1, "markers kept out of the fit do not follow its map"),
    "dropped_marker_change": (False, 0.1, 0.3, "its share rests on one marker"),
    "alone_change": (False, 0.4, 0.8, "its share in a section depends on the other sections"),
    "replicate_change": (False, 0.5, 1.0, "sections of one patient disagree on its share"),
    "expected_region_auroc": (True, 0.7, 0.55, "it does not stand out in the region where you expect it"),
}
SOUND, DOUBTFUL, UNRELIABLE, ABSENT = "sound", "doubtful", "unreliable", "absent"


def agreement(sample: SpotSample, markers: Sequence[Array], proportions: Array) -> Array:
    """The correlation, within sections, of each state's share with these markers' score; NaN where there are none."""
    within = sample.layout.within_sections
    found = correlation(within(np.nan_to_num(proportions[:, : len(markers)])), within(sample.marker_scores(markers)))
    return np.where([len(own) > 0 for own in markers], found, np.nan)


def section_means(proportions: Array, sections: Array, count: int) -> Array:
    """Sections × states; NaN for a section with no analysed spot."""
    members = indicator(np.where(np.isfinite(proportions[:, 0]), sections, -1), count)
    sizes = np.diff(members.indptr)[:, None]
    return np.asarray(members @ proportions / np.where(sizes > 0, sizes, np.nan))


def relative_change(first: Array, second: Array) -> Array:
    """From sections × states: each state's mean change over its mean share."""
    return np.asarray(
        np.nanmean(np.abs(first - second), axis=0) / (np.nanmean(first + second, axis=0) / 2 + SMALL_SHARE)
    )


def replicate_change(means: Array, patients: Array) -> Array | None:
    """Between sections of one patient, if there are any. `patients` has a code for each section, or -1."""
    known = np.flatnonzero((patients >= 0) & np.isfinite(means[:, 0]))
    pairs = np.array([pair for pair in combinations(known, 2) if patients[pair[0]] == patients[pair[1]]])
    return relative_change(*means[pairs.T]) if len(pairs) else None


@dataclass(frozen=True)
class Refits:
    """Checks that fit the sample again."""

    sample: SpotSample
    spots: Spots  # the sample's rows
    states: Sequence[State]
    refit: Refit
    baseline: Array  # the proportions that `refit` gives with nothing changed
    monitor: Monitor

    def _means(self, proportions: Array) -> Array:
        return section_means(proportions, self.sample.sections, len(self.sample.measured))

    def change_from(self, proportions: Array) -> Array:
        return relative_change(self._means(self.baseline), self._means(proportions))

    def _without(self, genes: Array) -> Array:
        """Proportions with these genes taken out of the lists, and out of the counts."""
        kept = ~np.isin(np.arange(self.sample.width), genes)
        counts = self.sample.counts @ sparse.diags(kept.astype(np.float32))
        spots = replace(self.spots, counts=sparse.csr_matrix(counts), measured=self.sample.measured & kept)
        return self.refit(spots, [replace(each, markers=each.markers[kept[each.markers]]) for each in self.states])

    def _spare(self, choose: Callable[[Array], Array]) -> list[Array]:
        """For each state, the markers chosen from its own by rank of counts, unless some state needs them."""
        ranked = [
            state.markers[np.argsort(-self.sample.expression[state.markers], kind="stable")] for state in self.states
        ]
        chosen = [choose(own) for own in ranked]
        everything = np.concatenate(chosen)
        needed = [own[-1] for own in ranked if len(own) and np.isin(own, everything).all()]
        return [own[~np.isin(own, needed)] for own in chosen]

    def held_out_markers(self) -> Array:
        """Half of each list is hidden from a fit and then compared with its map; then the other half."""
        results = []
        for half in range(2):
            self.monitor.report("Holding out markers", half, 2)
            hidden = self._spare(lambda own, half=half: own[half::2])  # type: ignore[misc]
            if any(map(len, hidden)):
                results.append(agreement(self.sample, hidden, self._without(np.concatenate(hidden))))
        return np.asarray(pd.DataFrame(results, columns=range(len(self.states))).mean().to_numpy(float))

    def dropped_marker_change(self) -> Array:
        """The larger change when every list loses its most abundant marker, or its second."""
        changes = []
        for rank in range(2):
            self.monitor.report("Dropping markers", rank, 2)
            dropped = np.concatenate(self._spare(lambda own, rank=rank: own[rank : rank + 1]))  # type: ignore[misc]
            changes.append(self.change_from(self._without(dropped)))
        return np.asarray(np.max(changes, axis=0))

    def fitted_alone(self) -> tuple[Array, Array]:
        """Sections × states, of the joint fit and of each section's own; NaN for one that was not fitted."""
        joint, sizes = self._means(self.baseline), self.sample.layout.sizes[:, 0]
        alone, large = np.full_like(joint, np.nan), np.flatnonzero(sizes >= FEWEST_SPOTS)
        chosen = large[:: -(-len(large) // MOST_SECTIONS) or 1]
        for done, section in enumerate(chosen):
            self.monitor.report("Fitting sections alone", done, len(chosen))
            own = self.spots.only(np.flatnonzero(self.sample.sections == section))
            alone[section] = np.nanmean(self.refit(own, self.states), axis=0)
        return np.where(np.isnan(alone), np.nan, joint), alone


def region_shares(proportions: pd.DataFrame, labels: pd.Series, sections: Array) -> pd.DataFrame:
    """Each state's mean share in each labelled region, and the mean over sections of its AUROC for that region."""
    known = labels.notna().to_numpy() & proportions.notna().all(axis=1).to_numpy()
    shares, regions, within = proportions[known], labels[known].astype(str), sections[known]
    ranks, sizes = shares.groupby(within).rank(), pd.Series(within).value_counts()
    grouped = ranks.groupby([within, regions.to_numpy()])
    inside = grouped.size()
    outside = sizes.loc[inside.index.get_level_values(0)].to_numpy() - inside
    aurocs = grouped.mean().sub((inside + 1) / 2, axis=0).div(outside.where(outside > 0), axis=0)
    means = shares.groupby(regions.to_numpy()).mean()
    table = pd.concat({"mean_proportion": means.stack(), "auroc": aurocs.groupby(level=1).mean().stack()}, axis=1)
    return table.rename_axis(["region", "state"]).reset_index()


def expected_aurocs(
    proportions: pd.DataFrame, labels: pd.Series, sections: Array, expected: dict[str, list[str]]
) -> pd.Series:
    """For each state, the least AUROC of a sum that it is part of, for the region in which that sum is expected.

    Other regions in which the same states are expected do not count against it.
    """
    found: dict[str, float] = {}
    for region, states in expected.items():
        alike = [other for other, theirs in expected.items() if other != region and set(theirs) & set(states)]
        summed = proportions[states].sum(axis=1, skipna=False).to_frame("sum")
        table = region_shares(summed, labels.mask(labels.astype(str).isin(alike)), sections).set_index("region")
        found |= {state: np.fmin(found.get(state, np.nan), table["auroc"].get(region, np.nan)) for state in states}
    return pd.Series(found, dtype=float)


def verdicts(checks: pd.DataFrame, calls: pd.Series) -> pd.DataFrame:
    """`checks` is states × figures, named as in LIMITS. Adds each state's verdict and the reasons for it."""
    rows = []
    for state, figures in checks.iterrows():
        grades = {}
        for name, value in figures.reindex(LIMITS).dropna().items():
            high_is_good, doubt, failure, reason = LIMITS[name]
            grades[reason] = sum(value < limit if high_is_good else value > limit for limit in (doubt, failure))
        if calls[state] == "uncertain":
            grades["no section surely holds it"] = 1
        if calls[state] == "unresolved":
            grades["the counts do not tell it from the rest of its lineage"] = 1
        worst, reasons = max(grades.values(), default=0), "; ".join(text for text, grade in grades.items() if grade)
        is_absent = calls[state] == "absent"
        rows.append(
            (ABSENT, "the counts allow no more than a trace of it")
            if is_absent
            else ((SOUND, DOUBTFUL, UNRELIABLE)[worst], reasons)
        )
    return pd.DataFrame(rows, checks.index, ["verdict", "reason"]).join(checks).rename_axis("state").reset_index()
