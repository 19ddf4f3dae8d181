"""Give some rows other labels, and bring up to date or drop whatever depends on them."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from littoral.amending.counting import counted_from, recount
from littoral.amending.parts import Parts
from littoral.amending.pooling import spare_last
from littoral.curation import as_text
from littoral.curation.attaching import overlaid
from littoral.store.meanings import UNKNOWN, Detail, Matrix
from littoral.store.placeholders import mention
from littoral.store.supersession import Name
from littoral.store.templates import by_plain_text, mapped


def differs(old: pd.Series, new: pd.Series) -> pd.Series:
    """Two empty values are the same."""
    if old.dtype.kind in "iuf" and new.dtype.kind in "iuf":
        return ((new != old).fillna(True) & ~(old.isna() & new.isna())).astype(bool)
    old, new = as_text(old), as_text(new)
    return (new.cat.codes != old.cat.set_categories(new.cat.categories).cat.codes) | (old.isna() != new.isna())


def correct(parts: Parts, column: str, new: pd.Series, how: Literal["replaced", "divided"] = "replaced") -> pd.Series:
    """`new` is the whole column. Returns which rows changed. A label that is only divided keeps its class."""
    name: Name = ("column", column)
    old, meaning = parts[name], parts.meanings[name]
    if new.dtype.kind == "O":
        new = mapped(as_text(new), by_plain_text(meaning.templates.get("", ())))
        new = new.cat.set_categories(spare_last(new.cat.remove_unused_categories().cat.categories))
    is_changed = differs(old, new)
    parts.put(name, new)
    if not is_changed.any():
        return is_changed
    for detail, each in parts.details(column):
        if each.role == "status":
            # A label that is only changed keeps its flag, such as that of a likely doublet.
            had_none = old.isna() | (old == UNKNOWN)
            parts.put(detail, marked_ok(parts[detail], is_changed & had_none & new.notna() & (new != UNKNOWN)))
        elif each.role in ("runner_up", "level") or (each.role == "score" and how == "replaced"):
            parts.put(detail, parts[detail].mask(is_changed))
        elif each.role == "class" and how == "replaced":
            known = classes_of(parts[detail], as_text(old))
            labels = as_text(new).where(is_changed & (new != UNKNOWN))
            classes = {label: known.get(label, mention(column, label)) for label in labels.dropna().unique()}
            parts.put(detail, with_values(parts[detail].mask(is_changed & new.isna()), labels, classes))
    is_labels = old.dtype.kind == "O"
    outdate(parts, column, set(as_text(old).cat.categories) - set(as_text(new).cat.categories) if is_labels else set())
    return is_changed


def outdate(parts: Parts, labelling: str, lost: set[str]) -> None:
    """After its values changed otherwise than by name. `lost` are the labels that it no longer has."""
    for name, meaning in list(parts.meanings.items()):
        if isinstance(meaning, Matrix) and labelling in meaning.labellings and not meaning.of:
            parts.drop(name)
    for name, meaning in parts.tables():
        if labelling in counted_from(meaning) and (meaning.is_counted or not lost):
            recount(parts, name, meaning)
        elif labelling not in {*meaning.labellings, *(meaning.derived_from or ())} or meaning.basis == "input":
            continue
        elif meaning.basis == "labels" and labelling not in meaning.opaque:
            table, own = parts[name], [key for key, each in meaning.label_columns.items() if each == labelling]
            if (is_lost := table[own].isin(lost).any(axis=1)).any():
                parts.put(name, table[~is_lost])
        elif lost or not (meaning.basis == "fit" and (meaning.headings or counted_from(meaning))):
            parts.drop(name)


def users_labels(parts: Parts, column: str) -> pd.Series | None:
    """The labels that the user gave to rows of an analysis's column. Missing for the other rows."""
    return next((parts.labels(name) for (_, name), _ in parts.details(column, "corrected")), None)


def record_as_users(parts: Parts, column: str, rows: pd.Series) -> None:
    """Keep these rows' labels beside the column, where they outlive it. A mere number means nothing in another fit."""
    labels, earlier = parts.labels(column), users_labels(parts, column)
    given = labels.where(rows & ~labels.isin(parts.numbered(column)))
    if rows.any() and (earlier is not None or given.notna().any()):
        name = next((name for name, _ in parts.details(column, "corrected")), free_name(parts, f"{column}_by_user"))
        given = given if earlier is None else overlaid(earlier.mask(rows), given)
        parts.put(name, given.cat.remove_unused_categories(), Detail(column, "corrected"))


def free_name(parts: Parts, column: str) -> Name:
    return free_name(parts, f"{column}_") if ("column", column) in parts else ("column", column)


def classes_of(classes: pd.Series, labels: pd.Series) -> dict[str, str]:
    """Each label's commonest class."""
    counts = pd.DataFrame({"label": labels, "class": classes}).value_counts().sort_values(kind="stable")
    return {label: own for label, own in counts[counts > 0].index if label != UNKNOWN}


def with_values(values: pd.Series, keys: pd.Series, new: Mapping[str, str]) -> pd.Series:
    """Rows whose key is in `new` get its value there."""
    if not new:
        return values
    categories = pd.Index(list(dict.fromkeys(new.values())), dtype=object)
    places = np.append(categories.get_indexer([new.get(key) for key in keys.cat.categories]), -1)
    given = pd.Series(pd.Categorical.from_codes(places[keys.cat.codes], categories), values.index)
    return overlaid(values, given).cat.remove_unused_categories()


def marked_ok(status: pd.Series, rows: pd.Series) -> pd.Series:
    status = status.astype("category")
    status = status if "ok" in status.cat.categories else status.cat.add_categories("ok")
    return status.mask(rows, "ok").cat.remove_unused_categories()
