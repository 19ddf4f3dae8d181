"""Simulated spots, and the score of a fit."""

from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.readers.tables import numbers_of
from littoral.store.dataset import Array, Dataset, Image, Section
from littoral.store.meanings import OF_FIT
from littoral.store.output import Chart, Output
from littoral.v1.simulation_pb2 import SimulateSpotsRequest
from littoral_models.deconvolution.states.reference import marker_table
from littoral_models.errors import InputError, unknown_name
from littoral_models.genes.expression import row_totals
from littoral_models.simulation import histology
from littoral_models.simulation import spots as models
from littoral_models.simulation.reference import LabelledCells, synthetic_reference
from littoral_services.preprocessing.scoring import check_score_fit, score_fit
from littoral_services.runtime.context import Context
from littoral_services.shared.labelled import check_labelled, labelled_cells, require_counts

__all__ = ["check_score_fit", "check_simulate_spots", "score_fit", "simulate_spots"]

MOST_SPOTS, MOST_CELLS = 10_000_000, 200_000_000
MOST_DRAWN_SPOTS, MOST_DRAWN_CELLS = 250_000, 5_000_000
MOST_SYNTHETIC = 200_000


def check_simulate_spots(request: SimulateSpotsRequest, context: Context) -> None:
    most_spots, most_cells = (MOST_DRAWN_SPOTS, MOST_DRAWN_CELLS) if request.histology else (MOST_SPOTS, MOST_CELLS)
    spots = request.spots * request.sections
    if spots > most_spots or spots * request.cells_per_spot > most_cells:
        raise InputError(
            "TOO_LARGE",
            f"A simulation {'with' if request.histology else 'without'} histology holds at most {most_spots:,} spots "
            f"and {most_cells:,} cells over all its sections. Ask for fewer.",
        )
    if request.reference.id:
        check_labelled(context.open(request.reference), request.label)
    elif request.states * request.genes > MOST_SYNTHETIC:
        raise InputError(
            "TOO_LARGE", f"For synthetic cells, states × genes is at most {MOST_SYNTHETIC:,}. Ask for fewer."
        )
    if request.marker_reference.id:
        check_labelled(context.open(request.marker_reference), request.label)
    if request.depth_like.id:
        require_counts(context.open(request.depth_like))


def simulate_spots(request: SimulateSpotsRequest, context: Context) -> Output:
    notes: tuple[str, ...] = ()
    if request.reference.id:
        reference, notes = labelled_cells(context.open(request.reference), request.label, request.seed)
    else:
        reference = synthetic_reference(request.states, request.genes, seed=request.seed)
    for_markers, for_spots = reference.split(np.random.default_rng(request.seed))
    for state in filter(None, (*request.unlisted, request.tumour)):
        if state not in reference.states:
            raise unknown_name("state", state, reference.states)
    if request.marker_reference.id:
        for_markers = labelled_cells(context.open(request.marker_reference), request.label, request.seed)[0]
    markers = marker_table(for_markers)[["state", "gene"]]
    spots = models.simulate_spots(for_spots, _design(request, for_spots, context), request.seed)
    patches = None
    if request.histology:
        patches = histology.render_patches(spots.cells, seed=request.seed, monitor=context.monitor)

    names = [f"section_{code + 1}" for code in range(request.sections)]
    ids = "spot_" + pd.RangeIndex(1, len(spots.cells) + 1).astype(str)
    dataset = Dataset(
        spots.counts,
        pd.DataFrame({"section": pd.Categorical.from_codes(spots.sections, names)}, index=ids),
        pd.DataFrame(index=list(spots.genes)),
        tuple(
            Section(name, 1.0, models.PITCH_MICRONS, _picture(spots, patches, code)) for code, name in enumerate(names)
        ),
        spots.positions,
        platform="simulated",
        patches=patches,
    )
    return Output(
        dataset=dataset,
        columns=pd.DataFrame({"true_cells": spots.cells.sum(axis=1)}),
        matrices={"truth": spots.truth_without(request.unlisted)},
        tables={"markers": markers[~markers["state"].isin(list(request.unlisted))]},
        meanings={"markers": OF_FIT},
        facts={"states": len(spots.states)},
        notes=("These spots are simulated.", *notes),
        charts=(Chart("map", "True proportions", "truth", caption="Each state's share of the spot's cells."),),
        method=(
            f"{len(ids):,} spots were simulated from {'labelled' if request.reference.id else 'synthetic'} single "
            "cells, after He et al. (2024). Each state's abundance followed its own Gaussian process; about "
            f"{request.cells_per_spot:g} cells were drawn for each spot, and their counts summed and resampled to the "
            "chosen depth. Markers came from "
            + ("another data set." if request.marker_reference.id else "the half of the cells that was in no spot.")
        ),
    )


def _design(request: SimulateSpotsRequest, reference: LabelledCells, context: Context) -> models.SpotDesign:
    abundance = dict.fromkeys(reference.states, 1.0)
    for state, text in request.abundance.items():
        if state not in abundance:
            raise unknown_name("state", state, abundance)
        abundance[state] = float(numbers_of(pd.Series([text])).iloc[0])
        if not 0 <= abundance[state] < np.inf:
            raise InputError(
                "BAD_DESIGN", f"The abundance of {state!r} must be a number of zero or more, not {text!r}."
            )
    design = models.SpotDesign(
        spots=request.spots,
        sections=request.sections,
        cells_per_spot=request.cells_per_spot,
        depth=request.depth,
        patch_size=request.patch_size_um / models.PITCH_MICRONS,
        abundance=tuple(abundance.values()),
        composition_shift=request.composition_shift,
        batch_effect=request.batch_effect,
        ambient=request.ambient,
        ambient_bias=request.ambient_bias,
        bleeding=request.bleeding,
        mixing=request.mixing,
        size_spread=request.size_spread,
        regional_variation=request.regional_variation,
        tumour=reference.states.index(request.tumour) if request.tumour else None,
        patient_effect=request.patient_effect,
    )
    if not request.depth_like.id:
        return design
    totals = row_totals(context.open(request.depth_like).dataset.counts)
    totals = totals[totals > 0]
    # The number of cells in a spot already gives about this much of the variance in log depth.
    spread = np.sqrt(max(float(np.log(totals).var()) - 1 / request.cells_per_spot, 0))
    return replace(design, depth=float(np.median(totals)), capture_spread=float(spread))


def _picture(spots: models.SimulatedSpots, patches: Array | None, section: int) -> Image | None:
    if patches is None:
        return None
    rows = spots.sections == section
    pixels, side = histology.mosaic(patches[rows], (spots.positions[rows] // models.PITCH_MICRONS).astype(int))
    return Image(pixels, side / models.PITCH_MICRONS)
