"""What a user said of the labels holds for every later analysis: a frozen model's names, and their own corrections."""

from dataclasses import replace

import pandas as pd

from littoral.amending.correcting import correct, free_name, users_labels
from littoral.amending.frozen import LABELLING, NEW, OLD, SUFFIX, with_carried_names
from littoral.amending.parts import Parts, dropped_note
from littoral.curation.attaching import overlaid
from littoral.store.meanings import Detail, Labelling
from littoral.store.output import Output
from littoral.store.supersession import Footprint, Name, authors_of
from littoral.store.templates import meaning_of
from littoral.store.view import View
from littoral_models.model_files import ModelArrays
from littoral_models.numerics.arrays import Arrays
from littoral_services.shared.labellings import is_analysis

MOST_CORRECTED = 0.5  # of the rows. Beyond that they are a labelling of their own, which would undo the rerun.


def with_names_of(model: Arrays, output: Output, view: View) -> Output:
    stored = ModelArrays(model, str(model["kind"]))
    stored.text(LABELLING)
    for name in (NEW, SUFFIX):
        stored.text(name, len(stored.text(OLD, None)))
    return with_carried_names(model, output, _columns_of(view))


def with_users_labels(view: View, kind: str, output: Output, reads: frozenset[Name]) -> Output:
    """The user's labels are laid over those that the analysis found, and none is lost with what it supersedes."""
    written = [name for slot, name in sorted(output.names) if isinstance(meaning_of(output, slot, name), Labelling)]
    parts = _columns_of(view)
    kept = [name for name, each in parts.meanings.items() if getattr(each, "role", "") in ("corrected", "uploaded")]
    if not kept and not any(column in view.column_names for column in written):
        return output
    chain = [*(step.footprint for step in view.history), Footprint(kind, output.names, reads)]
    for name in set(kept).difference(authors_of(chain)):
        parts.put(name, parts[name])
    notes = [note for column in written for note in _set_aside(view, parts, column)]
    parts.add_output(output)
    for column in written:
        if (own := users_labels(parts, column)) is None or not own.count():
            continue
        ((_, record), _), *_ = parts.details(column, "corrected")
        if own.count() > MOST_CORRECTED * len(own):
            notes.append(f"You labelled most rows of {column} yourself. Those labels are now in {record}.")
            continue
        correct(parts, column, overlaid(parts.labels(column), own))
        notes.append(f"{own.count():,} rows keep the {column} that you gave them, as {record} shows.")
    notes += dropped_note(parts.dropped, "your labels contradict them")
    return replace(parts.applied_to(output), notes=(*output.notes, *notes))


def _columns_of(view: View) -> Parts:
    parts = Parts.of_view(view)
    parts.meanings = {name: meaning for name, meaning in parts.meanings.items() if name[0] == "column"}
    return parts


def _set_aside(view: View, parts: Parts, column: str) -> list[str]:
    """A column that no analysis wrote is the user's throughout."""
    name: Name = ("column", column)
    if name not in parts or is_analysis(owner := view.authors(name)[0]) or parts[name].isna().all():
        return []
    if owner.stored.has_dataset:
        parts.put(kept := free_name(parts, f"{column}_uploaded"), parts[name], Detail(column, "uploaded"))
        return [f"The data's own {column} is now in {kept[1]}."]
    labels: pd.Series = parts.labels(column)
    if (earlier := users_labels(parts, column)) is not None:
        labels = overlaid(earlier, labels)
    record = next((name for name, _ in parts.details(column, "corrected")), free_name(parts, f"{column}_by_user"))
    parts.put(record, labels, Detail(column, "corrected"))
    return []
