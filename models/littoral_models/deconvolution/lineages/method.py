"""The default method. States that form no tree go straight to the additive model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from littoral_models.deconvolution.additive import method as additive
from littoral_models.deconvolution.additive.method import predict_histology
from littoral_models.deconvolution.additive.reading import CPU_ROWS
from littoral_models.deconvolution.checks.calls import PRESENT, UNMARKED
from littoral_models.deconvolution.checks.intervals import PROFILE, angle
from littoral_models.deconvolution.interface import ANALYSED, Answers, SpotFit, Spots, State
from littoral_models.deconvolution.lineages.split import TINY, Contrast, Counts, Tally, learn_shares, presence
from littoral_models.deconvolution.lineages.tree import Atlas
from littoral_models.deconvolution.model import SpotModel
from littoral_models.deconvolution.state_expression import KnownLevels, tissue_expression
from littoral_models.genes.expression import row_totals
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Sparse, block_of, masks_of, runs, shares_of
from littoral_models.numerics.parallel import in_threads

__all__ = ["apply", "fit", "predict_histology", "states_of"]

HELD = 0.01  # a lineage with less of the RNA is no rival for a gene


def fit(spots: Spots, states: Sequence[State], seed: int = 0, monitor: Monitor = SILENT) -> SpotFit:
    lineages = additive.fit(spots, [state for state in states if not state.parent], seed, monitor)
    if len(lineages.model.states) == len(states):
        return lineages
    result, names = _split(lineages, spots, states, monitor), tuple(state.name for state in states)
    parents = np.array([names.index(state.parent or state.name) for state in states])
    model = lineages.model.select(_lineage_codes(states)[:-1], parents)
    # One patient's states mean nothing in another, so a frozen model leaves them unresolved.
    states = [State(state.name, state.markers[:0]) if state.sections else state for state in states]
    markers = masks_of((state.markers for state in states), len(spots.genes))
    if model.reference is not None:
        given = [np.zeros(len(spots.genes)) if state.reference is None else state.reference for state in states]
        model = replace(model, reference=np.nan_to_num(given))
    return replace(result, model=replace(model, states=names, markers=markers))


def apply(model: SpotModel, spots: Spots, columns: Array, seed: int = 0, monitor: Monitor = SILENT) -> SpotFit:
    if model.parents is None:
        return additive.apply(model, spots, columns, seed, monitor)
    lineages = additive.apply(model.select(np.unique(model.parents)), spots, columns, seed, monitor)
    return replace(_split(lineages, spots, states_of(model, columns, len(spots.genes)), monitor), model=model)


def states_of(model: SpotModel, columns: Array, width: int) -> list[State]:
    """As the fit was given them. `columns` gives the position among `width` genes of each of the model's, or -1."""
    references = np.full((len(model.states), width), np.nan)
    if model.reference is not None:
        known = (columns >= 0) & model.reference.any(axis=0)
        references[:, columns[known]] = model.reference[:, known]
    parents = range(len(model.states)) if model.parents is None else model.parents
    return [
        State(
            name,
            columns[markers & (columns >= 0)],
            reference if np.nansum(reference) else None,
            parent=model.states[parent] * (model.states[parent] != name),
        )
        for name, markers, reference, parent in zip(model.states, model.markers, references, parents, strict=True)
    ]


def _lineage_codes(states: Sequence[State]) -> Array:
    """For each state, and then the unassigned: its column in the fit of the lineages."""
    heads = [state.name for state in states if not state.parent]
    return np.array([*(heads.index(state.parent or state.name) for state in states), len(heads)])


@dataclass(frozen=True)
class Family:
    """A lineage's states, and what the sample says of them."""

    lineage: int  # its column in the fit of the lineages
    columns: Array  # in the answers: the states', and then that of the unresolved
    contrast: Contrast
    rates: Array  # lineages × the contrast's genes
    measured: Array  # sections × the contrast's genes
    allowed: Array  # sections: whether each may hold these states

    def counts(self, block: Sparse, amounts: Array, sections: Array) -> Counts:
        own, measured = np.outer(amounts[:, self.lineage], self.rates[self.lineage]), self.measured[sections]
        others = (amounts @ self.rates - own).clip(min=0)
        return Counts(block[:, self.contrast.genes].toarray().astype(np.float32), own * measured, others * measured)


def _amounts(lineages: SpotFit, rows: Array | slice, depths: Array) -> Array:
    """Spots × lineages: the RNA that each gave. Zeros where a spot was not analysed."""
    rna = shares_of(np.nan_to_num(lineages.answers.proportions[rows]) * lineages.cell_size)
    return np.asarray(rna * depths[:, None], np.float32)


def _families(lineages: SpotFit, states: Sequence[State], amounts: Array) -> Iterator[Family]:
    sample, heads = lineages.sample, [state for state in states if not state.parent]
    atlas, known = Atlas.of(sample.genes, heads), KnownLevels.of(sample.genes, heads, len(heads) + 1)
    usable, names = sample.eligible & ~sample.immunoglobulins, [each.name for each in states]
    for parent, sections in dict.fromkeys((state.parent, state.sections) for state in states if state.parent):
        lineage = [head.name for head in heads].index(parent)
        children = [state for state in states if (state.parent, state.sections) == (parent, sections)]
        # A lone state stands beside the rest of its lineage, unless it is all of a patient's tumour.
        rest = [State("", np.zeros(0, int))] * (len(children) == 1 and not sections)
        contrast = Contrast.of([*children, *rest], atlas.levels[:, atlas.kin([lineage])], usable)
        genes, levels = contrast.genes, known.levels[:, contrast.genes]
        levels[lineage] = np.maximum(levels[lineage], contrast.levels.mean(axis=0))
        allowed = np.isin(np.arange(len(sample.measured)), sections) | (not sections)
        prior, measured = KnownLevels(levels, known.sure[:, genes]), sample.measured[:, genes]
        here = amounts * allowed[sample.sections, None]
        rates = tissue_expression(sample.counts[:, genes], here, sample.sections, measured, prior)
        is_rival = (shares_of(here.sum(axis=0)) >= HELD) & (np.arange(len(rates)) != lineage)
        kept = rates[lineage] >= rates[is_rival].max(axis=0, initial=0)
        contrast, rates = contrast.only(kept), rates[:, kept]
        rates[lineage] = contrast.least_rates(rates[lineage])
        columns = np.array([*(names.index(state.name) for state in children), names.index(parent)])
        yield Family(lineage, columns, contrast, rates, measured[:, kept] & allowed[:, None], allowed)


def _split(lineages: SpotFit, spots: Spots, states: Sequence[State], monitor: Monitor) -> SpotFit:
    sample, codes, whole = lineages.sample, _lineage_codes(states), lineages.answers
    by_state = ("proportions", "low", "high", "most", "presence", "marker_counts", "marker_background")
    answers = replace(whole, **{name: getattr(whole, name)[:, codes] for name in by_state})
    expression, contributions, size = (
        each[codes] for each in (lineages.expression, lineages.contributions, lineages.cell_size)
    )
    amounts, learned = _amounts(lineages, sample.rows, sample.depths), []
    for family in _families(lineages, states, amounts):
        contrast, children = family.contrast, family.columns[:-1]
        counts = family.counts(sample.counts, amounts, sample.sections)
        folds, shares = learn_shares(contrast, counts, family.rates[family.lineage], sample.layout.members)
        learned.append((family, folds, shares))
        contributions[children], own = 0, np.ix_(children, contrast.genes)
        expression[own] = (family.rates[family.lineage] * folds)[: len(children)]
        contributions[own] = shares_of(counts.own.sum(axis=0) * folds * contrast.is_own)[: len(children)]
        size[children] *= contrast.size[: len(children)] * (shares.mean(axis=0) @ (1 / contrast.size))
        for name in by_state:
            getattr(answers, name)[np.ix_(~family.allowed[spots.sections], children)] *= 0

    def divide(span: slice) -> int:
        block, rows = block_of(spots.counts, span), np.flatnonzero(whole.status[span] == ANALYSED)
        block, rows = block[rows], rows + span.start
        amounts, sections = _amounts(lineages, rows, row_totals(block)), spots.sections[rows]
        for family, folds, shares in learned:
            own = np.flatnonzero(family.allowed[sections])
            counts = family.counts(block if len(own) == len(rows) else block[own], amounts[own], sections[own])
            _divide(answers, rows[own], family, counts, folds, shares[sections[own]])
        return int(span.stop)

    for done in in_threads(divide, runs(0, len(whole.status), CPU_ROWS)):
        monitor.report("Splitting lineages", done, len(whole.status))
    return SpotFit(
        lineages.model, answers, sample, [], size, shares_of(expression), contributions, lineages.details, lineages
    )


def _divide(answers: Answers, rows: Array, family: Family, counts: Counts, folds: Array, prior: Array) -> None:
    """These rows of the family's columns hold the lineage's values, and get their own."""
    tally, is_own = Tally.of(counts, folds, prior), family.contrast.is_own.astype(np.float32)
    rna, every, children = tally.shares(prior), np.ix_(rows, family.columns), np.ix_(rows, family.columns[:-1])
    if len(folds) == 1:
        for values in (answers.proportions, answers.low, answers.high):
            values[rows, family.columns[-1]] = 0
        return
    cells, listed = shares_of(rna / family.contrast.size), slice(len(family.columns) - 1)
    # A state that has no gene of its own could only be guessed at.
    is_told = is_own.sum(axis=1) > 0
    low, high = ((limit * cells / (rna + TINY)).clip(max=1)[:, listed] for limit in tally.limits(prior))
    resolved, high = (cells * tally.resolved(prior) * is_told)[:, listed], np.where(is_told[listed], high, 1)
    left = (1 - resolved.sum(axis=1)).clip(min=0)
    answers.proportions[every] *= np.c_[resolved, left]
    answers.high[every] *= np.c_[np.maximum(high, resolved), left]
    answers.most[children] *= high
    seen = (counts.seen @ is_own.T)[:, listed]
    others = (counts.others @ is_own.T + counts.own @ (is_own * folds.min(axis=0)).T)[:, listed]
    answers.marker_counts[children], answers.marker_background[children] = seen, others + TINY
    chances = answers.presence[children] * presence(counts, folds, rna, prior)[:, listed]
    answers.low[every] *= np.c_[np.minimum(low, resolved) * (chances >= PRESENT), left]
    # As for any state, the profiles' own error could give a small share.
    answers.low[children] = np.sin((angle(answers.low[children]) - PROFILE).clip(min=0)) ** 2
    answers.presence[children] = np.where(seen > others, chances, np.minimum(chances, UNMARKED))
