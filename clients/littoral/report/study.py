"""Gather one data set's steps into what the page shows of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from littoral.exports.provenance import sentences_of
from littoral.plots.charts import MAPS, draw
from littoral.plots.colours import DESIGN_COLUMNS, MOST_COLOURS, Palette, is_numeric
from littoral.plots.drawing import heading
from littoral.plots.expression import GeneValues
from littoral.plots.layers import Layers
from littoral.report import quality
from littoral.report.audits import audits
from littoral.report.blobs import Blobs
from littoral.report.columns import OwnColumns, describes_sections
from littoral.report.genes import leading_genes, matching
from littoral.report.maps import Maps
from littoral.report.patients import NUMBERING, without_old_names
from littoral.report.tables import Table, Tables
from littoral.report.titles import CURATION, STEP_TITLES, TABLE_TITLES
from littoral.report.verdict import Verdict, in_a_sentence
from littoral.store.cautions import ABSENT, RANK, audit_verdicts, caution_tables, cautions_in
from littoral.store.output import GUIDES, OUTLINES, Chart
from littoral.store.selection import OMITTED
from littoral.store.view import SUBSET, Step, View

OPENING_MAPS = ("proportions", "cell_type", "zone")
MOST_POINTS = 8000
AUDIT = "marker_audit"


@dataclass
class Analysis:
    title: str
    facts: dict[str, str | float | int | bool] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    charts: list[dict[str, Any]] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    audit: Table | None = None


class Study:
    """One data set, and every analysis of it."""

    def __init__(
        self, views: Sequence[View], palette: Palette, genes: Sequence[str] = (), columns: Sequence[str] = ()
    ) -> None:
        """`genes` and `columns` are those that the user asked for, which other data sets may have instead."""
        fullest = max(views, key=lambda view: len(view.steps))
        self.palette, self.blobs = palette, Blobs()
        self._tables = Tables(self.blobs)
        self.dataset = fullest.dataset if fullest.has_dataset else None
        self.noun = quality.row_noun(fullest) if self.dataset else "row"
        self.maps = Maps(fullest, self.blobs) if self.dataset and self.dataset.positions is not None else None
        # A step that one result amends and another does not is shown whole.
        seen: dict[str, tuple[View, Step]] = {}
        for view in views:
            for step in (step for step in view.steps if not step.id.startswith(NUMBERING)):
                if step.id not in seen or step.stored.names > seen[step.id][1].stored.names:
                    seen[step.id] = view, step
        self.columns = OwnColumns.of(views if self.dataset else (), columns)
        seen = {key: (view, without_old_names(view, step, self.columns)) for key, (view, step) in seen.items()}
        self.steps = [step for _, step in seen.values()]
        self.is_subset = any(step.kind == SUBSET for step in self.steps)
        self.numbered = [step.id.removeprefix(NUMBERING) for step in fullest.steps if step.id.startswith(NUMBERING)]
        judged = caution_tables(self.steps)
        if self.dataset:
            absent = {each.name for each in cautions_in(judged) if each.verdict == ABSENT}
            asked = list(dict.fromkeys(matching(self.dataset.genes.index, genes)))
            held, self.shown_genes = leading_genes(views, absent, asked) if self.maps else ([], {})
            expression = GeneValues.read(fullest, held)
            depth = quality.depths(fullest, expression)
            judged.insert(0, quality.section_verdicts(fullest, depth, self.noun))
            judged += [table for view in views for table in (*audit_verdicts(view), *audits(view, self.noun))]
            self.medians, self.platform = depth.median().to_dict(), quality.PLATFORMS.get(self.dataset.platform)
        self.verdict = Verdict.of(fullest if self.dataset else None, judged)
        self.analyses: list[Analysis] = []
        self._mapped: set[str] = set()
        self._levels: dict[str, int | None] = {}
        curation = Analysis(STEP_TITLES[SUBSET])
        for view, step in seen.values():
            notes = [] if self.columns.hide_notes_of(step) else quality.notes(step, self.noun)
            if step.kind in CURATION:
                analysis = curation
                curation.notes.append(" ".join([sentences_of(step.stored.method)[0], *notes]))
            else:
                self.analyses.append(analysis := Analysis(self._title(step), step.stored.facts, notes))
            self._add_outputs(analysis, Layers(view, palette, self.verdict.cautions), step)
        self.analyses += [curation] if curation.notes else []
        if not self.dataset:
            return
        layers = Layers(fullest, palette, self.verdict.cautions)
        poor = layers.cautions_on("section")
        of_sections = [name for name in self.columns.shown if describes_sections(fullest, name)]
        table = quality.section_table(fullest, depth, self.noun, of_sections)
        table.insert(1, "verdict", table["section"].astype(object).map({name: poor[name].verdict for name in poor}))
        self.sections = self._tables.add("sections", table)
        self.depth_map = self.gene_map = None
        if self.maps:
            self.maps.cautions[:0] = filter(None, map(in_a_sentence, layers.whole_cautions))
            for section in self.maps.sections:
                if caution := poor.get(section["name"]):
                    section |= {"verdict": caution.verdict, "caution": in_a_sentence(caution)}
            for view in views:
                self._add_labellings(self.maps, Layers(view, palette, self.verdict.cautions), columns)
            self.gene_map = self.maps.add_genes("Genes", expression, layers.of_genes(expression), len(asked))
            drawn = [layers.of_values(name, values) for name, values in depth.items()]
            self.depth_map = self.maps.add(f"Depth of each {self.noun}", drawn)

    def _add_outputs(self, analysis: Analysis, layers: Layers, step: Step) -> None:
        view = layers.view
        for chart in step.stored.charts:
            if chart.source in self.columns.withheld and chart.kind in MAPS:
                continue
            if chart.kind not in MAPS:
                analysis.charts.append({"chart": chart, "drawing": draw(view, chart, self.palette, MOST_POINTS)})
            elif self.maps and chart.source in layers.levels:
                level = {"chart": replace(chart, title=heading(chart.source))}
                analysis.charts.append(level | {"map": self._add_levels(self.maps, layers)[chart.source]})
            elif self.maps:
                analysis.charts.append({"chart": chart, "map": self._add_map(self.maps, layers, chart)})
        for name in quality.status_columns(step):
            if self.maps and quality.left_out(step):
                self.maps.add(f"{analysis.title}: what was analysed", layers.of_source(name), aside=True)
        wide = {chart.source for chart in step.stored.charts if chart.kind == "heatmap" and not chart.x}
        for name in (
            name for name in step.stored.table_names if not name.endswith((GUIDES, OUTLINES)) and name != OMITTED
        ):
            frame = view.table(name).drop(columns=RANK, errors="ignore")
            table = self._tables.add(name, frame, frame.columns[1:] if name in wide else self.palette)
            if name.endswith(AUDIT):
                analysis.audit = table
            else:
                analysis.tables.append(replace(table, title=TABLE_TITLES.get(name, table.title)))

    def _title(self, step: Step) -> str:
        title = STEP_TITLES.get(step.kind) or heading(step.kind)
        earlier = sum(other.kind == step.kind for other in self.steps[: self.steps.index(step)])
        return f"{title} ({earlier + 1})" if earlier else title

    def _add_map(self, maps: Maps, layers: Layers, chart: Chart) -> int | None:
        view, source = layers.view, chart.source
        drawn, options = layers.of_source(source), {"tiled": chart.kind == "voronoi", "source": source}
        options["outlined"] = source + OUTLINES in view.table_names
        if source == "proportions":
            # Its key gives each state's mean share, so it lists them all.
            drawn.insert(0, layers.most_abundant(every_state=True))
            options["composition"] = True
        self._mapped.add(source)
        at = maps.add(chart.title, drawn, caption=chart.caption, opens=source in OPENING_MAPS, **options)
        if at is None:
            return None
        ends = [f"{source}_{end}" for end in ("low", "high")]
        if all(name in view.matrix_names for name in ends):
            maps.add_intervals(at, *(layers.of_source(name) for name in ends))
        if source == "proportions" and "section_states" in view.table_names:
            calls = view.table("section_states")
            lacking = calls[calls["call"] == ABSENT].groupby("state", observed=True)["section"].agg(list)
            for layer in maps.entries[at]["layers"][1:]:
                layer["absentIn"] = lacking.get(layer["name"], [])
        return at

    def _add_levels(self, maps: Maps, layers: Layers) -> dict[str, int | None]:
        """All levels of zones together, in order, and each under its column's name."""
        for name in (name for name in layers.levels if name not in self._mapped):
            self._mapped.add(name)
            self._levels[name] = maps.add(heading(name), layers.of_source(name), source=name, level=True)
        return self._levels

    def _add_labellings(self, maps: Maps, layers: Layers, asked: Sequence[str]) -> None:
        """Those that no chart draws, such as a pathologist's, and any column that is asked for."""
        view = layers.view
        added = [name for step in view.steps for name in step.stored.added_columns if name in layers.labels]
        own = [name for name in self.columns.shown if name in view.column_names and name not in added]
        for name in dict.fromkeys([*own, *added, *(name for name in asked if name in view.column_names)]):
            if name in self._mapped or name in self.columns.withheld or (name in DESIGN_COLUMNS and name not in asked):
                continue
            values, is_own = view.column(name), name in self.columns.shown
            if not is_numeric(values) and values.nunique() > MOST_COLOURS:
                continue
            if name in asked or not (is_own and describes_sections(view, name)):
                (layer,) = layers.of_source(name)
                self._mapped.add(name)
                maps.add(f"From the data: {name}" if name in own else layer.name, [layer], source=name, own=is_own)
