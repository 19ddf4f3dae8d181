"""Deconvolution of real tissue, through the CLI, scored by ../shared/score_real.py."""

import anndata as ad
import numpy as np
import pandas as pd

from littoral.readers import read_dataset
from littoral_models.deconvolution.additive.method import fit
from littoral_models.deconvolution.interface import UNASSIGNED, Spots, State
from tests.benchmarks.cases import BUILT_IN
from tests.benchmarks.harness import DATA, figure, real_scorer, run_command, run_peer, score, score_real, scratch

VISIUM, SEQFISH, HER2ST = DATA / "real/breast_visium", DATA / "real/cortex_seqfish", DATA / "spots/her2st"
BREAST_CELLS = DATA / "single_cells/breast_tnbc.h5ad"
TUMOUR = "tumour_microenvironment"
NOT_IN_BREAST = "Excitatory|Inhibitory|Astrocytes|Oligodendrocyte|Ependymal"
IN_BRAIN = "Endothelial|Pericytes|Myeloid|unassigned"
PEERS = ("rctd", "tacco", "flashdeconv")


def deconvolve(source, out, *options):
    run = run_command("deconvolve", source, "--out", out, "--no-report", *options)
    return run, pd.read_csv(out / "proportions.csv", index_col=0)


def visium():
    with scratch() as folder:
        profiles = pd.read_csv(VISIUM / "wu_profiles.csv.gz", index_col=0)
        types = pd.read_csv(VISIUM / "wu_states.csv", index_col=0)["cell_type"]
        profiles.T.groupby(types).mean().T.to_csv(folder / "profiles.csv")
        given = {
            "the built-in set": ("--markers", TUMOUR),
            "the markers of breast_8_states": ("--markers", DATA / "deconvolution/breast_8_states/markers.csv"),
            "a table of profiles": ("--reference", folder / "profiles.csv"),
            "breast_tnbc": ("--reference", BREAST_CELLS),
        }
        for number, (name, options) in enumerate(given.items()):
            run = deconvolve(VISIUM / "spots.h5ad", folder / str(number), *options)[0]
            scores = score_real("visium", folder / f"{number}/proportions.csv")
            figure(f"breast_visium with {name}, in {run.seconds:.1f} s", scores, "JSD ≤ 0.10, r ≥ 0.65")
        for peer in PEERS:
            arguments = (peer, VISIUM / "spots.h5ad", BREAST_CELLS, "cell_type", folder / "peer.csv")
            if theirs := run_peer("run_reference.py", *arguments):
                figure(f"breast_visium by {peer}, in {theirs.seconds:.1f} s", score_real("visium", folder / "peer.csv"))
        density = pd.read_csv(folder / "0/spots.csv", index_col=0)["cell_density"]
    spots = ad.read_h5ad(VISIUM / "spots.h5ad")
    cells = spots.obs["xenium_cells_50um"][pd.read_csv(VISIUM / "truth.csv", index_col=0).index]
    depth = pd.Series(spots.X.sum(axis=1).A1, spots.obs_names)
    figure(
        "Rank correlation with the true cells: density",
        cells.corr(density, "spearman"),
        f"depth's {cells.corr(depth, 'spearman'):.3f}",
    )


def seqfish():
    with scratch() as out:
        deconvolve(SEQFISH / "spots.h5ad", out, "--reference", SEQFISH / "reference.h5ad")
        figure(
            "cortex_seqfish: JSD",
            score("proportions", SEQFISH / "truth.csv", out / "proportions.csv")["jsd"],
            "≤ 0.068",
        )


def her2st():
    with scratch() as out:
        run = deconvolve(HER2ST, out, "--markers", TUMOUR)[0]
        figure(
            f"her2st, in {run.seconds:.1f} s", score_real("her2st", out / "result.h5ad"), "0.87, 0.90, 0.40, 0.10, 0.75"
        )
    invasive = read_dataset(HER2ST).rows["label"] == "invasive cancer"
    for options in ((), ("--discover",)):
        with scratch() as out:
            shares = deconvolve(HER2ST, out, "--markers", DATA / "markers/starfysh_full_sigs.csv", *options)[1]
            means = shares[invasive].mean().nlargest(2).round(2).to_dict()
            figure(
                " ".join(["her2st's invasive cancer with starfysh_full_sigs", *options]),
                means,
                "unassigned, or discovered",
            )


def stability():
    """A section's mean shares by lineage, which the CLI would give too, from many fits in one process."""
    data, lists = read_dataset(HER2ST), pd.read_csv(BUILT_IN)
    genes, sections = np.array(data.genes.index), data.rows["section"].cat.codes.to_numpy(int)
    spots = Spots(data.counts[:], genes, sections, data.positions, data.measured)
    states = [State(name, np.flatnonzero(np.isin(genes, own.dropna()))) for name, own in lists.items()]

    def moved(first, second):
        tables = [real_scorer().pooled(pd.DataFrame(each, columns=[*lists, UNASSIGNED])) for each in (first, second)]
        return (tables[0] - tables[1]).groupby(sections).mean().abs().sum(axis=1).max() / 2

    joint = fit(spots, states).answers
    alone = np.vstack(
        [fit(spots.only(np.flatnonzero(sections == code)), states).answers.proportions for code in np.unique(sections)]
    )
    figure(
        "her2st: most of a section that changes lineage when fitted alone", moved(joint.proportions, alone), "≤ 0.10"
    )
    inside = pd.DataFrame((joint.low - 1e-4 <= alone) & (alone <= joint.high + 1e-4)).groupby(sections).mean()
    figure(
        "her2st: own-fit shares in the joint interval, in the worst section and state", inside.min(axis=None), "≥ 0.85"
    )
    changes = {}
    for gene in np.concatenate([state.markers for state in states]):
        fewer = [State(state.name, state.markers[state.markers != gene]) for state in states]
        changes[genes[gene]] = moved(joint.proportions, fit(spots, fewer).answers.proportions)
    changes = pd.Series(changes).sort_values()
    figure(f"her2st: most that changes on dropping a marker ({changes.index[-1]})", changes.iloc[-1], "≤ 0.03")
    figure(f"her2st: markers, of {len(changes)}, whose loss changes over 3%", int((changes > 0.03).sum()), "0")


def wrong_tissue():
    for name, source, markers in (
        ("breast_visium", VISIUM / "spots.h5ad", "brain"),
        ("her2st", HER2ST, "brain"),
        ("DLPFC", DATA / "spots/dlpfc", TUMOUR),
    ):
        with scratch() as out:
            means = deconvolve(source, out, "--markers", markers)[1].mean()
        is_false = means.index.str.match(NOT_IN_BREAST) if markers == "brain" else ~means.index.str.match(IN_BRAIN)
        figure(f"{markers} on {name}: share of states that it cannot hold", means[is_false].sum(), "≤ 0.03")


def main():
    visium()
    seqfish()
    her2st()
    wrong_tissue()
    stability()
