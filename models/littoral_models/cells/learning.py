"""Fit the classifier to labelled cells, and adapt it to the tissue: equations 3 to 5 of docs/methods/cells.md."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from littoral_models.cells.classifier import ProfileClassifier, damped, logged
from littoral_models.cells.perceptron import Perceptron, fit_perceptron
from littoral_models.cells.sample import MOST_CELLS
from littoral_models.genes.expression import principal_axes
from littoral_models.numerics.arrays import Array, indicator, shares_of

LATENT = 24
EPITHELIAL = "epithelial"
PROFILE_PRIOR = 20.0  # counts of the average cell, from which a class's profile starts
SPILL = 0.15  # the share of a cell's counts that adaptation puts down to other cells
CALIBRATION_CELLS = 1500
NOISE = 0.4
EXCESS_LOSS_QUANTILE, EXCESS_LOSS_MARGIN = 0.999, 1.0


@dataclass(frozen=True)
class ClassifierSettings:
    """`make bench ONLY=cells_ablation` shows what each is worth."""

    mixture_weight: float = 1.5
    regression_weight: float = 0.8
    penalty: float = 0.15  # for each gene
    adaptation_rounds: int = 4
    adaptation_spread: float = 0.4  # the coefficient of variation of a class's level of a gene
    tumour_spread: float = 2.0  # the same for epithelium, which differs most between patients
    tumour_pooling: float = 0.5  # so its classes' regression weights are drawn this far towards their mean
    adaptation_cells: float = 30.0  # the tissue's cells of a class are worth at most this many
    abundance_power: float = 0.3  # from 0, all types equally likely, to 1, as likely as they are common


DEFAULTS = ClassifierSettings()


@dataclass(frozen=True)
class Examples:
    """Labelled cells as dense counts, at about the tissue's depth."""

    counts: Array
    codes: Array
    profiles: Array  # classes × genes, of damped counts
    lineages: tuple[str, ...]  # of each class, or ""


def class_profiles(counts: Array, codes: Array, classes: int) -> Array:
    sums = indicator(codes, classes) @ damped(counts)
    return shares_of(sums + PROFILE_PRIOR * shares_of(sums.sum(axis=0) + 0.1)).astype(np.float32)


def fit_classifier(
    tissue: Array,
    examples: Examples,
    genes: tuple[str, ...],
    classes: tuple[str, ...],
    rng: np.random.Generator,
    settings: ClassifierSettings = DEFAULTS,
) -> ProfileClassifier:
    """`tissue` is a sample of its cells, as dense counts."""
    model, damped_counts = _untrained(tissue, examples, genes, classes, rng, settings), damped(tissue)
    targets = np.eye(len(classes), dtype=np.float32)[examples.codes]
    weights, bias = logistic_regression(
        logged(examples.counts, model.depth) - model.centre, targets, settings.penalty * len(genes)
    )
    bias = settings.regression_weight * (bias - np.log(shares_of(targets.sum(axis=0) + 1e-3)))
    if (is_epithelial := np.array(examples.lineages) == EPITHELIAL).any():
        for values in (weights.T, bias):
            values[is_epithelial] += settings.tumour_pooling * (values[is_epithelial].mean(0) - values[is_epithelial])
    weights = settings.regression_weight * weights
    model = replace(model, regression=Perceptron.linear(weights, bias))
    sharpness = _sharpness(model, examples)
    for done in range(settings.adaptation_rounds + 1):
        _, logits, excess_loss = model.read(tissue, judge=done == settings.adaptation_rounds)
        prior = settings.abundance_power * np.log(_abundance(logits))
        if done < settings.adaptation_rounds:
            chances = softmax(logits + prior, axis=1)
            model = replace(model, profiles=_adapted(model, examples.profiles, damped_counts, chances, settings))
    return replace(
        model,
        regression=Perceptron.linear(sharpness * weights, sharpness * (bias + prior)),
        mixture_weight=sharpness * model.mixture_weight,
        most_excess_loss=_most(excess_loss),
    )


def follow_labels(
    examples: Examples, genes: tuple[str, ...], classes: tuple[str, ...], rng: np.random.Generator
) -> tuple[ProfileClassifier, Array]:
    """For labels that the user has settled, which a hidden layer follows closely. Also which held-out ones it got."""
    model = _untrained(
        examples.counts[:: 1 + len(examples.codes) // MOST_CELLS], examples, genes, classes, rng, DEFAULTS
    )
    features, logits, excess_loss = model.read(examples.counts, judge=True)
    regression, is_right = fit_perceptron(features, examples.codes, logits, NOISE, rng)
    return replace(model, regression=regression, most_excess_loss=_most(excess_loss)), is_right


def _untrained(
    tissue: Array,
    examples: Examples,
    genes: tuple[str, ...],
    classes: tuple[str, ...],
    rng: np.random.Generator,
    settings: ClassifierSettings,
) -> ProfileClassifier:
    """The mixture of profiles alone."""
    depth = float(np.median(tissue.sum(axis=1)))
    centre, axes = principal_axes(logged(tissue, depth), LATENT, rng)
    return ProfileClassifier(
        genes=genes,
        classes=classes,
        lineages=examples.lineages,
        profiles=examples.profiles.astype(np.float32),
        background=shares_of(damped(tissue).sum(axis=0) + 0.5),
        regression=Perceptron.linear(np.zeros((len(genes), len(classes))), np.zeros(len(classes))),
        evidence=None,
        centre=centre,
        axes=axes.astype(np.float32),
        depth=depth,
        mixture_weight=settings.mixture_weight,
        most_excess_loss=0,
    )


def _most(excess_loss: Array) -> float:
    return max(float(np.quantile(excess_loss, EXCESS_LOSS_QUANTILE)), 0) + EXCESS_LOSS_MARGIN


def logistic_regression(features: Array, targets: Array, penalty: float) -> tuple[Array, Array]:
    """Ridge-penalised weights and biases. A row of `targets` sums to its weight. Whitening speeds L-BFGS."""
    mean, classes, sizes = features.mean(axis=0), targets.shape[1], targets.sum(axis=1, keepdims=True)
    centred = features - mean
    curvature, axes = np.linalg.eigh(0.1 * centred.T @ centred)
    curvature, unit = np.maximum(curvature, 0) + penalty, (0.1 * len(features)) ** -0.5
    basis = (axes / np.sqrt(curvature)).astype(np.float32)
    design = np.c_[centred @ basis, np.full(len(features), unit, np.float32)]
    ridge = np.r_[penalty / curvature, 0][:, None]

    def loss(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(-1, classes)
        logs = log_softmax(design @ weights.astype(np.float32), axis=1)
        value = (ridge * weights**2).sum() / 2 - (targets * logs).sum(dtype=float)
        return value, (design.T @ (sizes * np.exp(logs) - targets) + ridge * weights).ravel()

    options = {"maxiter": 40, "ftol": 1e-4}
    found = minimize(loss, np.zeros(len(ridge) * classes), jac=True, method="L-BFGS-B", options=options).x
    weights = basis @ found.reshape(-1, classes)[:-1]
    return weights, unit * found[-classes:] - mean @ weights


def _sharpness(model: ProfileClassifier, examples: Examples) -> float:
    """Temperature scaling (Guo et al., 2017). The tissue is harder than the examples, so it never sharpens."""
    rows = slice(None, None, 1 + len(examples.codes) // CALIBRATION_CELLS)
    logits, codes = model.read(examples.counts[rows])[1], examples.codes[rows]
    prior, truth = np.log(np.bincount(codes, minlength=logits.shape[1]) + 0.5), (np.arange(len(codes)), codes)

    def loss(factor: float) -> float:
        return -float(log_softmax(factor * logits + prior, axis=1)[truth].mean())

    return float(minimize_scalar(loss, bounds=(0.1, 1), method="bounded", options={"xatol": 0.02}).x)


def _abundance(logits: Array) -> Array:
    abundance = np.full(logits.shape[1], 1 / logits.shape[1], np.float32)
    for _ in range(5):
        abundance = softmax(logits + np.log(abundance), axis=1).mean(axis=0) + 1e-4
    return np.asarray(abundance)


def _adapted(
    model: ProfileClassifier, prior: Array, damped_counts: Array, chances: Array, settings: ClassifierSettings
) -> Array:
    own = (1 - SPILL) * model.profiles
    sums = chances.T @ damped_counts * own / (own + SPILL * model.background)
    sums *= np.minimum(1, settings.adaptation_cells / (chances.sum(axis=0) + 1))[:, None]
    shape = np.where(np.array(model.lineages) == EPITHELIAL, settings.tumour_spread, settings.adaptation_spread)
    shape = shape[:, None].astype(np.float32) ** -2
    return shares_of((sums + shape) / (sums.sum(axis=1, keepdims=True) + shape / prior))
