"""What a step that amends rewrites and drops, as its output."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from littoral.amending.correcting import correct, record_as_users
from littoral.amending.frozen import renamed_arrays
from littoral.amending.parts import Parts, dropped_note, labellings_among, name_of
from littoral.amending.renaming import Renaming, rename, renaming_of
from littoral.curation.attaching import overlaid
from littoral.readers.files import some
from littoral.store.meanings import MODEL, STATES, UNASSIGNED, UNKNOWN, Labelling
from littoral.store.output import Amendment, Chart, Output
from littoral.store.placeholders import plain
from littoral.store.supersession import Name
from littoral.store.templates import mapped
from littoral.store.view import View
from littoral_models.analytics.structure.composition import density_columns
from littoral_models.errors import InputError, unknown_name
from littoral_models.numerics.arrays import Array
from littoral_services.shared import labellings
from littoral_services.shared.extent import rows_extent
from littoral_services.shared.labellings import is_analysis
from littoral_services.shared.ranking import rank_again

MOST_DRAWN, MOST_LISTED = 8, 12


class Changes:
    def __init__(self, view: View) -> None:
        self.view, self.parts = view, Parts.of_view(view)
        self.labellings: list[str] = []
        self._outdated: list[str] = []  # those in which rows now have other labels, beyond a new name

    def output(self, *notes: str, method: str) -> Output:
        view, parts = self.view, self.parts
        # The labellings come first among the columns, and the rest keep their order.
        order = {name: at for at, name in enumerate(dict.fromkeys([*self.labellings, *view.column_names]))}
        parts.changed = dict(sorted(parts.changed.items(), key=lambda item: order.get(item[0][1], len(order))))
        is_placed = view.dataset.positions is not None
        return replace(
            parts.applied_to(Output()),
            notes=(*notes, *dropped_note(parts.dropped), *self._earlier_columns_note()),
            method=method,
            charts=tuple(map(self._map_of, self.labellings[:MOST_DRAWN])) if is_placed else (),
            reads=frozenset(map(name_of, self.labellings)),
            amendment=Amendment(frozenset(parts.dropped)),
        )

    def _earlier_columns_note(self) -> list[str]:
        readers = [
            step.stored
            for step in self.view.steps
            if is_analysis(step) and set(self._outdated) & set(labellings_among(step.stored.reads))
        ]
        columns = [stored.added_columns[0] for stored in readers if stored.added_columns]
        note = f"These were found from the earlier labels, and stay until you run them again: {', '.join(columns)}."
        return [note] * bool(columns)

    def _map_of(self, labelling: str) -> Chart:
        """An earlier step's map of the labelling, or else a plain one."""
        charts = (chart for step in self.view.steps for chart in step.stored.charts)
        own = Chart("map", labelling, labelling)
        return next((chart for chart in charts if (chart.kind, chart.source) == ("map", labelling)), own)

    def set_column(self, column: str, values: pd.Series, how: Literal["replaced", "divided"] = "replaced") -> pd.Series:
        """Rows with no new value keep their old one. Returns which rows' values were overwritten or filled in."""
        name: Name = ("column", column)
        values = values.reset_index(drop=True)
        labellings.require_changeable(column)
        if not column.strip() or column == STATES:
            raise InputError("BAD_OPTION", f"A column cannot be named {column!r}. Choose another name.")
        self.labellings.append(column)
        if name not in self.parts:
            self.parts.put(name, values)
            return values.notna()
        old = self.parts[name]
        old = mapped(old, plain) if self.parts.meanings[name].templates else old
        is_changed = correct(self.parts, column, overlaid(old, values), how)
        self._outdated += [column] * bool(is_changed.any())
        if old.dtype.kind == "O" and not set(self.parts[name][is_changed].unique()) <= set(old.unique()):
            rank_again(self.view, self.parts, column)
        return is_changed

    def record_as_users(self, column: str, rows: pd.Series) -> None:
        """A column that no analysis wrote is all the user's, and needs no record."""
        name: Name = ("column", column)
        is_found = column in self.view.column_names and is_analysis(self.view.authors(name)[0])
        if is_found and isinstance(self.parts.meanings[name], Labelling) and self.parts[name].dtype.kind == "O":
            record_as_users(self.parts, column, rows)

    def add_numbered(self, column: str, labels: list[str]) -> None:
        name: Name = ("column", column)
        if labels and isinstance(meaning := self.parts.meanings[name], Labelling):
            self.parts.put(name, self.parts[name], replace(meaning, numbered=sorted({*meaning.numbered, *labels})))

    def rename(self, labelling: str, given: Mapping[str, str]) -> Output:
        renaming = _checked(self.view, self.parts, labelling, given)
        rename(self.parts, renaming)
        self.labellings.append(labelling)
        if renaming.merged:
            self._outdated.append(labelling)
            rank_again(self.view, self.parts, labelling)
        is_found = is_analysis(self.view.authors(name_of(labelling))[0])
        note = "Merged labels keep their parts' confidences and genes of the model, and the checks of the largest part."
        output = self.output(*[note] * bool(renaming.merged and is_found), method=_method(renaming))
        templates = [template for step in self.view.steps for template in step.stored.templates]
        rewording = {old: new for old in templates if (new := renaming.sentence(old)) != old}
        amendment = replace(output.amendment, rewording=rewording, keeps_facts=not renaming.merged)
        return _with_models(replace(output, amendment=amendment), self.view, renaming)


def _with_models(output: Output, view: View, renaming: Renaming) -> Output:
    """The step holds the model that gives the labels. Those that only read them are amended where they are."""
    newest = {step.stored.model_meaning.gives: step.stored for step in view.steps if step.stored.model_meaning}
    for gives, stored in newest.items():
        if not (meaning := stored.model_meaning) or renaming.labelling not in meaning.labellings:
            continue
        arrays = renamed_arrays(model := stored.model(), meaning, renaming)
        if gives == renaming.labelling:
            output = replace(output, model=model | arrays, meanings={**output.meanings, MODEL: meaning})
        else:
            names = output.amendment.model_names | {gives: {name: each.tolist() for name, each in arrays.items()}}
            output = replace(output, amendment=replace(output.amendment, model_names=names))
    return output


def counts_table(view: View, labels: pd.Series, confidence: pd.Series | None, *, own_area: bool) -> pd.DataFrame:
    """A label's density is over its `own_area`, as for a zone, or else over its section's, as for a type."""
    sections = view.column("section")
    rows = pd.DataFrame({"section": sections.array, labels.name: labels.array})
    rows["confidence"] = np.nan if confidence is None else confidence.to_numpy()
    groups = rows.groupby(["section", labels.name], observed=True)["confidence"]
    table = groups.agg(cells="size", mean_confidence="mean").reset_index()
    table["share"] = table["cells"] / table.groupby("section", observed=True)["cells"].transform("sum")
    if (extent := rows_extent(view)) is None:
        return table

    def total(values: Array) -> Array:
        return np.asarray(pd.Series(values).groupby([rows["section"], rows[labels.name]], observed=True).sum())

    of_sections = np.bincount(view.section_codes, extent.areas)[table["section"].cat.codes]
    areas = total(extent.areas) if own_area else of_sections
    return table.assign(**density_columns(extent.cells_by(total), areas))


def _method(renaming: Renaming) -> str:
    parts = renaming.parts_of
    changes = [f"{' + '.join(old)} were merged as {new}" for new, old in parts.items() if len(old) > 1]
    if len(changes) > MOST_LISTED:
        changes = [f"{len(renaming.merged)} were merged into {len(changes)}"]
    if named := [new for new, old in parts.items() if len(old) == 1 and old != [new]]:
        changes.append(f"{'one was' if len(named) == 1 else f'{len(named)} were'} named {some(named)}")
    noun = "the states" if renaming.labelling == STATES else f"the labels of {renaming.labelling}"
    return f"After review of {noun}, {'; '.join(changes) or 'none was changed'}."


def _checked(view: View, parts: Parts, labelling: str, given: Mapping[str, str]) -> Renaming:
    labellings.require_changeable(labelling)
    labels, names = labellings.labels_of(view, labelling), {old: new.strip() for old, new in sorted(given.items())}
    for old, new in names.items():
        if old not in labels:
            raise unknown_name("state" if labelling == STATES else labelling.replace("_", " "), old, labels)
        if not new:
            spare = UNASSIGNED if labelling == STATES else UNKNOWN
            raise InputError("BAD_OPTION", f"The new name of {old!r} is empty. To drop it, name it {spare}.")
        if labelling == STATES and old == UNASSIGNED != new:
            raise InputError(
                "BAD_OPTION", f"{UNASSIGNED} is no state, but whatever the states leave. Add its markers and fit again."
            )
    return renaming_of(parts, labelling, names)
