"""Change a labelling in a chain of results, and bring up to date or drop whatever depends on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from littoral.curation import as_text
from littoral.curation.attaching import overlaid
from littoral.readers.files import some
from littoral.store.output import Amendment, Chart, Output
from littoral.store.supersession import Name, names_of
from littoral.store.view import Step, View
from littoral.v1.jobs import JOBS
from littoral_models.atlas.lineages import LINEAGES
from littoral_models.errors import InputError, unknown_name
from littoral_services.shared import labellings
from littoral_services.shared.labellings import STATES, UNASSIGNED, UNKNOWN, is_analysis, name_of
from littoral_services.shared.renaming import MARKER_AUDIT, Renaming, marked_ok

SUBCLUSTER = "subcluster"
MOST_DRAWN, MOST_LISTED = 8, 12


@dataclass
class Changes:
    """What a step that amends rewrites and drops. Per-row parts are indexed by position."""

    view: View
    columns: dict[str, pd.Series] = field(default_factory=dict)
    matrices: dict[str, pd.DataFrame] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    drops: set[Name] = field(default_factory=set)
    labellings: list[str] = field(default_factory=list)

    def output(self, *notes: str, method: str) -> Output:
        output = Output(pd.DataFrame(self.columns) if self.columns else None, self.matrices, self.tables)
        is_placed = self.view.dataset.positions is not None
        drops = frozenset(self.drops - output.names)
        if drops:
            listed = ", ".join(sorted(name for _, name in drops))
            notes = (*notes, f"These outputs are now out of date, and only the earlier result keeps them: {listed}.")
        return replace(
            output,
            notes=notes,
            method=method,
            charts=tuple(map(self._map_of, self.labellings[:MOST_DRAWN])) if is_placed else (),
            reads=frozenset(map(name_of, self.labellings)),
            amendment=Amendment(drops),
        )

    def _map_of(self, labelling: str) -> Chart:
        """An earlier step's map of the labelling, or else a plain one."""
        charts = (chart for step in self.view.steps for chart in step.stored.charts)
        own = Chart("map", labelling, labelling)
        return next((chart for chart in charts if (chart.kind, chart.source) == ("map", labelling)), own)

    def take(self, before: Output, after: Output) -> None:
        """Record the matrices and tables that `after` replaced or dropped."""
        self.matrices |= {name: new for name, new in after.matrices.items() if new is not before.matrices[name]}
        self.tables |= {name: new for name, new in after.tables.items() if new is not before.tables[name]}
        self.drops |= before.names - after.names

    def drop_results(self, step: Step, renaming: Renaming) -> None:
        """Drop the outputs of a step that read the old labels. A fit keeps the tables that do not name them."""
        stored = step.stored
        tables = [
            name for name in stored.table_names if not stored.has_model or renaming.mentioned_in(stored.table(name))
        ]
        self.drops |= names_of((), _matrices_naming(step, renaming), tables)

    def set_column(self, column: str, values: pd.Series) -> int:
        """Rows with no new value keep their old one. Returns how many values were overwritten."""
        view, values = self.view, values.reset_index(drop=True)
        labellings.require_changeable(column)
        if not column.strip() or column == STATES:
            raise InputError("BAD_OPTION", f"A column cannot be named {column!r}. Choose another name.")
        self.labellings.append(column)
        if column not in view.column_names:
            self.columns[column] = values
            return 0
        old = view.column_names[column].column(column)
        new, labels = overlaid(old, values), []
        if new.dtype.kind == "O":
            labels = list(as_text(old).cat.categories)
            order = sorted(new.cat.remove_unused_categories().cat.categories, key=lambda label: label == UNKNOWN)
            is_changed = new.cat.codes != as_text(old).cat.set_categories(new.cat.categories).cat.codes
            new = new.cat.set_categories(order)
        else:
            is_changed = values.notna() & (new != old).fillna(True)
        self.columns[column] = new
        if is_changed.any():
            self._update_dependents(column, is_changed, Renaming(column, tuple(labels), dict.fromkeys(labels, "")))
        return int((is_changed & old.notna()).sum())

    def _update_dependents(self, column: str, is_changed: pd.Series, mentions: Renaming) -> None:
        view, new = self.view, self.columns[column]
        for step in _readers(view, column):
            self.drop_results(step, mentions)
        owner = view.authors(("column", column))[0]
        for name in owner.stored.column_names if is_analysis(owner) else ():
            values = owner.stored.column(name)
            if name == f"{column}_status":
                # A label that is only changed keeps its flag, such as that of a likely doublet.
                old = view.column_names[column].column(column)
                self.columns.setdefault(name, marked_ok(values, is_changed & (old.isna() | (old == UNKNOWN))))
            elif name in (f"{column}_confidence", f"{column}_runner_up") or name.startswith(f"{column}_level_"):
                self.columns.setdefault(name, values.mask(is_changed))
        for step in _defining_steps(view, column):
            for name in step.stored.table_names:
                table = step.stored.table(name)
                if name == f"{column}_counts":
                    confidence = self.columns.get(f"{column}_confidence")
                    self.tables[name] = counts_table(view.column("section"), new.rename(column), confidence)
                elif (key := mentions.key_of(table)) and "gene" in table:
                    if (is_gone := table[key].isin(set(mentions.labels) - set(new.dropna().unique()))).any():
                        self.tables[name] = table[~is_gone]
                elif mentions.mentioned_in(table) and not name.endswith(MARKER_AUDIT):
                    self.drops.add(("table", name))


def counts_table(sections: pd.Series, labels: pd.Series, confidence: pd.Series | None) -> pd.DataFrame:
    rows = pd.DataFrame({"section": sections.array, labels.name: labels.array})
    rows["confidence"] = np.nan if confidence is None else confidence.to_numpy()
    groups = rows.groupby(["section", labels.name], observed=True)["confidence"]
    table = groups.agg(cells="size", mean_confidence="mean").reset_index()
    return table.assign(share=table["cells"] / table.groupby("section", observed=True)["cells"].transform("sum"))


def rename_labelling(view: View, labelling: str, given: Mapping[str, str]) -> Output:
    renaming, changes = _checked(view, labelling, given), Changes(view, labellings=[labelling])
    owner, sections = view.authors(name_of(labelling))[0], view.column("section")
    model, rewording = None, dict[str, str]()
    if not is_analysis(owner) and labelling != STATES:
        changes.columns[labelling] = renaming.own_column(owner.stored.column(labelling))
    for step in _defining_steps(view, labelling):
        own, before = _with_other_names(renaming, view, step), _parts_of(view, step, renaming, step is owner)
        after = own.of_output(before, sections)
        changes.take(before, after)
        changes.columns |= {} if after.columns is None else dict(after.columns.items())
        model, rewording = model or after.model, rewording | _rewording(step, own)
    for step in _readers(view, labelling):
        own = _with_other_names(renaming, view, step)
        rewording |= _rewording(step, own)
        for name, values in labellings.label_columns(step):
            if not name.endswith("status") and values.isin(own.distinct).any() and not step.stored.has_model:
                changes.columns[name] = own.any_column(values)
        if own.merged or own.distinct != own.names:
            changes.drop_results(step, own)
            continue
        before = _parts_of(view, step, own, False)
        matrices = {name: own.any_matrix(matrix) for name, matrix in before.matrices.items()}
        changes.take(
            before, Output(None, matrices, {name: own.any_table(each) for name, each in before.tables.items()})
        )

    note = "Merged labels keep the confidences, markers and checks that their parts had."
    output = changes.output(*[note] * bool(renaming.merged and is_analysis(owner)), method=_method(renaming))
    amendment = replace(output.amendment, rewording=rewording, keeps_facts=not renaming.merged)
    return replace(output, model=model, amendment=amendment)


def _method(renaming: Renaming) -> str:
    parts: dict[str, list[str]] = {}
    for label in renaming.labels:
        parts.setdefault(renaming(label), []).append(label)
    changes = [f"{' + '.join(old)} were merged as {new}" for new, old in parts.items() if len(old) > 1]
    if named := [new for new, old in parts.items() if len(old) == 1 and old != [new]]:
        changes.append(f"{'others' if changes else 'some'} were named {some(named)}")
    noun = "the states" if renaming.labelling == STATES else f"the labels of {renaming.labelling}"
    listed = (
        "; ".join(changes) if len(changes) <= MOST_LISTED else f"{len(renaming.labels)} were merged into {len(parts)}"
    )
    return f"After review of {noun}, {listed or 'none was changed'}."


def _checked(view: View, labelling: str, given: Mapping[str, str]) -> Renaming:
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
    return Renaming(labelling, tuple(labels), names)


def _defining_steps(view: View, labelling: str) -> list[Step]:
    """The steps whose tables describe the labels themselves."""
    owner = view.authors(name_of(labelling))[0]
    subclusters = [step for step in view.steps if step.kind == SUBCLUSTER and labelling != STATES]
    return [owner, *subclusters] if is_analysis(owner) or labelling == STATES else subclusters


def _readers(view: View, labelling: str) -> list[Step]:
    """The analyses that read it. Of those that do not say what they read, any that may have is taken."""
    name = name_of(labelling)
    later = view.steps[[step.id for step in view.steps].index(view.authors(name)[0].id) + 1 :]
    return [step for step in later if is_analysis(step) and (name in step.stored.reads or _may_have_read(step))]


def _may_have_read(step: Step) -> bool:
    return not step.stored.reads_are_known and step.kind in JOBS and JOBS[step.kind].served_by == "analytics"


def _with_other_names(renaming: Renaming, view: View, step: Step) -> Renaming:
    """Add the other names that this step's tables may hold: genes, sections and other labellings' labels."""
    others = {*view.genes, *(section.name for section in view.dataset.sections)}
    for slot, name in (step.stored.reads | step.stored.names) - {name_of(renaming.labelling)}:
        if (slot, name) == name_of(STATES) and STATES in view.matrix_names:
            others |= set(labellings.labels_of(view, STATES))
        elif (name, renaming.labelling) == (labellings.LINEAGE, "cell_type"):
            others |= LINEAGES.keys()
        elif slot == "column" and name in view.column_names and _is_independent(view, name, step, renaming.labelling):
            values = view.column_names[name].column(name)
            others |= set(map(str, values.dropna().unique())) if values.dtype.kind == "O" else set()
    return replace(renaming, others=others)


def _is_independent(view: View, column: str, step: Step, labelling: str) -> bool:
    """Whether a column's labels are independent of the labelling. A step without a model copies those it read."""
    is_written = column in step.stored.column_names
    is_copy = is_written and (column.startswith(f"{labelling}_") or not step.stored.has_model)
    return not is_copy and column not in labellings.FIXED_COLUMNS


def _matrices_naming(step: Step, renaming: Renaming) -> list[str]:
    labels = step.stored.contents["matrices"]
    return [name for name in step.stored.matrix_names if renaming.mentioned_in(pd.DataFrame(columns=labels[name]))]


def _parts_of(view: View, step: Step, renaming: Renaming, is_owner: bool) -> Output:
    """The step's outputs that may hold the labels."""
    stored, labelling = step.stored, renaming.labelling
    columns = {name: stored.column(name) for name in stored.added_columns if is_owner and labelling != STATES}
    names = {*_matrices_naming(step, renaming), *(name for name in stored.matrix_names if name.startswith("group_"))}
    has_model = is_owner and stored.has_model
    return Output(
        pd.DataFrame(columns) if columns else None,
        {name: stored.matrix(name) for name in stored.matrix_names if name in names},
        {name: stored.table(name) for name in stored.table_names},
        view.model(stored.model()["kind"].item()) if has_model else None,
    )


def _rewording(step: Step, renaming: Renaming) -> dict[str, str]:
    stored = step.stored
    charts = (text for chart in stored.charts for text in (chart.title, chart.caption))
    texts = [*stored.notes, *charts, *(value for value in stored.facts.values() if isinstance(value, str))]
    return {text: new for text in texts if (new := renaming.sentence(text)) != text}
