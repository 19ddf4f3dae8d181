"""Quality control for spots and cells. Each is judged within its own section, and each section against the others."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from littoral_models.monitor import SILENT, Monitor
from littoral_models.numerics.arrays import Array, Counts, blocks, indicator
from littoral_models.numerics.spatial import neighbour_graph, section_rows
from littoral_models.numerics.statistics import ratio

GOOD, EMPTY, SHALLOW, SHALLOW_REGION, DEEP = "good", "no counts", "low depth", "shallow region", "high depth"
MITOCHONDRIAL, CONTROLS = "high mitochondrial share", "high control share"
OUTSIDE, SMALL, LARGE, POOR = "outside the tissue", "very small", "very large", "poor"
# Results store positions in this list, so add to its end.
FLAGS = (GOOD, OUTSIDE, EMPTY, SHALLOW, SHALLOW_REGION, DEEP, MITOCHONDRIAL, CONTROLS, SMALL, LARGE)
MITOCHONDRIAL_GENE = re.compile(r"(.*_)?MT[-.]", re.IGNORECASE)

# An outlier in depth is this many robust standard deviations from its section's median, and also this many times
# above or below it, since healthy types of cell differ severalfold.
DEVIATIONS, DEPTH_FOLD = 3.0, 10.0
AREA_FOLD = 6.0  # likewise for size: fragments and merged cells
REGION_NEIGHBOURS, REGION_FOLD = 6, 3.0
# A share is high at this many times the section's, when it passes a floor and chance cannot explain it.
SHARE_FOLD, CHANCE = 3.0, 1e-4
MITOCHONDRIAL_FLOOR, CONTROL_FLOOR = 0.1, 0.05
SECTION_FOLD = 3.0
MOST_FLAGGED = 0.25
FEWEST_ROWS = 20

PUBLISHED_TRIM = 0.05


@dataclass(frozen=True)
class Quality:
    rows: pd.DataFrame  # quality, total_counts, detected_genes, and the shares that could be measured
    sections: pd.DataFrame


def check_quality(
    counts: Counts,
    genes: Sequence[str],
    sections: Array,
    section_names: Sequence[str],
    positions: Array | None = None,
    controls: Array | None = None,
    areas: Array | None = None,
    monitor: Monitor = SILENT,
) -> Quality:
    """`controls` holds each row's counts of negative-control probes, or NaN where they were not measured.
    `areas` holds each cell's area, in any unit.

    Rows in section -1 are outside the tissue, and say nothing about any section.
    """
    is_mitochondrial = np.array([bool(MITOCHONDRIAL_GENE.match(gene)) for gene in genes], np.float32)
    totals, detected, mitochondrial = np.zeros((3, counts.shape[0]))
    for span, block in blocks(counts):
        monitor.report("Measuring quality", span.start, counts.shape[0])
        totals[span], mitochondrial[span] = (abs(block) @ np.c_[np.ones(len(genes)), is_mitochondrial]).T
        detected[span] = block.count_nonzero(axis=1)

    shares = {}
    if is_mitochondrial.any():
        shares["mitochondrial_share"] = (MITOCHONDRIAL, mitochondrial, totals, MITOCHONDRIAL_FLOOR)
    if controls is not None:
        shares["control_share"] = (CONTROLS, controls, totals + controls, CONTROL_FLOOR)
    flags = np.zeros(len(totals), np.int8)
    for own in section_rows(np.where(totals > 0, sections, -1)):
        monitor.report("Flagging outliers")
        flags[own] = _depth_flags(totals[own], None if positions is None else positions[own])
        if areas is not None and len(sized := own[areas[own] > 0]):
            is_small, is_large = _outliers(areas[sized], AREA_FOLD)
            flags[sized[is_small]], flags[sized[is_large]] = FLAGS.index(SMALL), FLAGS.index(LARGE)
        for flag, part, whole, floor in shares.values():
            flags[own[_high_shares(part[own], whole[own], floor)]] = FLAGS.index(flag)
    flags[totals == 0] = FLAGS.index(EMPTY)
    flags[sections < 0] = FLAGS.index(OUTSIDE)

    rows = pd.DataFrame(
        {"quality": pd.Categorical.from_codes(flags, FLAGS), "total_counts": totals, "detected_genes": detected}
        | {name: ratio(part, whole) for name, (_, part, whole, _) in shares.items()}
    ).astype({"detected_genes": np.int32})
    section = pd.Categorical.from_codes(sections, section_names)
    by_section = rows.groupby(section, observed=False)
    table = pd.DataFrame(
        {
            "rows": by_section.size(),
            "median_counts": by_section["total_counts"].median(),
            "median_genes": by_section["detected_genes"].median(),
            "flagged_share": (rows["quality"] != GOOD).groupby(section, observed=False).mean(),
        }
    )
    for name, (_, part, whole, _) in shares.items():
        table[name] = ratio(*(indicator(sections, len(table)) @ np.nan_to_num(each) for each in (part, whole)))
    problems = [", ".join(_problems(table.loc[name], table.drop(index=name).median())) for name in table.index]
    table = table.assign(problems=problems).rename_axis("section").reset_index()
    table.insert(1, "quality", np.where(table["problems"] == "", GOOD, POOR))
    return Quality(rows, table.astype({"section": str}))


def _outliers(values: Array, fold: float) -> tuple[Array, Array]:
    """Which are far below the median, and which far above."""
    distance = np.log(values) - np.median(np.log(values))
    fence = max(DEVIATIONS * 1.4826 * float(np.median(np.abs(distance))), np.log(fold))
    return distance < -fence, distance > fence


def _depth_flags(totals: Array, positions: Array | None) -> Array:
    logged, (is_shallow, is_deep) = np.log(totals), _outliers(totals, DEPTH_FOLD)
    flags = np.select([is_shallow, is_deep], [FLAGS.index(SHALLOW), FLAGS.index(DEEP)])
    if positions is not None and is_shallow.any():
        # Fat, stroma and necrosis are shallow throughout, and only the user can tell them apart.
        graph = neighbour_graph(positions, np.where(np.isfinite(positions).all(axis=1), 0, -1), REGION_NEIGHBOURS)
        around = ratio(graph @ logged, graph @ np.ones(len(logged)), otherwise=np.inf)
        flags[is_shallow & (around - logged < np.log(REGION_FOLD))] = FLAGS.index(SHALLOW_REGION)
    return flags


def _high_shares(part: Array, whole: Array, floor: float) -> Array:
    known = np.isfinite(part)
    if not known.any():
        return known
    # The mean of the lower nine tenths: the outliers would raise a plain mean, and a median of rare counts is zero.
    lower = known & (part / whole <= np.quantile(part[known] / whole[known], 0.9))
    usual = max(part[lower].sum() / whole[lower].sum(), floor / SHARE_FOLD)
    # For a usual share above a sixth, "halfway to everything" is the nearer bound.
    high = part / whole > min(SHARE_FOLD * usual, (1 + usual) / 2)
    chance = special.betainc(np.maximum(part, 1), whole - part + 1, usual)
    return np.asarray(high & (chance < CHANCE))


def _problems(own: pd.Series, others: pd.Series) -> list[str]:
    """`others` holds the other sections' medians, which are NaN, and so raise no flag, when there are none."""
    controls, mitochondrial = own.get("control_share", 0), own.get("mitochondrial_share", 0)
    tests = {
        f"fewer than {FEWEST_ROWS} spots or cells": own["rows"] < FEWEST_ROWS,
        "far fewer counts than the other sections": own["median_counts"] < others["median_counts"] / SECTION_FOLD,
        f"over {MOST_FLAGGED:.0%} flagged": own["flagged_share"] > MOST_FLAGGED,
        "many control counts": controls > 2 * CONTROL_FLOOR
        or (controls > CONTROL_FLOOR / 5 and controls > SECTION_FOLD * others["control_share"]),
        "more mitochondrial counts than the other sections": mitochondrial > MITOCHONDRIAL_FLOOR
        and mitochondrial > SECTION_FOLD * others["mitochondrial_share"],
    }
    return [problem for problem, found in tests.items() if found]


def screen_cells(totals: Array, sections: Array, fewest: float, trim: float = 0.0) -> pd.Categorical:
    """Why each cell cannot be typed; missing where it can. Cells in section -1 are outside the tissue.

    `trim` also sets aside that share of each section's shallowest and deepest cells, as the paper does.
    """
    reasons = (
        OUTSIDE,
        EMPTY,
        f"fewer than {fewest:g} counts",
        f"lowest {trim:.0%} of counts",
        f"highest {trim:.0%} of counts",
    )
    low, high = np.zeros((2, len(totals)), bool)
    for own in section_rows(sections) if trim else ():
        least, most = np.quantile(totals[own], [trim, 1 - trim])
        low[own], high[own] = totals[own] < least, totals[own] > most
    codes = np.select([sections < 0, totals <= 0, totals < fewest, low, high], range(len(reasons)), -1)
    return pd.Categorical.from_codes(codes, reasons).remove_unused_categories()
