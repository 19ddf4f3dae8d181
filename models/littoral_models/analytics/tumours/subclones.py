"""One patient's clones, if there are any: groups whose runs along the genome lead away from normal tissue."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import special

from littoral_models.analytics.tumours.runs import LEAST_AMPLITUDE, LEAST_Z, Change, RunTest
from littoral_models.numerics.arrays import Array
from littoral_models.numerics.statistics import ratio

WEAK_Z = 2.6  # a level of 5% over twelve groups
# Normal tissue departs from the atlas in runs of about this amplitude. Twice as much is a tumour with no further
# evidence, and half as much again leaves doubt.
INSTRUMENT_AMPLITUDE = 0.05
LEAST_DIFFERENCE = 0.07  # in amplitude, between two clones
BASELINE_SHARE = 0.25  # of the rows


@dataclass(frozen=True)
class Baseline:
    """The least aneuploid counts of a patient, and the runs that even they hold."""

    counts: Array
    groups: Array  # a mask of those that it pools
    departure: Change | None = None
    aneuploid: float = 0.0  # the part of that departure which the instrument does not explain

    @staticmethod
    def find(pools: Array, sizes: Array, epithelial: Array, departures: list[Change], test: RunTest) -> "Baseline":
        """Equation 7."""
        first = np.argmax([test.z(each) for each in departures] * epithelial)
        order = np.argsort([test.projection(each, departures[first]) for each in departures] * epithelial)
        lowest = order[: np.searchsorted(sizes[order].cumsum(), BASELINE_SHARE * sizes.sum()) + 1]
        counts, departure = pools[lowest].sum(axis=0), test.departure(pools[lowest].sum(axis=0))
        unexplained = 1 - (INSTRUMENT_AMPLITUDE / max(test.amplitude(departure), INSTRUMENT_AMPLITUDE)) ** 2
        most = np.average(epithelial[lowest], weights=pools[lowest].sum(axis=1)) / max(epithelial[first], 1e-9)
        return Baseline(counts, np.isin(range(len(pools)), lowest), departure, min(unexplained, most))

    def change(self, counts: Array, test: RunTest) -> Change:
        """From diploid tissue."""
        change = test.change(counts, self.counts)
        return change if self.departure is None else test.less(change, self.departure, -self.aneuploid)

    def runs_by(self, codes: Array) -> Array | float:
        """Its own mean log ratio in each set of genes."""
        if (own := self.departure) is None:
            return 0
        return self.aneuploid * np.bincount(codes, own.log_ratio * own.weights) / np.bincount(codes, own.weights)


@dataclass(frozen=True)
class Clones:
    baseline: Baseline
    owners: Array  # each group's clone, the largest first, or -1
    strengths: Array  # groups × clones: the clone's runs in the group, as a multiple of its own
    changes: list[Change]
    p_value: float  # for any runs
    is_undecided: bool  # there may be a tumour, but nothing says which tissue is normal

    def malignant_shares(self, epithelial: Array, sizes: Array) -> Array:
        """Each group's, from its share of epithelium (equation 8)."""
        owned = [self.owners == code for code in range(len(self.changes))]
        purities = [np.average(epithelial[own], weights=sizes[own]) for own in owned]
        fractions = ratio((self.strengths * purities).max(axis=1), epithelial, 0).clip(0, 1)
        # A clone also has runs of its own, which the rest of the tumour lacks.
        usual = np.average(fractions, weights=fractions * epithelial * sizes)
        return np.asarray(np.minimum(fractions / usual, 1) * epithelial)


def find_clones(
    pools: Array, sizes: Array, epithelial: Array, stated: Baseline | None, test: RunTest, most: int
) -> Clones:
    """`pools` holds each group's counts. Without a `stated` baseline, the atlas says which tissue is normal."""
    departures = [] if stated else [test.departure(pool) for pool in pools]
    baseline = stated or Baseline.find(pools, sizes, epithelial, departures, test)
    contrasts = [test.evidence(test.change(pool, baseline.counts)) for pool in pools]
    z = contrasts + [test.evidence(each, 2 * INSTRUMENT_AMPLITUDE) for each in departures]
    z += [] if stated else [test.evidence(test.change(*pair)) for pair in combinations(pools, 2)]
    changes = [baseline.change(pool, test) for pool in pools]
    evidence = np.maximum(contrasts, [test.evidence(change) for change in changes])
    is_aberrant = (max(z) >= LEAST_Z) & (np.array([test.amplitude(change) for change in changes]) >= LEAST_AMPLITUDE)
    if not stated:
        # Half of the change or more must lie on the group's side of the atlas; less will do where epithelium agrees.
        sides = np.array([test.projection(*pair) for pair in zip(departures, changes, strict=True)])
        is_aberrant &= sides > np.where(epithelial > epithelial[baseline.groups].max(), 0.25, 0.5)
    # Where all the tissue is tumour, none stands far from the baseline, and the runs are already known to be real.
    is_aberrant &= evidence >= (LEAST_Z if evidence[is_aberrant].max(initial=0) >= LEAST_Z else WEAK_Z)

    owners, clones = np.full(len(pools), -1), list[Change]()
    for group in (order := np.argsort(-evidence * epithelial, kind="stable"))[is_aberrant[order]]:
        own = changes[group]
        apart = [
            test.evidence(test.less(own, clone, max(test.projection(own, clone), 0)), LEAST_DIFFERENCE)
            for clone in clones
        ]
        is_new = min(apart, default=np.inf) >= LEAST_Z and len(clones) < most
        owners[group] = code = len(clones) if is_new else int(np.argmin(apart))
        clones[code : code + 1] = [baseline.change(pools[owners == code].sum(axis=0), test)]
    largest = np.argsort(-np.bincount(owners + 1, sizes)[1:], kind="stable")
    clones = [clones[code] for code in largest]
    doubt = max([*z, *(test.evidence(each, 1.5 * INSTRUMENT_AMPLITUDE) for each in departures)]) >= LEAST_Z
    return Clones(
        baseline,
        np.append(np.argsort(largest), -1)[owners],
        np.array([[test.projection(change, clone) for clone in clones] for change in changes]),
        clones,
        min(len(z) * float(special.ndtr(-max(z))), 1.0),
        doubt and not clones,
    )
