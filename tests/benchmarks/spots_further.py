"""The spot model on cases that the panel does not hold, from markers and from a reference, beside RCTD."""

import numpy as np
import pandas as pd

from tests.benchmarks.further_cases import write_further
from tests.benchmarks.harness import figure, run_peer, scratch
from tests.benchmarks.panel_cases import panel_scorer, trial_of


def errors(case):
    spots, reference, peer = case / "spots.h5ad", case / "reference.h5ad", case / "peer.csv"
    tables = {
        "markers": trial_of(spots, markers=case / "markers.csv").proportions(),
        "reference": trial_of(spots, reference=reference).proportions(),
    }
    if run_peer("run_reference.py", "rctd", spots, reference, "cell_type", peer):
        tables["RCTD"] = panel_scorer().read_table(peer)
    return {name: panel_scorer().score({"truth": case / "truth.csv"}, table)["jsd"] for name, table in tables.items()}


def main():
    rows = []
    with scratch() as folder:
        for case in write_further(folder):
            rows.append(errors(case))
            figure(case.name, {name: round(float(error), 3) for name, error in rows[-1].items()})
    table = pd.DataFrame(rows) + panel_scorer().FLOOR
    for name in table.columns.drop("reference"):
        ratio = np.exp(np.log(table["reference"] / table[name]).mean())
        figure(f"JSD with a reference, over that of: {name}", float(ratio))
