"""Whole commands on real sections and an empty store, beside RCTD and release 0.2.0."""

import statistics

from tests.benchmarks.harness import DATA, figure, run_command, run_peer, run_released, scratch

REPEATS = 3
BREAST_CELLS = DATA / "single_cells/breast_tnbc.h5ad"


def median_run(*arguments, run=run_command):
    with scratch() as folder:
        runs = [run(*arguments, "--out", folder / str(at), "--no-report") for at in range(REPEATS)]
    return statistics.median(each.seconds for each in runs), max(each.peak_gib for each in runs)


def beside_release(name, *arguments):
    shown = ["{:.1f} s, {:.2f} GiB".format(*median_run(*arguments, run=run)) for run in (run_command, run_released)]
    figure(f"{name}; 0.2.0", "; ".join(shown))


def beside_rctd(command, source, target):
    beside_release(f"{command} {source}", command, DATA / source, "--reference", BREAST_CELLS)
    with scratch() as folder:
        if peer := run_peer("run_reference.py", "rctd", DATA / source, BREAST_CELLS, "cell_type", folder / "peer.csv"):
            figure("The same by RCTD", f"{peer.seconds:.1f} s, {peer.peak_gib:.2f} GiB", target)


def main():
    figure("littoral --help, s", statistics.median(run_command("--help").seconds for _ in range(REPEATS)), "0.5")
    beside_rctd("deconvolve", "real/breast_visium/spots.h5ad", "ten times Littoral's")
    beside_rctd("annotate", "real/breast_xenium/cells.h5ad", "five times Littoral's")
