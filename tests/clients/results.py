"""A small study with awkward names and a chart of every kind, as the store holds it."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from littoral.store.cautions import caution_table
from littoral.store.dataset import Dataset, Image, Section
from littoral.store.output import Chart, Output
from littoral.store.stored import Stored
from littoral.store.view import Step, View
from littoral.store.writing import write_store

MARKUP = "</script><img src=x onerror=window.ran=1> $\\bad{$"
STATES = ["Tumour", "Mono/Macro", "=1+1", MARKUP]
SECTIONS = ["left/1", "right"]
SIDE = 12
PITCH = 50.0


def stored_view(folder, **outputs):
    steps = []
    for kind, output in outputs.items():
        write_store(folder / kind, output, steps[0].stored.ids if steps else None)
        steps.append(Step(f"{folder.name}-{kind}", kind, {"seed": 0}, "test", Stored(folder / kind)))
    return View(steps)


def grid_dataset(sections=SECTIONS, with_images=True):
    rng = np.random.default_rng(0)
    grid = (np.indices((SIDE, SIDE)).reshape(2, -1).T[:, ::-1] + 1) * PITCH
    own_ids = [str(1234567890123456789 + at) for at in range(len(grid))]
    rows = pd.DataFrame(
        {
            "section": pd.Categorical(np.repeat(sections, len(grid)), sections),
            "original_id": own_ids * len(sections),
            "stage T/N": [None, *["T1"] * (len(grid) * len(sections) - 1)],
        },
        index=[f"{section}_{name}" for section in sections for name in own_ids],
    )
    image = Image(np.full((130, 130, 3), (235, 180, 210), np.uint8), 0.2) if with_images else None
    return Dataset(
        counts=sparse.csr_matrix(rng.poisson(0.7, (len(rows), 30)).astype(np.float32)),
        rows=rows,
        genes=pd.DataFrame(index=[f"GENE{at}" for at in range(30)]),
        sections=tuple(Section(name, 2.0, 40.0, image) for name in sections),
        positions=np.tile(grid, (len(sections), 1)),
        platform="visium",
    )


def fit_output(dataset):
    shares = np.random.default_rng(1).dirichlet(np.ones(len(STATES)), len(dataset.rows))
    shares[:, 0] += 4 * (dataset.positions[:, 0] < PITCH * 6.5)
    shares /= shares.sum(axis=1, keepdims=True)
    shares[0] = np.nan
    return Output(
        columns=pd.DataFrame({"status": ["no counts", *["ok"] * (len(shares) - 1)]}),
        matrices={"proportions": pd.DataFrame(shares, columns=STATES), "latent": pd.DataFrame(shares[:, :2])},
        tables={"marker_audit": pd.DataFrame({"state": STATES, "supplied": [9, 8, 7, 6], "matched": [9, 8, 7, 1]})},
        facts={"states": len(STATES)},
        notes=(f"{MARKUP} has one measured marker.",),
        charts=(Chart("map", "Cell states", "proportions"),),
        method="Spots were deconvolved (He et al. 2024).",
    )


def hubs_output(dataset):
    """Hub 1 is an island inside Hub 2."""
    rng = np.random.default_rng(2)
    is_inside = (np.abs(dataset.positions / PITCH - 6.5) < 3).all(axis=1)
    hubs = pd.Categorical.from_codes(np.r_[-1, np.where(is_inside, 0, 1)[1:]], ["Hub 1", "Hub 2"])
    long = pd.DataFrame([(hub, state) for hub in hubs.categories for state in STATES], columns=["hub", "state"])
    long["share"] = [0.4, 0.3, 0.2, 0.1, 0.1, 0.1, 0.3, 0.5]
    long = long.assign(effect=[*rng.normal(size=7), np.nan], other=np.roll(long["state"], 1), step=[0] * 4 + [1] * 4)
    long = long.assign(low=long["effect"] - 1, high=long["effect"] + 1, censored=long["step"])
    band = {"low": "low", "high": "high"}
    return Output(
        columns=pd.DataFrame({"hub": hubs}),
        tables={"by_hub": long, "wide": long.pivot(index="hub", columns="state", values="share").reset_index()},
        charts=(
            Chart("map", "Hubs", "hub", caption="Spots of like composition."),
            Chart("voronoi", "Tiles", "hub"),
            Chart("heatmap", "Heatmap", "by_hub", "state", "hub", "effect"),
            Chart("heatmap", "Wide heatmap", "wide"),
            Chart("bars", "Bars", "by_hub", "state", "effect", group="hub"),
            Chart("stacked", "Stacked", "by_hub", "hub", "share", group="state"),
            Chart("lines", "Lines", "by_hub", "step", "effect", group="state", **band),
            Chart("scatter", "Scatter", "by_hub", "share", "effect", group="state"),
            Chart("scatter", "Latent space", "latent", group="hub"),
            Chart("intervals", "Intervals", "by_hub", "state", "effect", group="hub", **band),
            Chart("dots", "Dots", "by_hub", "hub", "state", "effect", size="share"),
            Chart("network", "Network", "by_hub", "state", "other", "effect", "hub"),
            Chart("chord", "Chord $1 to $2", "by_hub", "state", "other", "share", "hub"),
            Chart("sankey", "Sankey", "by_hub", "hub", "state", "share"),
            Chart("genome", "Genome", "by_hub", "step", "state", "effect", "hub"),
            Chart("tree", "Tree", "by_hub", "share", "effect", group="hub", **band),
            Chart("volcano", "Volcano", "by_hub", "effect", "share", "state", "hub"),
            Chart("points", "Points", "by_hub", "hub", "share", group="state"),
            Chart("violins", "Violins", "by_hub", "hub", "effect"),
            Chart("survival", "Survival", "by_hub", "step", "share", "hub", "state", **band),
        ),
        method="Spots were deconvolved (He et al. 2024). Hubs were found by clustering.",
    )


def study(folder, **options):
    dataset = grid_dataset(**options)
    return stored_view(
        folder, dataset=Output(dataset=dataset), deconvolve=fit_output(dataset), find_hubs=hubs_output(dataset)
    )


def reviewed_study(folder):
    """With a pathologist's labels, a shallow third section, a gene that marks the tumour, intervals and verdicts."""
    dataset = grid_dataset([*SECTIONS, "shallow"])
    is_tumour, is_shallow = dataset.positions[:, 0] < PITCH * 6.5, dataset.rows["section"].to_numpy() == "shallow"
    counts = dataset.counts.toarray() * np.where(is_shallow, 1, 5)[:, None]
    counts[:, 0] = 20 * is_tumour * ~is_shallow
    dataset = replace(
        dataset,
        counts=sparse.csr_matrix(counts, dtype=np.float32),
        rows=dataset.rows.assign(pathology=np.where(is_tumour, "cancer", "stroma")),
        sections=tuple(replace(section, to_pixels=(0, 3, 100, -3, 0, 5000)) for section in dataset.sections),
    )
    fit = fit_output(dataset)
    shares = fit.matrices["proportions"].assign(**{"=1+1": 1e-4 * is_tumour})
    shares = shares.div(shares.sum(axis=1, skipna=False), axis=0)
    verdicts = [("Tumour", "sound", ""), (STATES[1], "doubtful", "its share rests on one marker")]
    verdicts += [("=1+1", "absent", "no section shows its markers"), (MARKUP, "unreliable", MARKUP)]
    genes = pd.DataFrame([(f"Hub {hub}", f"GENE{gene}") for hub in range(1, 18) for gene in range(60)])
    tables = {
        "state_checks": caution_table("state", verdicts),
        "driver_genes": pd.DataFrame({"state": STATES, "gene": [f"GENE{at}" for at in range(4)]}),
        "many_genes": genes.set_axis(["hub", "gene"], axis=1).assign(fdr=np.geomspace(1e-80, 1, len(genes))),
    }
    matrices = {"proportions": shares, "proportions_low": shares / 2, "proportions_high": (1 + shares) / 2}
    fit = replace(fit, matrices=fit.matrices | matrices, tables=fit.tables | tables)
    return stored_view(folder, dataset=Output(dataset=dataset), deconvolve=fit, find_hubs=hubs_output(dataset))
