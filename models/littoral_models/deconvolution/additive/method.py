"""Fit the default model, or apply a frozen fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from littoral_models.atlas.levels import match_lists
from littoral_models.deconvolution.additive.fit import Learned, learn
from littoral_models.deconvolution.additive.histology import picture_features
from littoral_models.deconvolution.additive.inference import infer_cells
from littoral_models.deconvolution.additive.likelihood import TINY, Parameters
from littoral_models.deconvolution.additive.reading import Reader
from littoral_models.deconvolution.additive.settings import DEFAULTS, Settings
from littoral_models.deconvolution.checks import calls
from littoral_models.deconvolution.checks.intervals import beyond_error, intervals
from littoral_models.deconvolution.checks.quality import gene_contributions, gene_scales
from littoral_models.deconvolution.interface import ANALYSED, DEFAULT, Answers, Details, SpotFit, Spots, State
from littoral_models.deconvolution.model import LATENT, SpotModel
from littoral_models.deconvolution.pictures import state_pictures
from littoral_models.deconvolution.requirements import check_detected, check_frozen, check_states
from littoral_models.deconvolution.sample import SpotSample, draw_sample
from littoral_models.deconvolution.state_expression import informed_expression
from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, masks_of, shares_of
from littoral_models.numerics.spatial import section_rows


def fit(
    spots: Spots, states: Sequence[State], seed: int = 0, monitor: Monitor = SILENT, settings: Settings = DEFAULTS
) -> SpotFit:
    check_states(states, DEFAULT)
    sample = draw_sample(spots, [state.markers for state in states], seed, monitor)
    check_detected(states, sample)
    learned = learn(sample, states, settings, monitor)
    parameters, references = learned.estimate.parameters, [state.reference for state in states]
    model = SpotModel(
        DEFAULT,
        tuple(state.name for state in states),
        sample.genes,
        learned.panel.genes,
        masks_of((state.markers for state in states), sample.width),
        parameters.profiles[: len(states)],
        parameters.factors,
        learned.estimate.hyper.cell_size[: len(states)],
    )
    if any(each is not None for each in references):
        model = replace(
            model, reference=np.nan_to_num([np.zeros(sample.width) if r is None else r for r in references])
        )
    result = _applied(model, learned, sample, spots, seed, settings, monitor)
    if spots.patches is None:
        return result
    pictures = state_pictures(spots.patches[sample.rows], result.answers.proportions[sample.rows, :-1])
    return replace(result, model=replace(model, pictures=pictures))


def apply(model: SpotModel, spots: Spots, columns: Array, seed: int = 0, monitor: Monitor = SILENT) -> SpotFit:
    """The model serves as a reference. `columns` gives the position among the spots' genes of each of its, or -1."""
    check_frozen(model, spots, columns)
    markers, genes = [columns[own & (columns >= 0)] for own in model.markers], columns[model.modelled]
    sample = draw_sample(spots, markers, seed, monitor)
    # The pooled column is divided as the tissue's counts are.
    rest = shares_of(sample.expression * sample.eligible * ~np.isin(np.arange(sample.width), genes))
    references = np.outer(model.profiles[:, -1], rest)
    references[:, genes[genes >= 0]] = model.profiles[:, :-1][:, genes >= 0]
    states = [State(*each) for each in zip(model.states, markers, references * model.cell_size[:, None], strict=True)]
    return _applied(model, learn(sample, states, DEFAULTS, monitor, genes), sample, spots, seed, DEFAULTS, monitor)


def predict_histology(model: SpotModel, proportions: Array, latent: Array) -> Array:
    """Spots × side × side × RGB, from 0 to 1. The unassigned look like the average state."""
    assert model.pictures is not None
    shares = proportions[:, : len(model.states)]
    shares = shares + (1 - shares.sum(axis=1, keepdims=True)) / len(model.states)
    return np.asarray(np.tensordot(shares, model.pictures, 1).clip(0, 1))


def _applied(
    model: SpotModel,
    learned: Learned,
    sample: SpotSample,
    spots: Spots,
    seed: int,
    settings: Settings,
    monitor: Monitor,
) -> SpotFit:
    panel, parameters = learned.panel, learned.estimate.parameters
    listed, fitted = len(model.states), len(parameters.profiles)

    def widened(values: Array) -> Array:
        """With a column for the unassigned after the listed states', if the fit has none."""
        return values if fitted > listed else np.insert(values, listed, 0, axis=-1)

    groups = calls.inseparable_groups(parameters.profiles[:listed], panel.listed)
    sums = calls.membership(fitted, groups)
    markers = calls.specific_markers(parameters.profiles, np.pad(panel.listed, ((0, fitted - listed), (0, 0))), sums)
    read = Reader(parameters, panel.columns, markers, spots, monitor, settings).read_all()
    status = read.pop("status")
    rows = np.flatnonzero(status == ANALYSED)
    reading = read if len(rows) == len(status) else {name: read.pop(name)[rows] for name in list(read)}
    sections, positions = spots.sections[rows], None if spots.positions is None else spots.positions[rows]
    pictures = None if spots.patches is None else picture_features(spots.patches, rows, seed, monitor)
    in_groups, size = sums[fitted:], learned.estimate.hyper.cell_size
    # Spots that were summed for learning hold fewer cells each. Their few counts hardly say how many, so bound it.
    summed = len(sample.rows) / len(panel.sample.rows)
    hyper = learned.hyper
    settings = replace(settings, most_cells=hyper.cells) if summed > 1 else settings
    hyper = replace(hyper, cells=max(hyper.cells / summed**settings.crowding, 1))
    tuning = np.searchsorted(rows, sample.rows[status[sample.rows] == ANALYSED])
    nuclei = None if spots.nuclei is None else spots.nuclei[rows]
    cells = infer_cells(reading, sections, positions, pictures, tuning, hyper, in_groups, settings, monitor, nuclei)
    del reading["precision"], reading["shift"]

    others = np.empty_like(cells.presence)
    for chosen in section_rows(sections):
        levels = parameters.basis(sections[chosen[0]]).profiles @ markers.T
        others[chosen] = cells.amounts[chosen] @ (levels * (1 - sums.T)) + cells.background[chosen] @ levels
    if fitted > listed:
        kept = np.minimum(np.append(learned.lists.most, 1) / cells.proportions[tuning].mean(axis=0), 1)
        moves = np.diag(kept)
        moves[:, -1] += 1 - kept
        cells = replace(cells, proportions=cells.proportions @ moves, most=cells.most @ moves)
    presence = cells.presence * beyond_error(cells.proportions @ sums.T)
    own_rna, background = cells.amounts.sum(axis=1), cells.background.sum(axis=1)
    density = np.log((own_rna + background) / (cells.proportions @ size))
    low, high = intervals(cells.proportions, cells.variance)
    answers = Answers.placed(
        status,
        proportions=widened(cells.proportions),
        low=widened(low),
        high=widened(high),
        most=widened(cells.most),
        presence=widened(calls.marked_presence(presence, reading["marker_counts"], others, markers)),
        marker_counts=widened(reading["marker_counts"]),
        marker_background=widened(others),
        density=density - np.median(density),
        fit=reading["quality"][:, 0],
        unexplained=reading["quality"][:, 1],
        background=background / (own_rna + background),
        latent=_latent(model, parameters, cells.proportions, reading["scores"]),
    )
    leading = learned.unassigned_genes(settings)
    details = Details(
        learned.objective,
        learned.converged,
        sum(map(bool, learned.lists.atlas.confident_names())),
        leading,
        match_lists(sample.genes, [leading]).confident_names()[0],
        cells.hyper.background,
        parameters.probe_background.max(axis=1) * panel.usable.sum(),
        dict(
            zip(
                ("neighbours", "histology"),
                [float(cells.hyper.weights[:2].sum()), *cells.hyper.weights[2:].tolist()],
                strict=False,
            )
        ),
    )
    rates = informed_expression(panel.sample, learned.estimate.amounts, learned.states)
    rna = size * rates.sum(axis=1) + TINY
    contributions = panel.unpooled(gene_contributions(parameters.profiles))
    rna = np.append(rna / np.exp(np.log(rna[:listed]).mean()), 1)[: listed + 1]
    expression, contributions = (widened(each.T).T for each in (shares_of(rates), contributions))
    return SpotFit(model, answers, sample, groups, rna, expression, contributions, details)


def _latent(model: SpotModel, parameters: Parameters, shares: Array, scores: Array) -> Array:
    """Each spot's fitted expression, without its section's effects, on the principal axes of the model's."""
    mean, scale = model.profiles.mean(axis=0), gene_scales(model.profiles)
    _, sizes, axes = np.linalg.svd(np.r_[model.profiles - mean, model.factors * mean] * scale, full_matrices=False)
    rank = min(LATENT, len(sizes), len(model.profiles) + len(model.factors) - 1)
    # An axis has no sign of its own; fix one so that results repeat across libraries.
    axes = axes[:rank] * np.sign(axes[np.arange(rank), np.abs(axes[:rank]).argmax(axis=1)])[:, None]
    projection = (
        np.pad((axes * scale).T, ((0, 0), (0, LATENT - rank))) * 3 * len(model.profiles) ** 0.5 / (sizes[0] + TINY)
    )
    by_states, by_factors = (parameters.profiles - mean) @ projection, parameters.factors * mean @ projection
    return np.asarray(shares @ by_states + scores @ by_factors, np.float32)
