import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from littoral_models.atlas.known_lineages import KNOWN, named_lineages
from littoral_models.cells import annotation
from littoral_models.cells.reference import prepare_reference

TYPES = {
    "B cells": "MS4A1 CD19 BANK1 PAX5",
    "T cells": "CD3D CD3E CD3G TRAC",
    "Fibroblasts": "COL1A1 DCN LUM FBLN1",
    "Macrophages": "C1QA CD68 CD163 LYZ",
    "Mast cells": "TPSAB1 CPA3 MS4A2 HDC",
}
NAMES, GENES = np.array([*TYPES]), [*" ".join(TYPES.values()).split(), *(f"G{gene}" for gene in range(20))]
OTHERS = np.random.default_rng(0).lognormal(0, 0.7, (5, 20))


def draw(seed, levels=(3, 3, 3, 3, 3)):
    rng, types = np.random.default_rng(seed), np.arange(600) % 5
    rates = np.c_[np.diag(levels).repeat(4, axis=1) + 0.01, OTHERS]
    return sparse.csr_matrix(rng.poisson(rates[types]), dtype=np.float32), NAMES[types]


def typed(counts, labels):
    (tissue, truth), genes = draw(0), np.arange(len(GENES))
    cells = annotation.Cells(tissue, GENES, np.arange(len(truth)), genes)
    found = annotation.annotate_from_reference(cells, prepare_reference(counts, pd.Series(labels), genes, genes, 0))
    frozen = annotation.annotate_with_model(cells, annotation.load_classifier(found.model), genes)
    assert (frozen.labels == found.labels).mean() > 0.99
    return pd.crosstab(truth, found.labels, normalize="index"), {name: own[0] for name, own in found.verdicts.items()}


def test_a_sound_reference_passes():
    calls, verdicts = typed(*draw(1))
    assert not verdicts and min(calls.loc[name, name] for name in NAMES) > 0.97


def test_a_weak_type_is_named_and_gets_the_cells_that_show_its_lineage():
    counts, labels = draw(1, (0, 3, 3, 3, 3))
    counts = counts.toarray()
    counts[labels == "B cells", 20:] = counts[labels == "B cells", 20:][:, ::-1]  # nor is it like them otherwise
    calls, verdicts = typed(sparse.csr_matrix(counts), labels)
    assert verdicts == {"B cells": "weak"} and calls.loc["B cells", "B cells"] > 0.9


def test_swapped_labels_are_named_and_never_called():
    counts, labels = draw(1)
    calls, verdicts = typed(counts, pd.Series(labels).replace({"B cells": "T cells", "T cells": "B cells"}))
    assert verdicts == {"B cells": "mislabelled", "T cells": "mislabelled"}
    assert calls.loc[["B cells", "T cells"], "unknown"].min() > 0.97 and calls.loc["Fibroblasts", "Fibroblasts"] > 0.97


def test_a_type_that_holds_another_lineages_cells_does_not_pass_them_on():
    counts, labels = draw(1)
    calls, verdicts = typed(counts, np.where((labels == "B cells") & (np.arange(600) > 60), "Fibroblasts", labels))
    assert verdicts == {"Fibroblasts": "mixed"} and calls.loc["B cells", "B cells"] > 0.9


def test_a_lineage_that_the_reference_lacks_takes_no_relatives_name():
    counts, labels = draw(1)
    calls, _ = typed(counts[labels != "Mast cells"], labels[labels != "Mast cells"])
    assert calls.loc["Mast cells", "unknown"] > 0.9 and calls.loc["Macrophages", "Macrophages"] > 0.97


@pytest.mark.parametrize(
    ("name", "claimed"),
    [
        ("B-cells", ["B cells"]),
        ("CD4+ T", ["T or NK cells"]),
        ("Mast cells", ["mast cells"]),
        ("Tumour-associated macrophages", ["macrophages or monocytes"]),
        *((name, []) for name in ("B", "cluster B", "Club cells", "Plasmacytoid DC", "Oligodendrocyte precursors")),
    ],
)
def test_names_claim_only_what_they_plainly_say(name, claimed):
    assert [KNOWN[at].name for at in np.flatnonzero(named_lineages([name]))] == claimed
