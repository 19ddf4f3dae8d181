"""Rows that failed quality control are hidden from an analysis, and put back in its output with their reason."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from littoral.contracts import JobSpec
from littoral.curation import as_text
from littoral.curation.keys import texts
from littoral.errors import BadInputError
from littoral.store.output import Output
from littoral.store.view import View

QUALITY_STEP, QUALITY = "check_quality", "quality"
# Fat and stroma are shallow by nature. Spots outside the tissue are never fitted, and measure the ambient RNA.
PASSING = ("good", "shallow region", "outside the tissue")
FAILED = "failed quality control"


@dataclass(frozen=True)
class Screened:
    whole: View
    passed: View
    flags: pd.Series | None = None  # by position; missing for the rows that passed

    def on_all_rows(self, output: Output) -> Output:
        if self.flags is None:
            return output
        rows, everything = np.flatnonzero(self.flags.isna()), self.flags.index
        matrices = {name: matrix.set_axis(rows).reindex(everything) for name, matrix in output.matrices.items()}
        columns, spilled = output.columns, output.spilled
        if spilled is not None:
            starts = spilled.indptr[np.searchsorted(rows, np.arange(len(everything) + 1))]
            spilled = sparse.csr_matrix((spilled.data, spilled.indices, starts), (len(everything), spilled.shape[1]))
        if columns is not None:
            columns = columns.astype(dict.fromkeys(columns.select_dtypes(bool), "boolean"))
            columns = columns.set_axis(rows).reindex(everything)
            reasons = self.flags.cat.rename_categories(lambda flag: f"{FAILED}: {flag}")
            for name in (name for name in columns if name.endswith("status")):
                status = columns[name].astype("category")
                labels = [*status.cat.categories, *reasons.cat.categories]
                columns[name] = status.cat.set_categories(labels).fillna(reasons.cat.set_categories(labels))
        counts = self.flags.value_counts()
        listed = ", ".join(f"{count:,} “{FAILED}: {flag}”" for flag, count in counts.items())
        return replace(
            output,
            columns=columns,
            matrices=matrices,
            spilled=spilled,
            facts=output.facts | {"rows_failing_quality": int(counts.sum())},
            notes=(*output.notes, f"Some spots or cells took no part: {listed}."),
            method=f"{output.method} Spots or cells that {FAILED} were left out.".strip(),
        )


def sees_all_rows(job: JobSpec) -> bool:
    return job.amends or job.name == QUALITY_STEP


def given_flags(view: View) -> pd.Series:
    """By position: the check's flags and the user's. A column named quality in the upload itself holds none."""
    none = pd.Series(pd.Categorical.from_codes(np.full(len(view.ids), -1), []))
    data = view.steps[0].stored
    if (owner := view.column_names.get(QUALITY, data)) is data:
        return none
    if view.authors(("column", QUALITY))[0].kind == QUALITY_STEP:
        return owner.column(QUALITY).astype("category")
    if (flags := owner.column(QUALITY)).dtype.kind != "O":
        return none  # a score, such as an RNA integrity number
    uploaded = view.dataset.rows.get(QUALITY)
    return as_text(flags) if uploaded is None else as_text(flags).mask(texts(flags) == texts(uploaded))


def failing_flags(view: View) -> pd.Series:
    """By position; missing for the rows that pass."""
    flags = given_flags(view)
    return flags.mask(flags.isin(PASSING)).cat.remove_unused_categories()


def screen(view: View) -> Screened:
    if QUALITY not in view.column_names:
        return Screened(view, view)
    flags = failing_flags(view)
    if flags.isna().all():
        return Screened(view, view)
    if flags.notna().all():
        raise BadInputError(
            "NO_ROWS_PASS",
            f"Every spot or cell {FAILED}: {', '.join(map(str, flags.cat.categories[:6]))}. The column {QUALITY} holds "
            "flags: use the data from before it was written, or rename those that you accept to good.",
        )
    return Screened(view, View(view.history, np.flatnonzero(flags.isna())), flags)
