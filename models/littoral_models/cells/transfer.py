"""Learn the types of a labelled reference as they appear in the tissue."""

from dataclasses import dataclass, replace

import numpy as np

from littoral_models.atlas.lineages import lineages_of_profiles
from littoral_models.cells.calls import UNKNOWN
from littoral_models.cells.classifier import ProfileClassifier
from littoral_models.cells.groups import find_groups, group_profiles
from littoral_models.cells.learning import DEFAULTS, ClassifierSettings, Examples, class_profiles, fit_classifier
from littoral_models.cells.lineage_check import MISLABELLED, WEAK, check_reference
from littoral_models.cells.novelty import find_foreign
from littoral_models.cells.platform import fit_platform
from littoral_models.cells.reference import Reference, redrawn
from littoral_models.cells.separation import indistinct_types
from littoral_models.genes.expression import row_totals
from littoral_models.monitor import Monitor
from littoral_models.numerics.arrays import Array, Sparse, shares_of

RESOLUTION, CLUSTERED_CELLS = 2.0, 6000
FEW_CELLS = 10
POOR_FIT = 0.35


@dataclass(frozen=True)
class Transfer:
    classifier: ProfileClassifier
    efficiency: Array  # of each gene in the tissue, relative to the reference
    unresolved: dict[str, str]  # types that are never called, and why
    verdicts: dict[str, tuple[str, str]]  # on types that cannot be trusted: a word, and the reason
    fits_poorly: bool


def transfer_types(
    tissue: Sparse,
    genes: tuple[str, ...],
    reference: Reference,
    rng: np.random.Generator,
    monitor: Monitor,
    settings: ClassifierSettings = DEFAULTS,
) -> Transfer:
    """`tissue` is a sample of cells over the reference's genes."""
    monitor.report("Comparing the platforms")
    checked, verdicts = check_reference(reference, genes), _scarce_types(reference)
    if checked.is_stray.any():
        reference = replace(
            reference, counts=reference.counts[~checked.is_stray], codes=reference.codes[~checked.is_stray]
        )
    types, dense, depth = len(reference.types), tissue.toarray(), float(np.median(row_totals(tissue)))
    profiles = group_profiles(reference.counts, reference.codes, types)[0]
    platform, lineages = fit_platform(tissue, profiles), tuple(lineages_of_profiles(genes, profiles).tolist())
    damped_profiles = class_profiles(reference.counts.toarray(), reference.codes, types)
    # A change in the mix of types can pass for efficiency, so the classifier adapts each type by itself instead.
    counts, codes = redrawn(reference, np.ones(len(genes)), depth, rng)
    examples = Examples(counts, codes, damped_profiles, lineages)
    monitor.report("Learning the types")
    classifier = fit_classifier(dense, examples, genes, reference.types, rng, settings)

    monitor.report("Looking for types that the reference lacks")
    groups, called = find_groups(tissue, rng, RESOLUTION, CLUSTERED_CELLS), classifier.read(dense)[1].argmax(axis=1)
    novelty = find_foreign(tissue, groups, called, reference, platform, (genes, lineages), rng)
    misnamed = checked.misnamed(tissue, genes, groups, called)
    if (is_foreign := (novelty.is_foreign & (misnamed < 0))[groups]).any():
        if is_foreign.mean() < 0.9:
            platform = fit_platform(tissue[~is_foreign], profiles)
        found, new = np.unique(groups[is_foreign], return_inverse=True)
        own = class_profiles(dense, groups, groups.max() + 1)
        # Known tissue cells join too, or the regression would learn that the tissue's platform means unknown.
        called[is_foreign] = types + new
        # The new profiles are on the tissue's platform, and would otherwise draw in the known types' cells.
        known = shares_of(damped_profiles * platform.efficiency**0.5)
        lineages += tuple(lineages_of_profiles(genes, own)[found].tolist())
        examples = Examples(np.r_[counts, dense], np.r_[codes, called], np.r_[known, own[found]], lineages)
        classifier = fit_classifier(dense, examples, genes, (*reference.types, *[UNKNOWN] * len(found)), rng, settings)

    unresolved, verdicts = indistinct_types(reference, depth, rng), verdicts | checked.verdicts
    withheld = {*unresolved, *(name for name, (verdict, _) in verdicts.items() if verdict == MISLABELLED)}
    classifier = replace(
        classifier,
        classes=tuple(UNKNOWN if name in withheld else name for name in classifier.classes),
        evidence=checked.evidence(classifier.centres(dense, groups), misnamed, len(classifier.classes)),
    )
    return Transfer(classifier, platform.efficiency, unresolved, verdicts, novelty.usual_misfit > POOR_FIT)


def _scarce_types(reference: Reference) -> dict[str, tuple[str, str]]:
    sizes = zip(reference.types, np.bincount(reference.codes), strict=True)
    return {name: (WEAK, f"the reference has only {size} of its cells") for name, size in sizes if size < FEW_CELLS}
