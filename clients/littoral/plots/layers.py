"""Look up per-row values by name: a column, a matrix, a state, a gene or a label."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import pandas as pd

from littoral.errors import BadInputError
from littoral.exports.provenance import STATUS
from littoral.plots.colours import LEAST_SHARE, MOST_COLOURS, Palette, Scale, as_labels, as_numbers, is_numeric
from littoral.plots.drawing import heading
from littoral.plots.expression import GeneValues
from littoral.plots.outlines import stored_outlines
from littoral.plots.zone_levels import kin_in, levels_of, unstable_in
from littoral.store.cautions import ABSENT, Caution, Rank
from littoral.store.dataset import Array
from littoral.store.view import View

GENE, CHANNELS = "gene", ("red", "green", "blue")


@dataclass(frozen=True)
class Layer:
    """One value for each row: a number, or a place in `legend`. NaN is no value."""

    name: str
    values: Array
    legend: dict[str, str] | None = None
    unit: str = ""
    is_share: bool = False
    is_gene: bool = False
    caution: Caution | None = None
    label_cautions: dict[str, Caution] = field(default_factory=dict)
    kin: dict[str, str] = field(default_factory=dict)  # of nested labels: what each holds, and what it lies in
    colours: Array | None = None  # red, green and blue from 0 to 1, in which `values` are then places
    outlines: pd.DataFrame | None = None  # the vertices that its analysis stored

    @cached_property
    def scale(self) -> Scale:
        if not self.is_share:
            return Scale.of(self.unit, self.values)
        is_absent = self.caution is not None and self.caution.verdict == ABSENT
        return Scale.of_shares(self.unit, self.values, 1 if is_absent else LEAST_SHARE)


def largest_part(shares: pd.DataFrame) -> pd.Series:
    codes = np.where(shares.isna().any(axis=1), -1, shares.to_numpy().argmax(axis=1))
    return pd.Series(pd.Categorical.from_codes(codes, shares.columns), shares.index)


def unknown_name(what: str, name: str, known: Iterable[str], fallback: Sequence[str] = ()) -> BadInputError:
    choices = list(dict.fromkeys(known))
    nearest = ", ".join(map(repr, get_close_matches(name, choices) or fallback or choices[:40]))
    return BadInputError("UNKNOWN_NAME", f"There is no {what} named {name!r}." + f" Try: {nearest}." * bool(nearest))


class Layers:
    def __init__(self, view: View, palette: Palette, cautions: Iterable[Caution] | None = None) -> None:
        """With no `cautions`, not even an empty list, nothing is marked."""
        self.view, self.palette, self._marks_doubts = view, palette, cautions is not None
        self._cautions = {(caution.kind, caution.name): caution for caution in cautions or ()}

    def cautions_on(self, kind: str) -> dict[str, Caution]:
        return {name: caution for (each, name), caution in self._cautions.items() if each == kind and name}

    @property
    def whole_cautions(self) -> list[Caution]:
        return [caution for caution in self._cautions.values() if caution.rank == Rank.WHOLE]

    @cached_property
    def levels(self) -> list[str]:
        return levels_of(self.view)

    def of_values(self, name: str, values: pd.Series, kind: str = "") -> Layer:
        """`kind` selects the cautions on its labels, such as those of "zone"."""
        if is_numeric(values):
            return Layer(name, as_numbers(values).astype(np.float32), is_share=kind.endswith("_share"))
        labels = as_labels(values)
        colours, labels = self.palette.mapping(labels.categories), labels.remove_unused_categories()
        codes = np.where(labels.codes < 0, np.nan, labels.codes).astype(np.float32)
        legend = {label: colours[label] for label in labels.categories}
        layer = Layer(
            name, codes, legend, caution=self._cautions.get((kind, "")), label_cautions=self.cautions_on(kind)
        )
        if kind not in self.levels:
            return layer
        unstable = unstable_in(self.view, kind) if self._marks_doubts else {}
        return replace(layer, label_cautions=unstable, kin=kin_in(self.view, kind))

    def of_source(self, source: str, only: Sequence[str] = ()) -> list[Layer]:
        """A column, or the columns of a matrix."""
        if source not in self.view.matrix_names:
            return [self.of_values(heading(source), self.view.column(source), source)]
        matrix = self.view.matrix(source)
        layers = [self.of_values(name, matrix[name]) for name in only or matrix]
        if "proportions" not in source:
            return layers
        cautions = self.cautions_on("state") if source.startswith("proportions") else {}
        return [replace(each, unit="Share of cells", is_share=True, caution=cautions.get(each.name)) for each in layers]

    def most_abundant(self, every_state: bool = False) -> Layer:
        """`every_state` keeps in the legend the states that are nowhere the most abundant."""
        shares = self.view.matrix("proportions")
        leading = largest_part(shares)
        layer = self.of_values("Most abundant state", leading, "state")
        if not every_state:
            return layer
        codes = leading.cat.codes.to_numpy(np.float32)
        return replace(layer, values=np.where(codes < 0, np.nan, codes), legend=self.palette.mapping(shares.columns))

    def of_genes(self, expression: GeneValues, normalise: bool = True) -> list[Layer]:
        is_counts = self.view.dataset.values == "counts"
        counts = "corrected counts" if expression.is_corrected else "raw counts"
        unit = "Intensity" if not is_counts else f"Log-normalised {counts}" if normalise else counts.capitalize()
        values = expression.log_normalised() if is_counts and normalise else expression.values
        return [Layer(name, own, unit=unit, is_gene=True) for name, own in zip(expression.genes, values, strict=True)]

    def named(
        self, names: Sequence[str], normalise: bool = True, others: Sequence[str] = (), corrected: bool = False
    ) -> list[Layer]:
        """`others` are further names to suggest for one that is unknown."""
        found = [self._find(name, others) for name in names]
        genes = list(dict.fromkeys(name for source, name in found if source == GENE and name))
        drawn = self.of_genes(GeneValues.read(self.view, genes, corrected), normalise) if genes else []
        by_gene = dict(zip(genes, drawn, strict=True))
        layers = []
        for source, name in found:
            if source == GENE and name:
                layers.append(by_gene[name])
            elif source == "proportions" and name is None:
                layers.append(self.most_abundant())
            elif name and source not in self.view.matrix_names:
                layers.append(replace(only_labels(self.of_source(source)[0], [name]), name=name))
            elif not name and source in self.view.matrix_names and tuple(self.view.matrix(source)) == CHANNELS:
                colours = self.view.matrix(source).to_numpy()
                places = np.where(np.isnan(colours).any(axis=1), np.nan, np.arange(len(colours)))
                layers.append(Layer(heading(source), places, {}, colours=np.nan_to_num(colours).clip(0, 1)))
            else:
                layers += self.of_source(source, [name] if name else ())
        return layers

    def labelling(self, name: str) -> Layer:
        """A column as labels, even if they are numbers; or one label alone."""
        if name in self.view.column_names:
            values, outlines = self.view.column(name), stored_outlines(self.view, name)
            if (count := values.nunique()) > MOST_COLOURS and outlines is None:
                raise BadInputError("BAD_OPTION", f"{name} has {count:,} different values, too many for a labelling.")
            return replace(self.of_values(heading(name), pd.Series(as_labels(values)), name), outlines=outlines)
        if name == "dominant_state" and "proportions" in self.view.matrix_names:
            return self.most_abundant()
        column, label = self.find_label(name)
        return only_labels(self.labelling(column), [label])

    def rows_labelled(self, names: Sequence[str], shown: Sequence[Layer] = ()) -> Array:
        """A label is looked for in the layers that are shown first."""
        chosen = np.zeros(len(self.view.ids), bool)
        for name in names:
            own = next((only_labels(layer, [name]) for layer in shown if name in (layer.legend or ())), None)
            chosen |= np.isfinite((own or self.labelling(name)).values)
        return chosen

    def find_label(self, name: str) -> tuple[str, str]:
        """The column and the label that LABEL or COLUMN=LABEL names. The newest labelling that has it wins."""
        for column, labels in reversed(self.labels.items()):
            if name in labels:
                return column, name
        column, _, label = name.partition("=")
        if column in self.view.column_names and label:
            if label in (labels := list(self.labelling(column).legend or ())):
                return column, label
            raise unknown_name(f"label in {column}", label, labels)
        raise unknown_name(
            "labelling or label", name, [*self.labels, *(x for own in self.labels.values() for x in own)]
        )

    @cached_property
    def labels(self) -> dict[str, list[str]]:
        """The labels of each labelling, oldest first."""
        return {
            name: list(as_labels(self.view.column(name)).remove_unused_categories().categories)
            for name in self.view.column_names
            if name in self.palette.columns and not name.endswith((STATUS, "runner_up"))
        }

    def _find(self, name: str, others: Sequence[str]) -> tuple[str, str | None]:
        """A source, and the part of it: "" for all, or None for the most abundant state."""
        view = self.view
        if name in view.column_names or name in view.matrix_names:
            return name, ""
        if name == "dominant_state" and "proportions" in view.matrix_names:
            return "proportions", None
        matrices = {source: stored.contents["matrices"][source] for source, stored in view.matrix_names.items()}
        # A result's states come before genes, and genes before other matrices that are named by gene.
        parts = {"proportions": matrices.get("proportions", []), GENE: view.genes, **matrices}
        prefix, _, rest = (text.strip() for text in name.partition(":"))
        if rest in parts.get(prefix, ()):
            return prefix, rest
        for source in ("proportions", GENE):
            if name in parts[source]:
                return source, name
        if "=" in name and name.partition("=")[0] in view.column_names:
            return self.find_label(name)
        for source, names in (*reversed(self.labels.items()), *matrices.items()):
            if name in names:
                return source, name
        genes = view.dataset.genes
        is_gene = genes.index.str.casefold() == name.casefold()
        if "gene_id" in genes:
            is_gene |= np.asarray(genes["gene_id"] == name)
        if is_gene.sum() == 1:
            return GENE, genes.index[is_gene][0]
        own = [*others, *view.column_names, *matrices, *parts["proportions"]]
        raise unknown_name("chart, column, state, label or gene", name, [*own, *view.genes], own)


def only_labels(layer: Layer, labels: Sequence[str]) -> Layer:
    """The other labels' rows lose their value."""
    legend = layer.legend or {}
    codes = np.array([*(labels.index(name) if name in labels else np.nan for name in legend), np.nan], np.float32)
    values = codes[np.nan_to_num(layer.values, nan=-1).astype(int)]
    return replace(layer, values=values, legend={name: legend[name] for name in labels})
