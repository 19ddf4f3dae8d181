"""Every analysis and export through the SDK and the CLI, at a usual size and at ten times that.

The SDK's seconds are on running services; the CLI's are a whole new process, with its files but no report.
Neither finds a stored result. The inputs are simulated with seeds that nothing was tuned on.
"""

import json
import os
import time
from dataclasses import replace

import numpy as np
import pandas as pd

import littoral
from littoral.exports import FORMATS
from littoral.v1.jobs import JOBS
from tests.benchmarks.harness import run_command, scratch

SECTIONS, USUAL_ROWS, SEED = 6, 4200, 9001


def as_cohort(lab, simulated):
    data = simulated.view.dataset
    section = data.rows["section"]
    groups = np.where(section.cat.codes % 2, "treated", "control")
    return lab.upload(replace(data, rows=data.rows.assign(patient=section, group=groups)))


def knowledge(genes, folder):
    tables = {
        "gene_sets": pd.DataFrame({"state": np.repeat([f"set {n}" for n in range(10)], 20), "gene": genes[:200]}),
        "interactions": pd.DataFrame({"ligand": genes[:100], "receptor": genes[100:200]}),
        "gene_positions": pd.DataFrame({"gene": genes, "chromosome": 1 + np.arange(len(genes)) // 200}).assign(
            start=np.arange(len(genes)) * 10_000
        ),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return {name: str(folder / f"{name}.csv") for name in tables}


def requests(lab, rows, folder):
    """Arguments for every analysis, and the results to export."""
    spot_design = {"spots": rows // SECTIONS, "sections": SECTIONS, "genes": 1000, "depth": 2000, "histology": True}
    simulated = lab.simulate_spots(**spot_design, seed=SEED)
    spots = as_cohort(lab, simulated)
    fit = lab.deconvolve(spots, markers=simulated)
    hubs = lab.find_hubs(fit)
    cells = lab.simulate_cells(cells=rows, sections=SECTIONS, seed=SEED)
    reference = lab.simulate_cells(cells=2000, seed=SEED + 1)
    labelled = {"reference": reference, "label": "true_cell_type"}
    types = lab.annotate(cells, **labelled)
    zones = lab.find_zones(types, zones=5)

    genes, states, rng = spots.view.genes, list(fit["proportions"]), np.random.default_rng(SEED)
    names, tables, data = list(types["cell_type"].cat.categories), knowledge(genes, folder), cells.view.dataset
    first = spots.view.section_codes == 0
    places = np.repeat(spots.view.positions[first], 8, axis=0)
    imaged = data.counts[:1][np.zeros(len(places), int)]
    imaged_rows = pd.DataFrame({"section": "one", "cell_type": rng.choice(states, len(places))}, dtype="category")
    one_section = (replace(data.sections[0], name="one"),)
    imaged = replace(data, counts=imaged, rows=imaged_rows.rename(index=str), positions=places, sections=one_section)
    calls = pd.DataFrame(
        {"barcode": rng.choice(spots.view.ids, rows // 4), "clonotype": rng.integers(30, size=rows // 4)}
    )
    calls.to_csv(folder / "clones.csv", index=False)
    simulated["truth"].to_csv(folder / "truth.csv")
    zones["zone"].rename("reviewed").to_csv(folder / "columns.csv")
    zones.export(folder / "regions", "geojson")

    on_spots = {
        "audit_markers": {"markers": simulated},
        "check_quality": {},
        "deconvolve": {"markers": simulated},
        "find_archetypes": {},
    }
    on_fit = {
        "check_mixing": {},
        "compare_imaging": {
            "cells": lab.upload(imaged),
            "section": spots.view.dataset.sections[0].name,
            "affine": [1, 0, 0, 0, 1, 0],
        },
        "copy_number": {"gene_positions": tables["gene_positions"], "normal": states[:1]},
        "find_hubs": {},
        "latent_density": {"case": "treated"},
        "map_clones": {"clonotypes": str(folder / "clones.csv")},
        "measure_association": {"x": states[:1], "y": ["histology"]},
        "predict_histology": {},
        "pseudospace": {},
        "review_states": {"drop": states[:1]},
        "score_fit": {"truth": str(folder / "truth.csv")},
        "state_expression": {"genes": genes[:5]},
        "tumour_heterogeneity": {"tumour_states": states[:1]},
        "umap": {},
        "validate": {},
    }
    on_hubs = {
        **{f"compare_{name}": {} for name in ("composition", "colocalisation", "expression")},
        **{name: {"interactions": tables["interactions"]} for name in ("compare_signalling", "find_signalling")},
        **{name: {"gene_sets": tables["gene_sets"]} for name in ("enrichment", "score_pathways")},
        **{name: {} for name in ("colocalise", "differential_expression", "moran")},
        "distance_profiles": {"origin": states[0]},
        "find_regions": {"tumour_states": states[:1]},
    }
    on_cells = {"annotate": labelled, "derive_markers": {"label": "true_cell_type"}, "find_zones": {"zones": 5}}
    on_zones = {
        **{name: {} for name in ("find_contacts", "find_trajectory", "measure_composition", "tessellate")},
        "cross_k": {"feature": names[0], "around": names[1]},
        "rename_labels": {"names": {"zone_1": "Core", "zone_2": "Core"}, "column": "zone"},
        "add_columns": {"annotations": str(folder / "columns.csv")},
        "import_regions": {"regions": str(folder / "regions"), "scale": 1},
        "subset": {"keep": ["zone=zone_1"]},
        "subcluster": {
            "source": lab.rename_labels(types, {"type_2": "type_1"}, column="cell_type"),
            "label": "type_1",
            "column": "cell_type",
        },
        "merge_labels": {"part": lab.subset(zones, keep=["zone=zone_1"]), "column": "cell_type", "into": "copy"},
        "correct_spillover": {},
        "find_structures": {"by": "zone", "of": ["zone_1"]},
    }
    groups = [(spots, on_spots), (fit, on_fit), (hubs, on_hubs), (cells, on_cells), (zones, on_zones)]
    groups += [(cells, {"predict_zones": {"tissue": zones}})]
    found = {name: {"source": source, **options} for source, group in groups for name, options in group.items()}
    found |= {"simulate_spots": spot_design, "simulate_cells": {"cells": rows}}
    assert set(found) == set(JOBS), f"No benchmark for {set(JOBS) - set(found)}"
    # These have been run above, and must not find their stored results.
    for name in ("annotate", "deconvolve", "find_hubs", "find_zones"):
        found[name]["seed"] = 1
    return found, hubs, zones


def timed(work):
    started = time.perf_counter()
    outcome = work()
    return time.perf_counter() - started, outcome


def measure(rows, folder, chosen):
    home = folder / "home"
    with littoral.connect(home=home) as lab:
        found, hubs, zones = requests(lab, rows, folder)
        for name in filter(chosen, sorted(found)):
            seconds, result = timed(lambda name=name: getattr(lab, name)(**found[name]))
            lab.delete(result, with_results=True)
            options = {key: getattr(value, "id", value) for key, value in found[name].items()}
            source = [options.pop("source")] if "source" in options else []
            (folder / "options.json").write_text(json.dumps(options))
            arguments = [*source, "--params", folder / "options.json", "--out", folder / f"out-{name}", "--no-report"]
            yield JOBS[name].command, seconds, run_command(JOBS[name].command, *arguments, home=home)
        for format in filter(chosen, FORMATS):
            seconds, _ = timed(lambda format=format: zones.export(folder / f"sdk-{format}", format))
            arguments = [zones.id, "--format", format, "--out", folder / f"cli-{format}"]
            yield f"export {format}", seconds, run_command("export", *arguments, home=home)
        for name, result in {"spots": hubs, "cells": zones}.items() if chosen("report") else ():
            seconds, _ = timed(lambda result=result: lab.report(result, folder / "sdk.html"))
            yield (
                f"report of {name}",
                seconds,
                run_command("report", result.id, "--out", folder / "cli.html", home=home),
            )


def main():
    """FEATURES="umap h5ad report" measures only those."""
    wanted = os.environ.get("FEATURES", "").split()
    with scratch() as small, scratch() as large:
        usual = list(measure(USUAL_ROWS, small, lambda name: not wanted or name in wanted))
        print(f"\n| {USUAL_ROWS:,} → {10 * USUAL_ROWS:,} rows | SDK, s | Growth | CLI, s | Peak, GiB |")
        print("|---" * 5 + "|")
        tenfold = measure(10 * USUAL_ROWS, large, lambda name: not wanted or name in wanted)
        for (name, seconds, run), (_, more_seconds, larger) in zip(usual, tenfold, strict=True):
            cells = [name, f"{seconds:.2f} → {more_seconds:.2f}", f"{more_seconds / seconds:.1f}"]
            cells += [f"{run.seconds:.1f} → {larger.seconds:.1f}", f"{run.peak_gib:.2f} → {larger.peak_gib:.2f}"]
            print(f"| {' | '.join(cells)} |", flush=True)
