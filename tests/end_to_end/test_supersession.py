"""A chain of results means one thing."""

import json

import pytest

from littoral.errors import NotFoundError
from littoral.store.supersession import Footprint, current_outputs, names_of


@pytest.fixture(scope="module")
def cells(lab):
    return lab.simulate_cells(cells=700, zones=3, layout="layers", genes=40, types=3, seed=21)


@pytest.fixture(scope="module")
def zones(lab, cells):
    return lab.find_zones(cells, zones=3)


def kinds(result):
    return [step.kind for step in result.view.steps[1:]]


def test_a_model_applied_to_an_earlier_zoning_leaves_none_of_it(lab, cells, zones):
    earlier = lab.find_contacts(lab.check_quality(lab.find_zones(cells, zones=2)), label="true_cell_type")
    applied = lab.find_zones(earlier, model=zones)
    assert kinds(applied) == ["check_quality", "find_zones"]
    for name in ("zone_stability", "contacts"):
        assert len(earlier[name])
        with pytest.raises(NotFoundError):
            applied[name]
    assert any("find_contacts" in note for note in applied.notes)
    adata = applied.to_anndata()
    assert "consensus" not in adata.uns["littoral"]["methods"]
    lineage = json.loads(adata.uns["littoral"]["lineage"])
    assert [step.get("superseded", False) for step in lineage] == [False, True, False, True, False]
    assert json.loads(lab.upload(adata).to_anndata().uns["littoral"]["lineage"]) == lineage


def test_found_and_predicted_zones_supersede_each_other(lab, cells, zones):
    found = lab.find_zones(lab.predict_zones(cells, tissue=zones), zones=3).to_anndata()
    assert "zone_source" not in found.obs and "zone_chances" not in found.obsm
    predicted = lab.predict_zones(zones, tissue=zones).to_anndata()
    assert "zone_embedding" not in predicted.obsm and "zone_genes" not in predicted.uns


def test_renamed_types_leave_no_old_name_in_any_figure_table_or_report(lab, cells, zones, tmp_path):
    reference = cells.to_anndata()
    reference.obs["label"] = reference.obs["true_cell_type"].cat.rename_categories(lambda name: f"Former {name}")
    typed = lab.annotate(zones, reference=reference, label="label")
    chain = lab.find_contacts(lab.find_hubs(lab.umap(typed), hubs=2))
    names = {old: old.replace("Former", "Later") for old in typed["cell_type"].cat.categories}
    renamed = lab.rename_labels(chain, names=names)
    assert kinds(renamed) == ["find_zones", "annotate", "umap", "find_hubs", "find_contacts", "rename_labels"]
    assert all(renamed[name].equals(chain[name]) for name in ("cell_latent", "zone", "hub", "umap"))

    for title in ("Cell types", "UMAP by cell type"):
        texts = " ".join(
            each.get_text() for each in renamed.plot(title).findobj(lambda each: hasattr(each, "get_text"))
        )
        assert "Later" in texts and "Former" not in texts
    renamed.export(tmp_path / "tables", "csv")
    assert not [file.name for file in (tmp_path / "tables").iterdir() if "Former" in file.read_text()]
    page = lab.report(renamed, tmp_path / "report.html").read_text()
    assert [line for line in page.splitlines() if "Former" in line and "<td>rename_labels</td>" not in line] == []
    assert kinds(lab.annotate(renamed, model=typed)) == ["find_zones", "annotate"]


def test_the_rules_hold_for_analyses_that_no_list_names():
    def step(kind, writes, reads=""):
        return Footprint(kind, names_of(writes[:1], (), writes[1:]), names_of(reads[:1], (), reads[1:]))

    chain = [
        step("dataset", "s"),
        step("first", "abc"),
        step("user", "de", "ab"),
        step("next", "f", "d"),
        step("apart", "g", "s"),
    ]
    assert current_outputs([step("dataset", "d"), *chain[1:3], step("first", "a")])[0] == {("column", "d")}
    for last in (step("first", "x"), step("relative", "a")):
        assert [len(names) for names in current_outputs([*chain, last])] == [1, 0, 0, 0, 1, 1]
