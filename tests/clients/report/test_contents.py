"""What a page holds of the user's data: the genes that it can map, and no clinical column unasked."""

import base64
import json
import re
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from littoral.errors import BadInputError
from littoral.report import genes, write_report
from littoral.store.output import Output
from tests.clients.results import fit_output, grid_dataset, stored_view


def all_text(path):
    """With its compressed parts."""
    page = path.read_text()
    blobs = (zlib.decompress(base64.b64decode(blob)) for blob in re.findall(r'class="blob">([^<]*)<', page))
    return page + "".join(blob.decode("latin-1") for blob in blobs)


def maps_in(path):
    described = json.loads(re.search(r'class="map-data">(.*?)</script>', path.read_text())[1])
    return {each["title"]: [layer["name"] for layer in each["layers"]] for each in described["maps"]}


def test_a_clinical_table_stays_out_until_a_column_is_asked_for_or_analysed(lab, tmp_path):
    dataset = grid_dataset(["A", "B", "C"], with_images=False)
    clinical = {
        "section": ["A", "B", "C", "D"],
        "patient": ["Doe-J", "Roe-R", "Poe-E", "Moe-M"],
        "record": ["MRN-1", "MRN-2", "mrn-2", "MRN-4"],
        "histology": ["ductal-x", "lobular-x", "ductal-x", "mixed-x"],
        "age": [1041, 1052, 1063, 1074],
    }
    pd.DataFrame(clinical).to_csv(tmp_path / "clinical.csv", index=False)
    is_picked = (dataset.rows["section"] == "A") & (dataset.positions[:, 0] < 275)
    picked = pd.DataFrame({"id": dataset.rows.index[is_picked], "picked": "nest-x"})
    picked.to_csv(tmp_path / "picked.csv", index=False)
    result = lab.add_columns(lab.upload(dataset), annotations=tmp_path / "clinical.csv")
    result = lab.add_columns(result, annotations=tmp_path / "picked.csv")

    def held(result, **asked):
        text = all_text(lab.report(result, tmp_path / "report.html", **asked))
        return {value for value in ("oe-", "MRN-", "mrn-", "ductal-x", ">1041<", "nest-x") if value in text}

    assert held(result) == {"nest-x"}
    assert re.search("leaves out the values of [^.]*record", (tmp_path / "report.html").read_text())
    assert held(result, columns=["age", "patient"]) == {"nest-x", ">1041<", "oe-"}
    # This analysis also goes by patient, whom the page numbers.
    assert held(lab.measure_composition(result, label="picked", by="histology")) == {"nest-x", "ductal-x"}
    assert "leaves out the values of stage T/N, record, age." in (tmp_path / "report.html").read_text()
    coded = lab.rename_labels(result, {"MRN-1": "first", "MRN-2": "second"}, column="record")
    assert held(coded) == {"nest-x"}
    with pytest.raises(BadInputError, match="Try: 'age'"):
        held(result, columns="agee")


def test_what_describes_a_core_of_an_array_stays_out_and_what_labels_its_tissue_does_not(tmp_path):
    dataset = grid_dataset(["array"], with_images=False)
    x, y = dataset.positions.T
    rows = dataset.rows.assign(record=np.where(x < 325, "MRN-1", "MRN-2"), layer=np.where(y < 325, "upper", "lower"))
    apart = replace(dataset, rows=rows, positions=np.c_[x + 500 * (x > 325), y])
    rows = rows.rename(columns={"record": "diagnosis"})
    keys = {"patient": ("Doe-J", "Roe-R"), "Core ID": (1, 2), "hospital": ("MRN-00417", "MRN-00981")}
    touching = {key: replace(dataset, rows=rows.assign(**{key: np.where(x < 325, *ids)})) for key, ids in keys.items()}
    for name, cores in {"apart": apart, **touching}.items():
        write_report([stored_view(tmp_path / name, dataset=Output(dataset=cores))], path := tmp_path / f"{name}.html")
        assert "From the data: layer" in maps_in(path) and not re.search("MRN-|Doe-J", all_text(path))


def test_a_table_joined_by_core_stays_out_though_the_cores_touch(lab, tmp_path):
    dataset = grid_dataset(["array"], with_images=False)
    dataset = replace(dataset, rows=dataset.rows.assign(place=np.where(dataset.positions[:, 0] < 325, "a1", "a2")))
    table = pd.DataFrame({"place": ["a1", "a2"], "surname": ["Doe-J", "Roe-R"]})
    result = lab.add_columns(lab.upload(dataset), table, key="place")
    assert "oe-" not in all_text(lab.report(result, tmp_path / "report.html"))


@pytest.mark.parametrize("column", ["patient", "owner"])
def test_patients_are_numbered_wherever_a_page_would_name_them(lab, tmp_path, column):
    cells = lab.simulate_cells(cells=300, sections=4, zones=2, layout="layers", genes=20, types=3).to_anndata()
    codes = cells.obs["section"].cat.codes
    cells.obs[column] = np.array(["Doe-J", "Roe-R", "Poe-E", "Moe-M"])[codes]
    cells.obs["group"] = np.array(["control", "treated"])[codes % 2]
    kept = lab.subset(cells, drop={column: "Moe-M"})
    hubs = lab.find_hubs(lab.rename_labels(kept, {"Poe-E": "Zoe-Z"}), label="true_cell_type", hubs=2)
    result = lab.compare_composition(hubs, label="true_cell_type", patient=column, control="control")
    text = all_text(lab.report(result, tmp_path / "report.html"))
    assert not re.search("oe-[JREMZ]", text) and "Patient #3" in text and "Patients are numbered" in text
    assert "Zoe-Z" in all_text(lab.report(result, tmp_path / "report.html", columns=[column]))


def test_routine_stains_and_the_genes_asked_for_can_be_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(genes, "MOST_GENES", 16)
    dataset = grid_dataset()
    names = [*dataset.genes.index[:27], "ESR1", "Pgr", "MKI67"]
    dataset = replace(dataset, genes=pd.DataFrame(index=names))
    drivers = pd.DataFrame({"state": "Tumour", "gene": names[:20]})
    fit = replace(fit_output(dataset), tables={"driver_genes": drivers})
    view = stored_view(tmp_path, dataset=Output(dataset=dataset), deconvolve=fit)
    write_report([view], path := tmp_path / "report.html")
    assert {"ESR1", "Pgr", "MKI67", "GENE0"} <= set(maps_in(path)["Genes"]) and "GENE25" not in maps_in(path)["Genes"]
    write_report([view], path, genes=["gene25"])
    assert {"ESR1", "GENE25"} <= set(maps_in(path)["Genes"])
    with pytest.raises(BadInputError, match="Try: 'ESR1'"):
        write_report([view], path, genes=["ESR2"])
