"""Find a labelling by its labels. A labelling is a column, or the states of the proportions."""

from collections.abc import Collection, Iterator

import pandas as pd

from littoral.curation import as_text
from littoral.store.meanings import STATES, Detail
from littoral.store.stored import Stored
from littoral.store.supersession import amends
from littoral.store.templates import key_of
from littoral.store.view import Step, View
from littoral_models.errors import InputError, unknown_name

# The readers set these, and analyses take them from the data itself.
FIXED_COLUMNS = ("section", "original_id", "in_tissue", "control_counts")
MOST_LABELS = 10_000


def is_analysis(step: Step) -> bool:
    return not (step.stored.has_dataset or amends(step.kind))


def have_same_weights(one: Stored, other: Stored) -> bool:
    """Whether one model made both. Renaming labels changes no weight."""
    if not (one.has_model and other.has_model):
        return False
    own, theirs = ({name: it for name, it in each.model().items() if it.dtype.kind != "U"} for each in (one, other))
    return own.keys() == theirs.keys() and all(own[name].tobytes() == theirs[name].tobytes() for name in own)


def labels_of(view: View, labelling: str) -> list[str]:
    if labelling == STATES and STATES in view.matrix_names:
        return list(view.matrix_names[STATES].contents["matrices"][STATES])
    return list(column_of(view, labelling).cat.categories)


def column_of(view: View, column: str) -> pd.Series:
    """By position, with text for labels."""
    if column not in view.column_names:
        raise unknown_name("column", column, view.column_names)
    values = view.column_names[column].column(column)
    if (labels := values.nunique()) > MOST_LABELS:
        raise InputError("TOO_MANY_LABELS", f"{column} has {labels:,} values. Choose a column of labels.")
    return as_text(values)


def label_columns(step: Step) -> Iterator[tuple[str, pd.Series]]:
    """Without those that only go with another, as cell_type_runner_up does. A broader class stands on its own."""
    for name in step.stored.column_names:
        meaning = step.stored.meanings.get(key_of("column", name))
        is_detail = isinstance(meaning, Detail) and meaning.role != "class"
        if not is_detail and name not in FIXED_COLUMNS[1:] and (values := step.stored.column(name)).dtype.kind in "Ob":
            yield name, values


def all_labellings(view: View) -> dict[str, set[str]]:
    """Without the labels that a column only repeats from another, as cell_lineage does a type of no known lineage."""
    found = {STATES: set(labels_of(view, STATES))} if STATES in view.matrix_names else {}
    classes = {}
    for step in view.steps:
        for name, values in label_columns(step):
            if len(labels := values.dropna().unique()) <= MOST_LABELS:
                found[name] = set(map(str, labels))
                if isinstance(meaning := step.stored.meanings.get(key_of("column", name)), Detail):
                    classes[name] = meaning.of
    return found | {name: found[name] - found.get(finer, set()) for name, finer in classes.items()}


def labelling_with(labels: Collection[str], labellings: dict[str, set[str]], remedy: str = "Give column") -> str:
    """The only one that has them all."""
    fitting = [name for name, own in labellings.items() if own.issuperset(labels)]
    if len(fitting) == 1:
        return fitting[0]
    listed = ", ".join(map(repr, sorted(labels)[:4]))
    if fitting:
        raise InputError("AMBIGUOUS_LABEL", f"{' and '.join(fitting)} each have {listed}. {remedy} to choose one.")
    known = set[str]().union(*labellings.values())
    if missing := sorted(set(labels) - known):
        raise unknown_name("label", missing[0], sorted(known))
    raise InputError("UNKNOWN_NAME", f"No one labelling has all of {listed}. Change one labelling at a time.")


def require_changeable(column: str) -> None:
    if column in FIXED_COLUMNS:
        raise InputError(
            "FIXED_COLUMN", f"{column} is set when the data are read. Change it in the sample sheet or the data."
        )
