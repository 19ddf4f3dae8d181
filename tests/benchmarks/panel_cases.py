"""The panel's runs and the guards of the spot model, as inputs for fits in this process."""

from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from types import SimpleNamespace

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

from littoral.readers import read_dataset, read_input
from littoral_models.deconvolution.additive.method import fit
from littoral_models.deconvolution.additive.settings import DEFAULTS
from littoral_models.deconvolution.interface import UNASSIGNED, Spots, State
from littoral_models.deconvolution.states.reference import reference_states
from littoral_models.genes.matching import GeneIndex
from littoral_models.simulation.reference import sample_reference
from littoral_services.shared.markers import match_markers
from littoral_services.shared.spots import spots_of
from tests.benchmarks.harness import DATA, real_scorer

PANEL, HER2ST = DATA / "panel", DATA / "spots/her2st"
TUMOUR = "tumour_microenvironment"
NOT_IN_BREAST = "Excitatory|Inhibitory|Astrocytes|Oligodendrocyte|Ependymal"
IN_BRAIN = "Endothelial|Pericytes|Myeloid|unassigned"
BINS, KEPT = 7, 0.15  # along a spot's side; the share of the counts that the bins hold


@dataclass(frozen=True)
class Trial:
    spots: Spots
    states: list[State]
    rows: pd.DataFrame

    def fitted(self, settings=DEFAULTS):
        return fit(self.spots, self.states, settings=settings)

    def table(self, values):
        return pd.DataFrame(values, self.rows.index, [*(state.name for state in self.states), UNASSIGNED])

    def proportions(self, settings=DEFAULTS):
        return self.table(self.fitted(settings).answers.proportions)

    def only(self, rows):
        return Trial(self.spots.only(rows), self.states, self.rows.iloc[rows])


@cache
def panel_scorer():
    real_scorer()
    return import_module("score_panel")


def trial_of(source, markers=None, reference=None):
    data = read_dataset(source)
    genes, sections = np.array(data.genes.index), data.rows["section"].cat.codes.to_numpy(int)
    spots = spots_of(SimpleNamespace(dataset=data, genes=genes, section_codes=sections, column_names=()))
    spots, index = replace(spots, counts=data.counts[:].astype(np.float32)), GeneIndex(genes)
    if markers is not None:
        lists = match_markers(index, read_input("markers", markers)).columns
        return Trial(spots, [State(name, own) for name, own in lists.items()], data.rows)
    cells = ad.read_h5ad(reference)
    shared, names = index.match_panel(list(cells.var_names)), np.array(cells.var_names)
    labelled = sample_reference(sparse.csr_matrix(cells.X), cells.obs["cell_type"], names, shared.other)[0]
    columns = pd.Series(shared.own, names[shared.other])[list(labelled.genes)].to_numpy()
    return Trial(spots, reference_states(labelled, genes, columns).states, data.rows)


def panel_trial(run):
    given = run["with"] if run["given"] == "builtin" else PANEL / run["with"]
    return trial_of(PANEL / run["spots"], **{"reference" if run["given"] == "reference" else "markers": given})


def beside_truth(run, *tables):
    """The truth and these tables, with the same rows and columns: the run's classes, where it has any."""
    class_of = {name: pool for pool, names in run.get("classes", {}).items() for name in names}
    truth = panel_scorer().read_table(PANEL / run["truth"])
    pooled = [table.T.groupby(lambda name: class_of.get(name, name)).sum().T for table in (truth, *tables)]
    return [table.reindex(truth.index).reindex(columns=pooled[0].columns, fill_value=0) for table in pooled]


def moved(first, second):
    """For each row, the share that changes state."""
    return (first - second).abs().sum(axis=1) / 2


def by_pathologist(her2st, proportions):
    spots = ad.AnnData(her2st.spots.counts, her2st.rows, pd.DataFrame(index=her2st.spots.genes))
    return real_scorer().score_her2st(spots, proportions)


def moved_alone(trial, joint, settings=DEFAULTS):
    """For each section, the share of its cells that changes lineage when it is fitted alone."""
    codes, pooled = trial.spots.sections, real_scorer().pooled
    alone = pd.concat([trial.only(np.flatnonzero(codes == code)).proportions(settings) for code in np.unique(codes)])
    return moved(*(pooled(each.loc[joint.index]).groupby(codes).mean() for each in (joint, alone)))


def wrong_tissues():
    """Each with a pattern for the states that the tissue cannot hold."""
    return {
        "brain on breast_visium": (trial_of(DATA / "real/breast_visium/spots.h5ad", "brain"), NOT_IN_BREAST),
        "brain on her2st": (trial_of(HER2ST, "brain"), NOT_IN_BREAST),
        "the tumour set on DLPFC": (trial_of(DATA / "spots/dlpfc", TUMOUR), f"(?!{IN_BRAIN})"),
    }


def false_share(trial, pattern, settings=DEFAULTS):
    means = trial.proportions(settings).mean()
    return float(means[means.index.str.match(pattern)].sum())


def in_shallow_bins(trial):
    """Some of each spot's molecules, dealt at random into a square of bins."""
    rng, counts, spots = np.random.default_rng(0), trial.spots.counts.tocoo(), trial.spots
    kept = rng.binomial(counts.data.astype(int), KEPT)
    rows = counts.row.repeat(kept) * BINS**2 + rng.integers(BINS**2, size=kept.sum())
    shape = (counts.shape[0] * BINS**2, counts.shape[1])
    dealt = sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, counts.col.repeat(kept))), shape)
    spacing = np.sort(np.linalg.norm(spots.positions - spots.positions[0], axis=1))[1]
    offsets = np.indices((BINS, BINS)).reshape(2, -1).T * 0.55 * spacing / BINS
    positions = (spots.positions[:, None] + offsets).reshape(-1, 2)
    bins = replace(spots, counts=dealt, sections=spots.sections.repeat(BINS**2), positions=positions)
    return Trial(bins, trial.states, pd.DataFrame(index=range(shape[0])))
