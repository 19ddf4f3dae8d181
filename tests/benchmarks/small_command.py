"""The fixed cost of a command: a small deconvolution with its report, in turn with release 0.2.0's."""

import resource
from statistics import median

from tests.benchmarks.harness import DATA, figure, run_command, run_released, scratch

REPEATS = 5


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main():
    case, runners = DATA / "deconvolution/cortex_starmap", {"0.2.0": run_released, "now": run_command}
    wall, cpu = ({name: [] for name in runners} for _ in range(2))
    for _ in range(REPEATS):
        for name, run in runners.items():
            with scratch() as out:
                before = cpu_seconds()
                done = run("deconvolve", case / "spots.h5ad", "--markers", case / "markers.csv", "--out", out)
                wall[name].append(done.seconds)
                cpu[name].append(cpu_seconds() - before)
    for kind, seconds in {"wall": wall, "CPU": cpu}.items():
        for name in runners:
            figure(f"cortex_starmap, {name}: {kind} s", median(seconds[name]))
        figure(f"cortex_starmap: share of 0.2.0's {kind} time", median(seconds["now"]) / median(seconds["0.2.0"]))
