"""The spot model on cases that the panel does not hold, from markers and from a reference, beside RCTD."""

import numpy as np
import pandas as pd

from tests.benchmarks.further_cases import write_further
from tests.benchmarks.harness import figure, run_peer, scratch
from tests.benchmarks.panel_cases import panel_scorer, trial_of

FLOOR = 0.02  # added to both sides of a ratio, as the panel's scorer does


def main():
    errors = {}
    with scratch() as folder:
        for run in write_further(folder):
            spots, given, own = folder / run["spots"], folder / run["with"], errors.setdefault(run["case"], {})
            tables = {run["given"]: trial_of(spots, **{run["given"]: given}).proportions()}
            if run["given"] == "reference" and run_peer(
                "run_reference.py", "rctd", spots, given, "cell_type", folder / "peer.csv"
            ):
                tables["RCTD"] = panel_scorer().read_table(folder / "peer.csv")
            for name, table in tables.items():
                scored = panel_scorer().score(run | {"truth": folder / run["truth"]}, table)
                own[name] = scored["jsd"]
            if run["given"] == "reference":
                figure(run["case"], {name: round(float(error), 3) for name, error in own.items()})
    table = pd.DataFrame(errors).T + FLOOR
    for name in table.columns.drop("reference"):
        figure(
            f"JSD with a reference, over that of: {name}",
            float(np.exp(np.log(table["reference"] / table[name]).mean())),
        )
