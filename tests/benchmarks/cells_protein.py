"""Types from intensities: a reference beside logistic regression, markers, and frozen models."""

import anndata as ad
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import littoral
from tests.benchmarks.cells_cases import macro_f1
from tests.benchmarks.harness import DATA, figure, scratch


def tissue(lab, name, transform):
    cells, markers = ad.read_h5ad(DATA / f"tissues/{name}_codex.h5ad"), DATA / f"tissues/{name}_markers.csv"
    labelled, truth = cells.copy(), cells.obs.pop("cell_type")
    truth = truth[truth.isin(pd.read_csv(markers).columns)].astype(str)

    def stored(data):
        return lab.upload(data, values="intensities")

    def score(called):
        both = called.index.intersection(truth.index)
        return macro_f1(truth[both].to_numpy(), called[both].to_numpy(str))

    called = lab.annotate(stored(cells), markers=markers)["cell_type"]
    figure(f"{name}, from markers", score(called))
    figure("Its T cells", int(called.str.contains("T cell").sum()), truth.str.contains("T cell").sum())
    for section in cells.obs["section"].unique():
        known, other = (
            labelled[labelled.obs["section"] == section].copy(),
            cells[cells.obs["section"] != section].copy(),
        )
        used = known[known.obs["cell_type"].notna()]
        plain = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
        plain.fit(transform(used.to_df()), used.obs["cell_type"])
        restained = other.copy()
        restained.X = other.to_df().to_numpy() * np.random.default_rng(0).lognormal(0, 0.7, other.shape[1]).astype("f")
        for state, data in (("as it is", other), ("each marker rescaled", restained)):
            theirs = score(pd.Series(plain.predict(transform(data.to_df())), data.obs_names))
            ours = score(lab.annotate(stored(data), reference=stored(known))["cell_type"])
            figure(f"{name}, from {section}, {state}", ours, f"logistic regression {theirs:.3f}")
        frozen = lab.annotate(stored(known), label="cell_type")
        scores = frozen.facts["labels_given_back"], score(lab.annotate(stored(other), model=frozen)["cell_type"])
        figure(f"{name}, {section} frozen: labels given back; the other section", "{:.3f}; {:.3f}".format(*scores))


def main():
    with scratch() as home, littoral.connect(home=home) as lab:
        tissue(lab, "spleen", np.log1p)
        tissue(lab, "tonsil", lambda values: values)
