"""The batch, the field of view and the stratum of each row."""

import re

import numpy as np
import pandas as pd

from littoral.store.view import View
from littoral_models.analytics.strata import crossed, find_cores
from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array
from littoral_services.shared.omitted import omitted_rows
from littoral_services.shared.tissue import tissue_sections

MOST_BATCHES = 2000
CORE_COLUMN = re.compile(r"(tma[\W_]?)?core([\W_]?(id|name|number))?", re.IGNORECASE)


def batches_of(view: View, column: str) -> Array:
    codes, names = pd.factorize(view.column(column), use_na_sentinel=False)
    if len(names) > MOST_BATCHES:
        raise InputError("TOO_MANY_LABELS", f"{column} has {len(names):,} values. Choose a column of batches.")
    return np.asarray(codes)


def field_column(view: View) -> str | None:
    return next((name for name in view.column_names if name.lower() in ("fov", "fov_name")), None)


def fields_of(view: View) -> Array | None:
    return np.asarray(pd.factorize(view.column(name))[0]) if (name := field_column(view)) else None


def strata_of(view: View) -> Array:
    """Each row's section, patient and microarray core as one code. Cores that no column names are found by the gaps."""
    named = [name for name in view.column_names if CORE_COLUMN.fullmatch(name)]
    others = [pd.factorize(view.column(name))[0] for name in ("patient", *named) if name in view.column_names]
    if not named and view.dataset.positions is not None:
        positions, sections = view.positions, tissue_sections(view)
        if omitted := omitted_rows(view):  # or a subset's clumps would pass for cores
            positions, sections = np.r_[positions, omitted.positions], np.r_[sections, omitted.sections]
        others.append(find_cores(positions, sections)[: len(view.ids)])
    return crossed(view.section_codes, others)


def seam_note(borders: int) -> str:
    return (
        f"Expression jumps across {borders} border(s) between fields of view. The fields were corrected as batches; "
        "check-quality shows where they are."
    )
