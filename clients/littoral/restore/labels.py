"""What became of each labelling after its export: which labels were renamed, and which rows relabelled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from littoral.curation import as_text
from littoral.exports.contents import CODES, column_digest
from littoral.restore.export import Export
from littoral.store.dataset import Array

RENAMED_SHARE = 0.9  # of a label's rows that take one new name, where the rest were corrected


@dataclass(frozen=True)
class ExportedRows:
    """The restored rows as they were exported."""

    export: Export
    rows: Array | slice

    @cached_property
    def _codes(self) -> Array | None:
        codes, coded = self.export.get(f"obsm/{CODES}"), self.export.contents["coded"]
        if not isinstance(codes, np.ndarray) or codes.shape[1:] != (len(coded) + 1,) or codes.dtype.kind != "i":
            return None
        return np.asarray(codes[self.rows])

    @cached_property
    def count(self) -> int:
        return len(self.export.obs.index[self.rows])

    @property
    def is_subset(self) -> bool:
        return bool(self.count != self.export.contents["rows"])

    @cached_property
    def first_order(self) -> Array | slice:
        return slice(None) if self._codes is None else np.argsort(self._codes[:, 0], kind="stable")

    def labels(self, labelling: str) -> pd.Series | None:
        for at, coded in enumerate(self.export.contents["coded"], 1):
            if coded["name"] == labelling and self._codes is not None:
                return as_text(pd.Series(pd.Categorical.from_codes(self._codes[:, at], coded["labels"])))
        return None

    def whole_labels(self, labelling: str) -> set[str]:
        """Those that still have all their rows."""
        if (labels := self.labels(labelling)) is None:
            return set()
        (exported,) = (coded["rows"] for coded in self.export.contents["coded"] if coded["name"] == labelling)
        counts = labels.value_counts(sort=False)
        return set(counts.index[counts == exported])

    def earlier_labels(self, column: dict[str, Any], now: pd.Series) -> pd.Series | None:
        """Without the codes, only categories that were renamed in place can be traced."""
        if (labels := self.labels(column["name"])) is not None:
            return labels
        exported = column.get("labels", ())
        if isinstance(now.dtype, pd.CategoricalDtype) and len(now.cat.categories) == len(exported):
            before = now.cat.rename_categories(exported)
            return as_text(before) if column_digest(before) == column["digest"] else None
        return None


def renames_between(old: pd.Series, new: pd.Series, whole: set[str] | None) -> dict[str, str]:
    """`whole` are the labels of which no row was left out, if some rows were.

    A subset's last few cells of one type, given another type that stays, are corrected: the types are not merged.
    """
    pairs, names = pd.DataFrame({"old": old, "new": new}).value_counts(), {}
    sizes, pairs = old.value_counts(), pairs[pairs > 0]
    for (before, after), count in pairs.items():
        if count >= RENAMED_SHARE * sizes[before] and (before, before) not in pairs.index:
            names[before] = after
    staying = set(old.cat.categories) - names.keys()
    return {
        before: after
        for before, after in sorted(names.items())
        if whole is None or before in whole or after not in staying
    }


def renamed_headings(
    exported: list[str], now: list[str], values: Array, leading: pd.Series | None
) -> dict[str, str] | None:
    """The new names of a matrix's columns, if they are still in their places. `leading` is each row's largest."""
    if len(now) != len(exported):
        return None
    names = {before: after for before, after in zip(exported, now, strict=True) if before != after}
    if set(exported).isdisjoint(names.values()):
        return names
    # Either the columns were moved, or their names were swapped.
    if leading is None:
        return None
    largest = values.argmax(axis=1)
    in_place, by_name = (
        (np.array(labels, object)[largest] == leading.to_numpy(object)).sum() for labels in (exported, now)
    )
    return names if in_place > by_name else None
