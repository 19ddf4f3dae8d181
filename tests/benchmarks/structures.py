"""Structures, densities and outcome: planted truth, nulls, real tissue and speed."""

import os
import resource
import time
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd

import littoral
from littoral_models.analytics.structure.footprint import extent_of
from tests.benchmarks import structure_cases as cases
from tests.benchmarks.harness import DATA, figure, run_command, scratch

# The files are in pixels, and do not state their size. These are assumed: they put cells 6 to 8 µm apart.
CODEX_MICRONS, MOUSE_MICRONS = 0.377, 0.188


def overlap(called, truth):
    """Precision and recall."""
    called, truth = np.asarray(called, bool), np.asarray(truth, bool)
    return (called & truth).sum() / max(called.sum(), 1), (called & truth).sum() / truth.sum()


def mouse_spleens(lab):
    data = anndata.read_h5ad(DATA / "tissues/spleen_compartments.h5ad")
    data.obs["cell_type"], truth = data.to_df().idxmax(axis=1), data.obs.pop("region")
    return lab.find_structures(lab.upload(data, microns_per_unit=MOUSE_MICRONS)), truth


def human_spleen(lab):
    return lab.find_structures(lab.upload(DATA / "tissues/spleen_codex.h5ad", microns_per_unit=CODEX_MICRONS))


def tonsils(lab, *, name_centres):
    data = anndata.read_h5ad(DATA / "tissues/tonsil_codex.h5ad")
    truth = data.obs.pop("region")
    if not name_centres:
        data.obs["cell_type"] = data.obs["cell_type"].astype(str).replace("GCB", "B cell")
    return lab.find_structures(lab.upload(data, microns_per_unit=CODEX_MICRONS, values="intensities")), truth


def lung_cohort(lab):
    cells = lab.upload(DATA / "outcome/cells.csv.gz", microns_per_unit=1)
    return lab.add_columns(cells, DATA / "outcome/patients.csv")


def cpu_seconds(work, *arguments, **options):
    started = time.process_time()
    work(*arguments, **options)
    return time.process_time() - started


def planted_truth(trials=20):
    for name, case in cases.DISCS.items():
        tissues = [cases.planted(np.random.default_rng(1000 + seed), *case) for seed in range(trials)]
        found = [cases.structures_of(points, labelled) for points, labelled, _ in tissues]
        errors = np.abs([cases.area_errors(each, tissue[2]) for each, tissue in zip(found, tissues, strict=True)])
        figure(f"{name}: tissues with just six structures", np.mean([len(each.areas) == 6 for each in found]), "1")
        figure(
            f"{name}: areas within 20%, of all discs; of those of 70 µm",
            f"{(errors < 0.2).mean():.3f}; {(errors[:, 0] < 0.2).mean():.2f}",
            "1",
        )
        figure(f"{name}: median error of area", float(np.nanmedian(errors)))
    rng = np.random.default_rng(0)
    nulls = [(cases.scattered(5000, rng), share) for share in (0.02, 0.1, 0.2, 0.35, 0.5) for _ in range(trials)]
    false = [len(cases.structures_of(points, rng.random(len(points)) < share).areas) for points, share in nulls]
    figure(f"Scattered labels with any structure, of {len(nulls)}", np.count_nonzero(false), "5%")
    for density in (500, 2000, 8000):
        points = cases.scattered(density, rng)
        area = extent_of(cases.tissue_at(points[cases.disc_of(points) < 0]), None).areas.sum()
        figure(
            f"Area with holes at {density} cells per mm², over the truth",
            area / (3 - np.pi * (cases.RADII**2).sum() / 1e6),
        )


def real_tissue(lab):
    def show(name, called, truth):
        figure(
            f"{name}: precision; recall; the truth's share",
            "{:.2f}; {:.2f}; {:.2f}".format(*overlap(called, truth), np.mean(truth)),
        )

    found = lab.find_structures(DATA / "spots/her2st")
    is_labelled, is_immune, is_called = (
        found["label"].notna(),
        found["label"] == "immune infiltrate",
        found["structure"].notna(),
    )
    for name, rows in (("H1", found["section"] == "H1"), ("eight sections", is_labelled)):
        show(f"her2st, {name}", is_called[rows], is_immune[rows])
    figure("her2st: aggregates", found["structures"].groupby("section")["kind"].agg(list).to_dict())
    found, truth = mouse_spleens(lab)
    show("Mouse white pulp", found["structure"].notna(), truth.isin(["B-zone", "PALS", "marginal zone"]))
    show("Mouse B part", found["structure_part"] == "B part", truth.isin(["B-zone", "marginal zone"]))
    show("Mouse T part", found["structure_part"] == "T part", truth == "PALS")
    found = human_spleen(lab)
    figure(
        "Human spleen: share of area",
        found["structure_summary"].set_index("section")["share_of_area"].round(3).to_dict(),
    )
    figure("Human spleen: aggregates", found["structures"].groupby("section")["kind"].agg(list).to_dict())
    for name_centres in (True, False):
        found, truth = tonsils(lab, name_centres=name_centres)
        name = f"Tonsils' germinal centres, by {'type' if name_centres else 'Ki-67'}"
        show(name, found["structure_part"] == "Germinal centre", truth == "Germinal Center")


def outcome(lab, shuffles=150):
    from lifelines import CoxPHFitter

    covariates, rng = ["age", "stage"], np.random.default_rng(0)
    found = lab.compare_composition(
        lung_cohort(lab), measure="density", time="survival_days", event="survival_status", covariates=covariates
    )
    ours = found["density_outcome"].set_index("state")
    values = (
        found["density_outcome_patients"].astype({"patient": float}).pivot_table("tested_value", "patient", "state")
    )
    patients = pd.read_csv(DATA / "outcome/patients.csv", index_col="patient_id").loc[values.index]
    clinical, started = patients[["survival_days", "survival_status", *covariates]], time.process_time()
    theirs = {
        name: CoxPHFitter().fit(clinical.assign(value=own / own.std()), *clinical.columns[:2]).hazard_ratios_["value"]
        for name, own in values.items()
    }
    peer = time.process_time() - started
    figure(
        "Lung densities: largest difference from lifelines' hazard ratio",
        (ours["hazard_ratio"] - pd.Series(theirs)).abs().max(),
    )
    figure("Lung densities: least FDR", ours["fdr"].min())
    times, events, *terms = clinical.to_numpy(float).T
    real = replace(cases.followed(rng, times * 0, np.transpose(terms)), times=times, events=events > 0)
    figure(
        f"Seven Cox models: CPU s, beside lifelines' {peer:.2f}", cpu_seconds(cases.hazards, real, values.to_numpy())
    )
    nulls = [cases.hazards(real, rng.permutation(values.to_numpy())) for _ in range(shuffles)]
    figure("Lung, patients shuffled: p < 0.05", np.mean([each["p_value"] < 0.05 for each in nulls]), "0.07")
    figure("Lung, patients shuffled: any finding", np.mean([each["fdr"].min() < 0.05 for each in nulls]), "0.07")
    planted = [rng.normal(size=(50, 1)) for _ in range(shuffles)]
    tests = pd.concat(
        cases.hazards(cases.followed(rng, np.log(2) * each[:, 0] / each.std(ddof=1)), each) for each in planted
    )
    figure("Hazard ratio of 2 in 50 patients: power", (tests["p_value"] < 0.05).mean(), "0.8")
    figure("The same: intervals that hold it", ((tests["low"] < 2) & (tests["high"] > 2)).mean(), "0.95")


def nests(cells):
    """Discs of 120 µm radius on a grid of 400 µm, with a stray label in a fiftieth of the other cells."""
    rng = np.random.default_rng(0)
    points = cases.scattered(5000, rng, np.full(2, np.sqrt(cells / 5000) * 1000))
    is_nest = (np.linalg.norm(points % 400 - 200, axis=1) < 120) | (rng.random(len(points)) < 0.02)
    return cases.as_anndata(points, pd.Categorical(np.where(is_nest, "Nest", "Stroma")))


def speed(lab, sizes=(100_000, 1_000_000)):
    for cells in sizes:
        data = nests(cells)
        uploaded = lab.upload(data, microns_per_unit=1)
        figure(f"{cells:,} cells, SDK: CPU s", cpu_seconds(lab.find_structures, uploaded, of="Nest"))
        figure("Their area alone: CPU s", cpu_seconds(extent_of, cases.tissue_at(data.obsm["spatial"]), None))
        with scratch() as folder:
            data.write_h5ad(folder / "cells.h5ad")
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            run = run_command(
                "structures", folder / "cells.h5ad", "--of", "Nest", "--microns-per-unit", 1, "--out", folder / "out"
            )
            seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            figure(f"{cells:,} cells, command with its report: CPU s; GiB", f"{seconds:.1f}; {run.peak_gib:.2f}")
    try:
        import sopa
    except ImportError:
        return print("sopa was not run: it is not installed.")
    data, started = nests(sizes[0]), time.process_time()
    sopa.spatial.spatial_neighbors(data, radius=[0, 50])
    sopa.spatial.vectorize_niches(data, "cell_type")
    return figure(f"{sizes[0]:,} cells, sopa's graph and outlines: CPU s", time.process_time() - started)


def main() -> None:
    planted_truth()
    with scratch() as home:
        os.environ["LITTORAL_HOME"] = str(home)
        with littoral.connect() as lab:
            for part in (real_tissue, outcome, speed):
                part(lab)
