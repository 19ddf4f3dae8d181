"""A whole study, as a chain of ordinary jobs."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from littoral import knowledge
from littoral.errors import BadInputError, DamagedError, NotFoundError
from littoral.job import Job
from littoral.report.quality import CELL_PLATFORMS
from littoral.report.summary import worst_first
from littoral.result import Result
from littoral.store.dataset import SPOT_PLATFORMS
from littoral.store.view import View
from littoral.v1.jobs import JOBS

log = logging.getLogger(__name__)
Options: TypeAlias = Mapping[str, Any]

FITS = {"spots": "deconvolve", "cells": "annotate"}
COMPARED = ("group", "control", "patient")
# The steps after the fit, in order, with the study's options that each takes.
LATER_STEPS = {
    "validate": (),
    "find_hubs": (),
    "find_zones": (),
    "copy_number": ("gene_positions",),
    "find_regions": ("tumour_states",),
    "find_structures": (),
    "compare_composition": COMPARED,
    "compare_expression": COMPARED,
}
# The distance to the nearest neighbour varies by less on a grid: its interquartile range over its median.
GRID_SPREAD = 0.15
LARGEST_PANEL = 7000
MOST_MEASURED = 5000


class Study(Result):
    """The last step's result, which holds every step before it.

    `steps` has a row for each step: its `outcome` (`done`, `reused` or `skipped`), the `reason`, and its `result`.
    """

    def __init__(self, last: Result, fit: Result, steps: pd.DataFrame) -> None:
        super().__init__(last._transfers, last._artifact, last._run)
        self.fit, self.steps = fit, steps

    @property
    def skipped(self) -> dict[str, str]:
        """The reason for each step that did not apply."""
        return dict(self.steps.loc[self.steps["outcome"] == "skipped", ["step", "reason"]].to_numpy())

    @property
    def facts(self) -> dict[str, str | float | int | bool]:
        return self.fit.facts

    @property
    def notes(self) -> list[str]:
        """Those of every step, worst first."""
        own = [step for step in self.view.steps if step.id in set(self.steps["result"])]
        return worst_first(self.view, sorted(own, key=lambda step: step.id != self.fit.id))

    @property
    def input_notes(self) -> dict[str, list[str]]:
        return {"source": self._transfers.reading_notes(self.view.history[0].id)} | self.fit.input_notes


def run_study(submit: Callable[..., Job], data: Result, options: Options) -> Study:
    rows, seed = rows_of(data.view, options.get("rows")), {"seed": options.get("seed")}
    steps: list[tuple[str, str, str, str]] = []

    def run(name: str, source: Result, given: Options) -> Result:
        job = submit(name, source=source, **given, **seed)
        is_stored = job.last_status.state == "done"
        log.info("%s: %s", JOBS[name].command, "reused" if is_stored else f"job {job.id}")
        result = job.wait()
        steps.append((JOBS[name].command, "reused" if is_stored else "done", "", result.id))
        return result

    fit = last = run(FITS[rows], run("check_quality", data, {}), fit_options(options))
    for name, taken in LATER_STEPS.items():
        if name == ("find_zones" if rows == "spots" else "find_hubs"):
            continue
        given = {option: options[option] for option in taken if options.get(option) is not None}
        reason = _why_not(name, rows, last.view, given)
        try:
            last = last if reason else run(name, last, given)
        except (DamagedError, NotFoundError):
            raise
        except BadInputError as error:
            # What the user asked for by an option is never dropped.
            if given:
                raise
            reason = error.message
        if reason:
            log.info("%s: skipped. %s", JOBS[name].command, reason)
            steps.append((JOBS[name].command, "skipped", reason, ""))
    return Study(last, fit, pd.DataFrame(steps, columns=["step", "outcome", "reason", "result"]))


def fit_options(options: Options) -> Options:
    return {name: options.get(name) for name in ("markers", "reference", "label")}


def _why_not(name: str, rows: str, view: View, given: Options) -> str:
    """What is known without asking the job."""
    if name == "validate" and rows == "cells":
        return "It refits spots. Cell types were checked as they were called."
    if name == "copy_number" and not given and knowledge.default_table("gene_positions") is None:
        return "It needs each gene's position. Give --gene-positions, or keep a table with `littoral knowledge`."
    if name == "compare_expression" and view.dataset.values != "counts":
        return "It needs counts, and these are intensities."
    if name.startswith("compare") and not given:
        if "group" not in view.column_names:
            return "The data have no groups. Give a sample sheet a column `group`, or name another with --group."
        if view.column("group").nunique() < 2:
            return "Every section is in one group."
    return ""


def rows_of(view: View, stated: str | None = None) -> str:
    """Whether the rows are spots or cells: by the platform, or else by how they lie."""
    data = view.dataset
    if stated:
        if stated not in FITS:
            raise BadInputError("BAD_OPTION", f"rows must be one of spots, cells, not {stated!r}.")
        return stated
    if data.values != "counts" or data.boundaries or data.platform in CELL_PLATFORMS:
        found, because = "cells", "of what was measured"
    elif data.platform in SPOT_PLATFORMS:
        found, because = "spots", "of their platform"
    elif _is_grid(view):
        found, because = "spots", "they lie on a grid"
    elif len(data.genes) <= LARGEST_PANEL and not any(each.spot_diameter for each in data.sections):
        found, because = "cells", "they lie on no grid, and a panel of genes was measured"
    else:
        raise BadInputError(
            "SPOTS_OR_CELLS",
            "These rows lie on no grid, and could be beads, dissected areas or segmented cells. "
            "Give --rows spots or --rows cells.",
        )
    log.info("The rows are taken for %s, because %s. --rows says otherwise.", found, because)
    return found


def _is_grid(view: View) -> bool:
    from scipy.spatial import KDTree

    positions, codes = view.positions, view.section_codes
    places = np.unique(positions[(codes == np.bincount(codes).argmax()) & np.isfinite(positions).all(axis=1)], axis=0)
    if len(places) < 3:
        return False
    nearest = KDTree(places).query(places[:: 1 + len(places) // MOST_MEASURED], k=2)[0][:, 1]
    low, median, high = np.quantile(nearest, [0.25, 0.5, 0.75])
    return bool(high - low < GRID_SPREAD * median)
