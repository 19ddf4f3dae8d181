"""Random curation, beside the same changes made to a plain Series."""

import numpy as np
import pandas as pd

# Ordinary words, numbers, a gene, a section, another labelling's label, and one name within another.
NAMES = ["unknown", "T cell", "CD8 T cell", "Mono/Macro", "1", "A", "section_1", "GENE1", "x=1", "tumour", "type_2"]
RENAMING = ["rename", "swap"]
STEPS = ["rename", "correct", "subset", "travel", "merge_back", "rerun"]
ANALYSES = {"zone": "find_zones", "hub": "find_hubs", "cell_type": "annotate"}


class Curation:
    """`labels` are the rows', `by_user` those that were corrected, and `names` what the fit's labels are now called."""

    def __init__(self, lab, fit, column, seed):
        self.lab, self.fit, self.result, self.column = lab, fit, fit, column
        self.rng, self.labels = np.random.default_rng(seed), fit[column].astype(object)
        self.by_user = pd.Series(dtype=object)
        self.names = {label: label for label in fit[column].cat.categories}
        self.history, self.was_corrected = [], False

    def play(self, steps, turn):
        """In a random order. A step that is taken in scanpy on one turn is taken in Littoral on the next."""
        for step in self.rng.permutation(steps):
            self.in_scanpy = bool((steps.index(step) + turn) % 2)
            self.history.append((str(step), "in scanpy" * self.in_scanpy))
            getattr(self, step)()
            self.check_rows_and_counts()
        return self.result

    def choose(self, options):
        return str(self.rng.choice(sorted(options)))

    @property
    def present(self):
        return set(self.labels.dropna())

    def edited(self, result, labels):
        adata = result.to_anndata()
        adata.obs[self.column] = labels.astype("category")
        return self.lab.upload(adata)

    def rename(self, names=None):
        # The model's own `unknown` is whatever it cannot call, under any name.
        old = self.present - {"unknown"} or self.present
        names = names or {self.choose(old): self.choose(NAMES), self.choose(old): self.choose([*old, *NAMES])}
        self.history.append(names)
        self.labels, self.by_user = (
            each.map(lambda label: names.get(label, label)) for each in (self.labels, self.by_user)
        )
        self.names = {first: names.get(now, now) for first, now in self.names.items()}
        if self.in_scanpy:
            self.result = self.edited(self.result, self.labels)
        else:
            self.result = self.lab.rename_labels(self.result, names, column=self.column)
        return names

    def swap(self):
        one, other = (self.choose(self.present - {"unknown"} or self.present) for _ in range(2))
        self.rename({one: other, other: one})

    def corrected(self, result, labels):
        """A few rows of each label, so that none is as good as renamed."""
        name = self.choose(NAMES)
        rows = labels.groupby(labels).sample(frac=0.1, random_state=self.rng).loc[lambda old: old != name].index
        changed = pd.Series(name, rows, object, name=self.column)
        if self.in_scanpy or changed.empty:
            return self.edited(result, changed.reindex(labels.index).fillna(labels)), changed
        return self.lab.add_columns(result, changed), changed

    def take(self, changed):
        self.was_corrected = True
        is_other = changed != self.labels[changed.index]
        self.labels = changed.reindex(self.labels.index).fillna(self.labels)
        self.by_user = changed[is_other].combine_first(self.by_user)

    def correct(self):
        self.result, changed = self.corrected(self.result, self.labels)
        self.take(changed)

    def without(self, label):
        if self.in_scanpy:
            return self.lab.upload(self.result.to_anndata()[(self.labels != label).to_numpy()].copy())
        return self.lab.subset(self.result, drop={self.column: label})

    def subset(self):
        if len(self.present) > 2:
            label = self.labels.value_counts().index[-1]
            self.result, self.labels = self.without(label), self.labels[self.labels != label]
            self.by_user = self.by_user[self.by_user.index.isin(self.labels.index)]

    def travel(self):
        self.result = self.lab.upload(self.result.to_anndata())

    def merge_back(self):
        """A part is corrected while the whole is renamed."""
        label = self.labels.value_counts().index[-1]
        if len(self.present) > 1:
            part, changed = self.corrected(self.without(label), self.labels[self.labels != label])
            self.in_scanpy = self.rng.random() < 0.5
            names = self.rename()
            self.result = self.lab.merge_labels(self.result, part, column=self.column)
            self.take(changed.map(lambda label: names.get(label, label)))

    def apply(self, source, model):
        options = {"label": "true_cell_type"} if self.column == "hub" else {}
        return getattr(self.lab, ANALYSES[self.column])(source, model=model, **options)

    def rerun(self):
        self.result = self.apply(self.result, self.result)
        found = self.result[self.column].astype(object)
        assert set(found.drop(self.by_user.index).dropna()) <= {*self.names.values(), "unknown"}, self.history
        self.labels = self.by_user.reindex(found.index).fillna(found)

    def check_rows_and_counts(self):
        result, column = self.result, self.column
        assert result[column].dropna().to_dict() == self.labels.dropna().to_dict(), self.history
        if len(self.by_user):
            assert result[f"{column}_by_user"].dropna().to_dict() == self.by_user.to_dict(), self.history
        table = result["hub_frequency" if column == "hub" else f"{column}_counts"].rename(columns={"rows": "cells"})
        table = table[table["cells"] > 0].set_index(["section", column])
        counts = self.labels.groupby([result["section"].astype(object), self.labels]).size()
        assert table["cells"].to_dict() == counts.to_dict(), self.history
        np.testing.assert_allclose(table["share"], (counts / counts.groupby(level=0).transform("sum"))[table.index])

    def check_model(self, data):
        """On the data that it was fitted to. Cell types pool their chances first, which can change a call."""
        now = self.apply(data, self.result)
        if self.column == "cell_type" and self.was_corrected:  # the model then learns the labels again
            given = now[self.column].astype(object)
            assert set(given.dropna()) <= {*self.present, "unknown"}, self.history
            kept = self.labels.dropna().drop(self.by_user.index, errors="ignore")
            assert (given[kept.index] == kept).mean() > 0.8, self.history
            return
        fitted = self.apply(data, self.fit)
        expected = fitted[self.column].astype(object).map(self.names)
        if self.column == "cell_type":
            classes = [self.names[label] for label in self.fit.view.model()["classes"].tolist()]
            assert self.result.view.model()["classes"].tolist() == classes, self.history
            is_sure = fitted["cell_type_confidence"] > 0.5
            now, expected = {self.column: now[self.column][is_sure]}, expected[is_sure]
        assert now[self.column].dropna().to_dict() == expected.dropna().to_dict(), self.history
