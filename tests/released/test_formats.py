"""Version 1 is upgraded as it is read, version 2 needs its checksums, and a later one is refused."""

import json

import anndata as ad
import numpy as np
import pytest
import safetensors.numpy

from littoral.errors import BadInputError, DamagedError
from littoral.store.lineage import require_same_source
from littoral.store.model_file import NAMES, decode_model, encode_arrays
from littoral.store.upgrade import upgraded_store
from littoral.v1.catalog_pb2 import Artifact
from littoral_services.runtime.records import decode_record, encode_record

ID = "a" * 32


def model_file(kind, names=(), without=(), **changes):
    arrays = safetensors.numpy.load(encode_arrays({"kind": np.array(kind)} | dict.fromkeys(names, np.ones(2))))
    header = {key: value for key, value in json.loads(arrays[NAMES].tobytes()).items() if key not in without}
    return safetensors.numpy.save(arrays | {NAMES: np.frombuffer(json.dumps(header | changes).encode(), np.uint8)})


@pytest.mark.parametrize(
    ("kind", "names", "method", "has_familiarity"),
    [
        ("cell types", ["profiles"], "profiles", None),
        ("cell types", ["cells.centre"], "network", None),
        ("zones", ["network.blend", "network.head.weight"], "attention", False),
        ("zones", ["network.head.weight"], "sparrow", False),
        ("zones", ["network.head.weight", "familiarity.limit"], "sparrow", True),
        ("zones", ["tree", "familiarity.limit"], "regression", True),
    ],
)
def test_a_model_of_version_1_is_told_its_method(kind, names, method, has_familiarity):
    model = decode_model(model_file(kind, names, format_version=1))
    assert (model["method"], model.get("has_familiarity")) == (method, has_familiarity)
    assert "method" not in decode_model(model_file(kind, names))


def test_checksums_are_required_from_version_2():
    assert decode_model(model_file("hubs", without=["sha256"], format_version=1))["kind"] == "hubs"
    for flawed in (model_file("hubs", without=["sha256"]), model_file("hubs", format_version=1, sha256="0")):
        with pytest.raises(BadInputError, match="damaged"):
            decode_model(flawed)
    old, new = (Artifact(id=ID, folder=ID, source=ID, format_version=version) for version in (1, 2))
    assert decode_record(old.SerializeToString(), ID) == old
    assert decode_record(encode_record(new), ID) == new
    assert decode_record(new.SerializeToString(), ID) is None
    require_same_source(old, old)
    with pytest.raises(DamagedError):
        require_same_source(new, old)


def test_a_later_version_is_refused():
    with pytest.raises(BadInputError, match="Upgrade Littoral"):
        decode_model(model_file("zones", format_version=3))
    with pytest.raises(BadInputError, match="Upgrade Littoral"):
        upgraded_store({"format_version": 3})


def test_an_export_of_version_1_is_a_whole_result(lab, tmp_path):
    quality = lab.check_quality(lab.simulate_cells(cells=200, zones=2, layout="layers", genes=30, types=2))
    quality.export(tmp_path / "new.h5ad")
    adata = ad.read_h5ad(tmp_path / "new.h5ad")
    contents = json.loads(adata.uns["littoral"]["contents"]) | {"version": 1}
    for step in contents["steps"]:
        del step["meanings"], step["templates"]
    for section in contents["dataset"]["sections"]:
        del section["to_pixels"]
    adata.uns["littoral"]["contents"] = json.dumps(contents)
    restored = lab.upload(adata)
    assert [step.kind for step in restored.view.steps][1:] == ["check_quality"]
    assert restored.to_anndata().obs.equals(quality.to_anndata().obs)
