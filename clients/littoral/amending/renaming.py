"""Give labels new names wherever an output declares them. Labels that get one name are merged."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from littoral.amending.correcting import classes_of, marked_ok, with_values
from littoral.amending.counting import counted_from, recount
from littoral.amending.parts import Parts, name_of
from littoral.amending.pooling import pooled_columns, pooled_rows, pools, spare_last
from littoral.curation import as_text
from littoral.store.meanings import STATES, UNASSIGNED, UNKNOWN, Detail, Labelling, Matrix, Meaning, Table
from littoral.store.output import beside
from littoral.store.placeholders import OPEN, is_template, mention, mentioned, plain, rewritten
from littoral.store.supersession import Name
from littoral.store.templates import mapped, texts_in

TINY = 1e-9  # the size of a label that no row has


@dataclass(frozen=True)
class Renaming:
    labelling: str
    labels: tuple[str, ...]
    names: Mapping[str, str]  # for those that change
    numbered: frozenset[str] = frozenset()
    earlier_suffixes: Mapping[str, str] = field(default_factory=dict)  # where this stands for several renamings

    def __call__(self, label: Any) -> Any:
        """A label that names another, as a clone its patient, is known by its plain text."""
        return self.names.get(plain(label) if is_template(label) else label, label)

    @cached_property
    def parts_of(self) -> dict[str, list[str]]:
        """The old labels of each new one."""
        parts: dict[str, list[str]] = {}
        for label in self.labels:
            parts.setdefault(self(label), []).append(label)
        return parts

    @cached_property
    def merged(self) -> set[str]:
        return {label for parts in self.parts_of.values() if len(parts) > 1 for label in parts}

    @cached_property
    def suffixes(self) -> Mapping[str, str]:
        """What tells a merged label from the other parts of the new one."""
        if self.earlier_suffixes and all(map(self.earlier_suffixes.get, self.merged)):
            return self.earlier_suffixes
        places = (enumerate(parts, 1) for parts in self.parts_of.values() if len(parts) > 1)
        return {label: f".{place}" for each in places for place, label in each}

    @cached_property
    def moved(self) -> dict[str, str]:
        """Labels that take the name, and so the broader class, of another."""
        named = set(self.labels) - self.numbered - {UNKNOWN}
        return {old: new for old, new in self.names.items() if new != old and new in named}

    def among(self, labels: Iterable[Any]) -> "Renaming":
        """For a part that may hold labels which no row has."""
        return replace(self, labels=tuple(dict.fromkeys([*self.labels, *labels])))

    def text(self, text: Any) -> Any:
        if not is_template(text):
            return text
        return rewritten(text, self.labelling, lambda label: mention(self.labelling, self(label)))

    def label(self, text: Any) -> Any:
        """In a place that holds this labelling's labels, or names made of them."""
        return self.text(self(text)) if self(text) is text else self(text)

    def part(self, text: Any) -> Any:
        """For names that must stay apart: the parts of zone_2 become those of NEW.2."""
        if not is_template(text):
            return text
        return rewritten(
            text, self.labelling, lambda old: mention(self.labelling, self(old)) + self.suffixes.get(old, "")
        )

    def sentence(self, text: Any) -> Any:
        """In a note, a label that was merged becomes "part of" the new one."""
        if not is_template(text):
            return text
        new = rewritten(
            text, self.labelling, lambda old: "part of " * (old in self.merged) + mention(self.labelling, self(old))
        )
        return re.sub(f"(part of )+(?={OPEN})", "part of ", new)

    def names_merged(self, text: Any) -> bool:
        return any(own == self.labelling and label in self.merged for own, label in mentioned(text))


def replayed(renames: Iterable[Mapping[str, str]], label: str) -> str:
    for names in renames:
        label = names.get(label, label)
    return label


def renaming_of(parts: Parts, labelling: str, names: Mapping[str, str]) -> Renaming:
    labels = parts[name_of(STATES)].columns if labelling == STATES else parts.labels(labelling).cat.categories
    qualifiers = {each.qualifier for each in parts.meanings.values() if isinstance(each, Labelling)} - {""}
    qualified = {old + each: new + each for each in sorted(qualifiers) for old, new in names.items()}
    names = {**{old: new for old, new in qualified.items() if old not in labels}, **names}
    return Renaming(labelling, tuple(labels), names, frozenset(parts.numbered(labelling)))


def rename(parts: Parts, renaming: Renaming) -> None:
    labelling, own = renaming.labelling, name_of(renaming.labelling)
    old = parts[own] if labelling == STATES else parts.labels(labelling)
    sizes = (old.sum() if labelling == STATES else old.value_counts()).astype(float) + TINY
    # A wide table's weights may come from another table, whose rows are about to be pooled.
    for name, meaning in sorted(parts.meanings.items(), key=lambda item: not getattr(item[1], "headings", None)):
        is_held = labelling in meaning.labellings or name == own
        is_derived = isinstance(meaning, Table) and labelling in (meaning.derived_from or ())
        if name[0] == "column":
            if is_held:
                _rename_column(parts, name, meaning, renaming, old)
        elif labelling in meaning.opaque or (is_derived and renaming.merged and not is_held):
            parts.drop(name)
        elif is_held:
            if isinstance(meaning, Table):
                new = _table(parts, parts[name], meaning, renaming, sizes)
            else:
                assert isinstance(meaning, Matrix)
                new = _matrix(parts[name], meaning, renaming, sizes)
            if new is None:
                parts.drop(name)
            else:
                parts.put(name, new)
    parts.put(own, parts[own], _with_record(parts.meanings[own], renaming))
    for name, meaning in parts.tables() if renaming.merged else ():
        if counted_from(meaning) and labelling in meaning.labellings:
            recount(parts, name, meaning)


def _with_record(meaning: Meaning, renaming: Renaming) -> Meaning:
    if isinstance(meaning, Labelling):
        meaning = replace(meaning, numbered=[label for label in meaning.numbered if label in renaming.parts_of])
    if isinstance(meaning, Labelling | Matrix):
        return replace(meaning, renames=[*meaning.renames, dict(renaming.names)])
    return meaning


def _rename_column(parts: Parts, name: Name, meaning: Meaning, renaming: Renaming, old: pd.Series) -> None:
    values = new = parts[name]
    role = meaning.role if isinstance(meaning, Detail) and meaning.of == renaming.labelling else "level"
    if name == name_of(renaming.labelling):
        labels = as_text(values)
        new = mapped(labels, renaming, spare_last(list(map(renaming, labels.cat.categories))))
    elif role in ("labels", "corrected"):
        new = mapped(values, renaming)
    elif role == "runner_up":
        order = spare_last(list(renaming.parts_of))
        new = mapped(as_text(values), renaming, order)
        new = new.mask(new.cat.codes == mapped(old, renaming, order).cat.codes)
    elif role == "status" and renaming(UNKNOWN) != UNKNOWN:
        new = marked_ok(values, old == UNKNOWN)
    elif role == "class":
        new = _classes(values, old, renaming)
    elif role == "level":
        new = mapped(values, renaming.part)
    # Confidences go with their labels into the step's own table.
    if new is not values or role in ("score", "status"):
        parts.put(name, new)


def _classes(classes: pd.Series, labels: pd.Series, renaming: Renaming) -> pd.Series:
    """A cluster of no known class becomes its own, once it has a name."""
    known = classes_of(classes, labels)
    moved = {old: known[new] for old, new in renaming.moved.items() if new in known}
    named = {old: mention(renaming.labelling, renaming(old)) for old in renaming.numbered}
    named = {old: new for old, new in named.items() if renaming(old) not in {*renaming.numbered, UNKNOWN}}
    new = with_values(mapped(classes, renaming.text), labels.where(classes == UNKNOWN), named)
    return with_values(new, labels, moved)


def _matrix(matrix: pd.DataFrame, meaning: Matrix, renaming: Renaming, weights: pd.Series) -> pd.DataFrame | None:
    if meaning.of != renaming.labelling:
        labels = list(map(renaming.text, matrix.columns))
        is_lost = any(map(renaming.names_merged, matrix.columns)) or len(set(map(plain, labels))) < len(labels)
        return None if is_lost else matrix.set_axis(labels, axis=1)
    renaming = renaming.among(matrix.columns)
    if meaning.pool and meaning.pool.how == "parts":
        parts = (each if is_template(each) else mention(meaning.of, each) for each in matrix.columns)
        return matrix.set_axis(list(map(renaming.part, parts)), axis=1)
    # A sum of labels goes when one of them is merged.
    matrix = matrix.loc[:, [not renaming.names_merged(label) for label in matrix.columns]]
    labels = list(map(renaming.label, matrix.columns))
    if len(set(labels)) == len(labels):
        return matrix.set_axis(labels, axis=1) if labels else None
    own_weights = weights.reindex(matrix.columns).fillna(TINY).to_numpy()
    return pooled_columns(matrix, labels, meaning.pool, own_weights) if meaning.pool else None


def _table(
    parts: Parts, table: pd.DataFrame, meaning: Table, renaming: Renaming, sizes: pd.Series
) -> pd.DataFrame | None:
    """None if it cannot be carried."""
    if meaning.headings and meaning.headings.of == renaming.labelling:
        return _wide_table(parts, table, meaning, renaming, sizes)
    own = [name for name, labelling in meaning.label_columns.items() if labelling == renaming.labelling]
    apart = [name for name, rule in meaning.rules.items() if rule.how == "parts"]
    others = [name for name in meaning.templates if name in table and name not in (*own, *apart)]
    held = {plain(label) for name in own for label in texts_in(table[name]) if isinstance(label, str)}
    renaming, is_pooled = renaming.among(sorted(held)), pools(meaning, renaming.labelling)
    if renaming.merged and not (meaning.is_counted or apart or meaning.basis in ("labels", "input")):
        in_text = any(renaming.names_merged(text) for name in others for text in texts_in(table[name]))
        is_outdated = meaning.basis != "fit" or held & renaming.merged
        if in_text or (is_outdated and not is_pooled):
            return None
        for name in own:
            table = table[~table[name].isin(list(filter(renaming.names_merged, texts_in(table[name]))))]
        if held and table.empty:
            return None
    changes = dict.fromkeys(others, renaming.text) | dict.fromkeys(apart, renaming.part)
    changes |= dict.fromkeys(own, renaming.label)
    new = table.assign(**{name: mapped(table[name], change) for name, change in changes.items()})
    if not (is_pooled and held & renaming.merged) or meaning.is_counted:
        return new
    new = pooled_rows(new, meaning, sizes.reindex(table[own[0]].astype(object)).fillna(TINY).to_numpy())
    return new[new[own[0]] != UNASSIGNED] if (meaning.basis, renaming.labelling) == ("labels", STATES) else new


def _wide_table(
    parts: Parts, table: pd.DataFrame, meaning: Table, renaming: Renaming, sizes: pd.Series
) -> pd.DataFrame | None:
    headings, fixed = meaning.headings, max(1, len(meaning.columns))
    assert headings is not None
    if headings.pool and len(headings.pool.of) == 2 and ("table", headings.pool.of[1]) in parts:
        weighing = parts["table", headings.pool.of[1]]
        sizes = sizes * weighing.set_index(weighing.columns[0])[headings.pool.of[0]].reindex(sizes.index).fillna(1)
    if (wide := _matrix(table.iloc[:, fixed:], headings, renaming, sizes)) is None:
        return None
    return beside(table.iloc[:, :fixed], wide)
