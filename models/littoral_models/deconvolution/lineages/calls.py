"""A fine state is absent only where the counts exclude it."""

from dataclasses import replace

import numpy as np

from littoral_models.deconvolution.checks.calls import MOST_ALLOWED, SectionCalls, section_calls
from littoral_models.deconvolution.interface import ANALYSED, SpotFit
from littoral_models.numerics.arrays import Array, indicator


def tree_calls(fit: SpotFit, sections: Array, count: int) -> tuple[SectionCalls, SectionCalls]:
    """For the states, and for the lineages. A small share excludes nothing, since any fine state's is small."""
    assert fit.lineages is not None and fit.model.parents is not None
    states, lineages = (section_calls(each.answers, sections, count, []) for each in (fit, fit.lineages))
    parents = np.append(fit.model.parents, len(fit.model.parents))
    codes, members = np.unique(parents, return_inverse=True)[1], np.where(fit.answers.status == ANALYSED, sections, -1)
    most, whole = (indicator(members, count) @ each.answers.most for each in (fit, fit.lineages))
    of_lineage = lineages.calls[:, codes]
    is_excluded = (of_lineage < 0) | (most <= MOST_ALLOWED * whole[:, codes])
    fine = np.select([states.calls > 0, is_excluded], [1, -1], 0)
    return replace(states, calls=np.where(parents == np.arange(len(parents)), of_lineage, fine)), lineages
