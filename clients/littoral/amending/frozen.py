"""New names in a frozen model."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from littoral.amending.parts import Parts
from littoral.amending.renaming import Renaming, rename, renaming_of
from littoral.store.dataset import Array
from littoral.store.meanings import MODEL, Model
from littoral.store.output import Output
from littoral.store.templates import meaning_of, with_texts

# A model that cannot hold the new names itself carries them in these arrays, for the worker to apply to its output.
LABELLING, OLD, NEW, SUFFIX = "renamed.labelling", "renamed.old", "renamed.new", "renamed.suffix"


def carries_names(model: Mapping[str, Array]) -> bool:
    """For a spot model, this means that some of its states were merged."""
    return OLD in model


def renamed_arrays(model: Mapping[str, Array], meaning: Model, renaming: Renaming) -> dict[str, Array]:
    """The arrays that change."""
    names = {name: model[name].tolist() for name, own in meaning.arrays.items() if own == renaming.labelling}
    renamed = {name: np.array(list(map(renaming, labels)), str) for name, labels in names.items()}
    if meaning.gives != renaming.labelling:
        return renamed
    labels: list[str] = next(iter(names.values()), [])
    if names and not carries_names(model) and (meaning.pools or not renaming.among(labels).merged):
        if meaning.classes in model:
            classes = model[meaning.classes].tolist()
            known = dict(zip(labels, classes, strict=True))
            moved = [known.get(renaming.moved.get(label, ""), own) for label, own in zip(labels, classes, strict=True)]
            renamed[meaning.classes] = np.array(moved, str)
        return renamed
    earlier, suffixes = (_carried(model, name) for name in (NEW, SUFFIX))
    now = {old: earlier.get(old, old) for old in sorted({*earlier, *renaming.names, *renaming.merged})}
    return {
        LABELLING: np.array(renaming.labelling),
        OLD: np.array([*now], str),
        NEW: np.array(list(map(renaming, now.values())), str),
        SUFFIX: np.array([renaming.suffixes.get(name, "") + suffixes.get(old, "") for old, name in now.items()], str),
    }


def with_carried_names(model: dict[str, Array], output: Output, parts: Parts) -> Output:
    """The output of a frozen model, under the names that it carries. `parts` has the data's columns."""
    labelling = str(model[LABELLING])
    if not any(name == labelling for _, name in output.names):
        return output
    parts.add_output(output)
    renaming = replace(renaming_of(parts, labelling, _carried(model, NEW)), earlier_suffixes=_carried(model, SUFFIX))
    rename(parts, renaming)
    # Only the model's own outputs: the user's corrections already have their new names.
    output = with_texts(parts.applied_to(output, output.names), renaming.sentence)
    meaning = meaning_of(output, MODEL, MODEL)
    if isinstance(meaning, Model) and meaning.count in output.facts:
        fewer = len(renaming.labels) - len(renaming.parts_of)
        output = replace(output, facts=output.facts | {meaning.count: int(output.facts[meaning.count]) - fewer})
    carried = {name: model[name] for name in (LABELLING, OLD, NEW, SUFFIX)}
    return replace(output, model=output.model and output.model | carried)


def _carried(model: Mapping[str, Array], name: str) -> dict[str, str]:
    return dict(zip(model[OLD].tolist(), model[name].tolist(), strict=True)) if carries_names(model) else {}
