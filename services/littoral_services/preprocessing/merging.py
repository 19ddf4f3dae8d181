"""Bring the labels that a subset changed back into the whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, takewhile

import numpy as np
import pandas as pd

from littoral.amending.correcting import differs, users_labels
from littoral.amending.parts import Parts, labellings_among
from littoral.amending.renaming import replayed
from littoral.curation import as_text
from littoral.store.meanings import UNKNOWN, Labelling
from littoral.store.output import Output
from littoral.store.supersession import amends
from littoral.store.templates import key_of, mapped
from littoral.store.view import SUBSET, View
from littoral.v1.curation_pb2 import MergeLabelsRequest
from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array
from littoral_services.runtime.context import Context
from littoral_services.shared import labellings
from littoral_services.shared.amending import Changes

MOST_PARENTS = 3


@dataclass(frozen=True)
class _Branch:
    """The whole or the part, since the last step that they share."""

    view: View
    shared: int
    column: str

    @cached_property
    def parts(self) -> Parts:
        return Parts.of_view(self.view)

    @cached_property
    def at_fork(self) -> View:
        return View(self.view.history[: self.shared])

    @property
    def knows_fork(self) -> bool:
        """An export holds each column only as it last was."""
        name, history = ("column", self.column), self.view.history
        is_folded = any(step.edited_from or name in step.stored.amendment.edited for step in history)
        return bool(self.shared) and not is_folded and self.column in self.at_fork.column_names

    @property
    def is_refitted(self) -> bool:
        """Whether an analysis has written the column afresh."""
        owner = self.view.authors(("column", self.column))[0]
        return labellings.is_analysis(owner) and owner.id in [step.id for step in self.view.history[self.shared :]]

    def labels_at_fork(self, ids: pd.Index) -> pd.Series:
        return _at(labellings.column_of(self.at_fork, self.column), self.at_fork.ids.get_indexer(ids))


def merge_labels(request: MergeLabelsRequest, context: Context) -> Output:
    view, part = context.open(request.source), context.open(request.part)
    pairs = zip(view.history, part.history, strict=False)
    shared = len(list(takewhile(lambda pair: pair[0].origin == pair[1].origin, pairs)))
    column = request.column or _newest_labelling(part)
    labels, into, rows = labellings.column_of(part, column), request.into or column, _places(part, view)
    whole, branch, changes = _Branch(view, shared, into), _Branch(part, shared, column), Changes(view)
    numbered, notes = _own_numbers(whole, branch), list[str]()
    by_user = users_labels(branch.parts, column)
    is_users = pd.Series(False, labels.index) if by_user is None else ~differs(by_user, labels) & by_user.notna()
    if into == column and into in view.column_names:
        labels, notes = _changed_labels(whole, branch, labels, rows, numbered, is_users)
    names = _new_names(whole, labels, rows, numbered, request.prefix, branch.is_refitted)
    places = pd.Index(rows).get_indexer(np.arange(len(view.ids)))
    is_finer = set(labels.dropna().unique()) <= numbered | {UNKNOWN} and not branch.is_refitted
    values = _at(mapped(labels, lambda label: names.get(label, label)), places)
    is_changed = changes.set_column(into, values, "divided" if is_finer else "replaced")
    changes.record_as_users(into, is_changed & np.append(is_users, False)[places])
    changes.add_numbered(into, [names.get(label, label) for label in sorted(numbered)])

    if into in view.column_names:
        notes.insert(
            0, f"{is_changed.sum():,} rows have another {into}. Those that the part did not change keep theirs."
        )
    methods = " ".join(
        filter(
            None,
            (
                step.stored.method
                for step in part.steps[1:]
                if step.origin not in {each.origin for each in view.history}
            ),
        )
    )
    method = f"A subset was analysed on its own, and its {column} was merged back into the whole."
    method += f" For that subset alone: {methods}" * bool(methods)
    return replace(changes.output(*notes, method=method), facts={"rows_labelled": int(values.count())})


def _changed_labels(
    whole: _Branch, part: _Branch, labels: pd.Series, rows: Array, numbered: set[str], is_users: pd.Series
) -> tuple[pd.Series, list[str]]:
    """The part's labels where it changed them, under any names that the whole has given since; and notes."""
    now, ids = _at(whole.parts.labels(whole.column), rows), part.view.ids
    witness = next((each for each in (part, whole) if each.knows_fork), None)
    renames = [] if whole.is_refitted else _renames_since(whole, part, witness)
    renamed = mapped(labels, lambda label: label if label in numbered else replayed(renames, label))
    by_user = users_labels(whole.parts, whole.column)
    is_corrected = pd.Series(False, now.index) if by_user is None else _at(by_user, rows).notna()
    if witness:
        before = witness.labels_at_fork(ids)
        is_changed = differs(before, labels) | labels.isin(numbered)
        is_corrected &= differs(mapped(before, lambda label: replayed(renames, label)), now)
    else:
        divided = [step.parameters.get("label") for step in whole.view.history[whole.shared :]]
        is_changed = (differs(renamed, now) & ~renamed.isin(divided)) | labels.isin(numbered)
    is_spared = is_changed & is_corrected & ~is_users & differs(renamed, now) & labels.notna()
    note = f"{is_spared.sum():,} rows keep the label that you gave them in the whole, though the part has another."
    return renamed.where(is_changed & ~is_spared).cat.remove_unused_categories(), [note] * bool(is_spared.any())


def _renames_since(whole: _Branch, part: _Branch, witness: _Branch | None) -> Sequence[Mapping[str, str]]:
    own, theirs = (each.parts.renames(each.column) for each in (whole, part))
    earlier = Parts.of_view(witness.at_fork).renames(whole.column) if witness else theirs
    return own[len(list(takewhile(lambda pair: pair[0] == pair[1], zip(own, earlier, strict=False)))) :]


def _own_numbers(whole: _Branch, part: _Branch) -> set[str]:
    """The part's labels that only number groups which it found itself."""
    numbered = part.parts.numbered(part.column)
    if part.is_refitted:
        return set() if _have_one_model(whole, part) else numbered
    if not any(step.kind in ("subcluster", "merge_labels") for step in part.view.history[part.shared :]):
        return set()
    witness = next((each for each in (part, replace(whole, column=part.column)) if each.knows_fork), None)
    return numbered - (Parts.of_view(witness.at_fork) if witness else whole.parts).numbered(part.column)


def _have_one_model(whole: _Branch, part: _Branch) -> bool:
    if whole.column not in whole.view.column_names:
        return False
    one, other = (each.view.authors(("column", each.column))[0].stored for each in (whole, part))
    return labellings.have_same_weights(one, other)


def _new_names(
    whole: _Branch, labels: pd.Series, rows: Array, numbered: set[str], prefix: str, is_refitted: bool
) -> dict[str, str]:
    """Numbered labels must not fall together with the whole's, or with another part's."""
    used, taken, parent = [label for label in labels.dropna().unique() if label != UNKNOWN], set[str](), ""
    if whole.column in whole.view.column_names:
        earlier = whole.parts.labels(whole.column)
        taken = set(earlier.drop(rows[labels.notna()]).dropna().unique())
        parents = sorted(earlier.iloc[rows].dropna().unique())
        parent = (" + ".join(parents) if 0 < len(parents) <= MOST_PARENTS else "subset") * is_refitted
    own = [label for label in used if label in numbered]
    if prefix:
        if clashes := [prefix + label for label in own if prefix + label in taken]:
            raise InputError(
                "LABEL_TAKEN",
                f"Other rows are already {clashes[0]!r}, from another fit. Give this part another prefix.",
            )
        return {label: prefix + label for label in used}
    starts = (f"{parent or 'subset'} ({place}): " if place > 1 else f"{parent}: " * bool(parent) for place in count(1))
    start = next(start for start in starts if taken.isdisjoint(start + label for label in own))
    return {label: start + label for label in own}


def _at(values: pd.Series, places: Array) -> pd.Series:
    """Missing at -1."""
    return pd.Series(as_text(values).array.take(places, allow_fill=True))


def _newest_labelling(part: View) -> str:
    for step in reversed(part.steps):
        if step.kind == SUBSET or step.stored.has_dataset:
            break
        stored = step.stored
        declared = [
            name for name in stored.column_names if isinstance(stored.meanings.get(key_of("column", name)), Labelling)
        ]
        amended = [name for name in labellings_among(stored.reads) if name in part.column_names and amends(step.kind)]
        if found := [*amended, *declared]:
            return found[0]
    raise InputError("NO_LABELS", "No step gave the part new labels. Analyse it first, or give column.")


def _places(part: View, whole: View) -> Array:
    """Each of the part's rows in the whole. Barcodes repeat between slides, so its section must agree too."""
    rows = whole.ids.get_indexer(part.ids)
    sections = whole.dataset.rows["section"].cat.categories.get_indexer(part.dataset.rows["section"].cat.categories)
    is_alien = (rows < 0) | (whole.section_codes[rows] != sections[part.section_codes])
    if is_alien.any():
        raise InputError(
            "NOT_A_SUBSET",
            f"{is_alien.sum():,} of the part's {len(rows):,} rows, such as {part.ids[is_alien][0]}, are not in the "
            "source, or not in the same section. Give the whole as source, and a result on some of its rows as part.",
        )
    return np.asarray(rows)
