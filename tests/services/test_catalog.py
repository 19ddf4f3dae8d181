import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
import zarr
from numcodecs import Zstd

import littoral
from littoral.errors import BadInputError, InUseError, NotFoundError, UnavailableError
from littoral.readers import read_dataset
from littoral.store.files import describe_files
from littoral.store.output import Output
from littoral.store.writing import write_store
from littoral.transport.connection import CATALOG
from littoral.v1 import catalog_pb2 as messages
from littoral_services.catalog.retention import sweep
from littoral_services.runtime.artifacts import Artifacts
from littoral_services.runtime.bucket import Bucket
from littoral_services.runtime.settings import Settings
from tests.small_data import small_section


@pytest.fixture
def own(request, lab):
    """A project that no other test touches."""
    with littoral.connect(project=f"p{abs(hash(request.node.name))}") as connected:
        yield connected


def files_of(lab):
    return [path for path in Path(os.environ["LITTORAL_HOME"], "store", lab.project.name).rglob("*") if path.is_file()]


def store_of(lab, result):
    (folder,) = Path(os.environ["LITTORAL_HOME"], "store", lab.project.name, "data").glob(f"{result.id}*")
    return folder


def begin(lab, folder):
    request = messages.BeginUploadRequest(kind="dataset", files=describe_files(folder))
    return lab._connection.call(CATALOG, request, messages.BeginUploadResponse)


def send(lab, upload_id, contents):
    pieces = [messages.WriteFilesRequest(id=upload_id, path=path, data=data) for path, data in contents.items()]
    lab._connection.send(CATALOG, "WriteFiles", pieces, messages.WriteFilesResponse)


def finish(lab, upload_id):
    return lab._connection.call(CATALOG, messages.FinishUploadRequest(id=upload_id), messages.Artifact, retry=False)


def upload_folder(lab, folder):
    begun = begin(lab, folder)
    send(lab, begun.id, {path: (folder / path).read_bytes() for path in begun.missing})
    return finish(lab, begun.id)


@pytest.fixture
def written(tmp_path):
    write_store(tmp_path / "store", Output(dataset=read_dataset(small_section())))
    return tmp_path / "store"


def test_anndata_opens_stored_data_and_results(own):
    section = small_section()
    data = own.upload(section)
    quality = own.check_quality(data)
    assert (ad.read_zarr(store_of(own, data)).X != section.X).nnz == 0
    result = ad.read_zarr(store_of(own, quality))
    assert result.X is None
    assert list(result.obs_names) == list(section.obs_names)
    assert quality.describe()["parents"] == [data.id]
    assert quality.describe()["format_version"] == 2


def test_content_names_an_upload(own):
    assert own.upload(small_section(1)).id == own.upload(small_section(1)).id != own.upload(small_section(2)).id
    assert len(own.list()) == 2


def test_data_of_many_chunks_comes_back_whole_through_another_connection(own):
    section = small_section(rows=9000, genes=300)
    data = own.upload(section)
    with littoral.connect(project=own.project.name) as other:
        fetched = other.get(data.id)
    assert (fetched.to_anndata().X != section.X).nnz == 0


def test_a_cut_upload_is_invisible_and_resumes(own, written):
    begun = begin(own, written)
    send(own, begun.id, {path: (written / path).read_bytes() for path in begun.missing[:5]})
    with pytest.raises(UnavailableError, match="have not arrived"):
        finish(own, begun.id)
    assert not own.list()
    assert begin(own, written).missing == begun.missing[5:]
    assert upload_folder(own, written).rows == 60


def test_a_cut_upload_can_be_listed_and_deleted(own, written):
    begun = begin(own, written)
    send(own, begun.id, {path: (written / path).read_bytes() for path in begun.missing[:5]})
    assert [(each.id, each.describe()["state"]) for each in own.list(unusable=True)] == [(begun.id, "unfinished")]
    assert own.delete(begun.id) == [begun.id]
    assert not files_of(own)


def test_a_changed_file_is_not_kept(own, written):
    begun = begin(own, written)
    with pytest.raises(UnavailableError, match="changed on its way"):
        send(own, begun.id, {"zarr.json": (written / "zarr.json").read_bytes().upper()})
    assert "zarr.json" in begin(own, written).missing


@pytest.mark.parametrize("path", ["../other/zarr.json", "/etc/passwd", "a/../../b", "s3://bucket/key", ""])
def test_paths_outside_the_store_are_refused(own, path):
    request = messages.BeginUploadRequest(kind="dataset", files=[messages.File(path=path, size_bytes=1)])
    with pytest.raises(BadInputError, match="plain relative"):
        own._connection.call(CATALOG, request, messages.BeginUploadResponse)
    with pytest.raises(BadInputError, match="not a path or URL"):
        own.get(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda nodes: nodes.pop("X/indptr"),
        lambda nodes: nodes["obsm/spatial"].update(shape=[10**12, 2]),
        lambda nodes: nodes["obsm/spatial"].update(shape=[59, 2]),
        lambda nodes: nodes["X/data"]["codecs"].append({"name": "numcodecs.pickle"}),
        lambda nodes: [nodes[path].update(shape=[2 * 10**9]) for path in ("X/data", "X/indices")],
        lambda nodes: [nodes[path].update(shape=[1 << 21]) for path in ("X/data", "X/indices")],
        lambda nodes: nodes["X/indptr"].update(shape=[2 * 10**8]),
        lambda nodes: nodes["obs/_index"].update(shape=[2 * 10**9]),
        lambda nodes: nodes.update({"uns/image_0": nodes["obsm/spatial"] | {"shape": [15_000, 15_000]}}),
    ],
)
def test_a_malformed_store_is_refused_and_leaves_nothing(own, written, change):
    root = json.loads((written / "zarr.json").read_text())
    change(root["consolidated_metadata"]["metadata"])
    (written / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(BadInputError, match="malformed"):
        upload_folder(own, written)
    assert not files_of(own)


@pytest.mark.parametrize(
    ("path", "forged"),
    [
        ("X/data/c/0", lambda chunk: chunk[:4] + (2 * 10**9).to_bytes(4, "little") + chunk[8:]),
        ("obs/_index/c/0", lambda _: Zstd().encode((2 * 10**9).to_bytes(4, "little"))),
        ("uns/littoral/c", lambda _: Zstd().encode(b"\1" + bytes(300 << 20))),
    ],
    ids=["values", "rows", "compression"],
)
def test_a_chunk_whose_header_claims_too_much_is_refused(own, written, path, forged):
    (written / path).write_bytes(forged((written / path).read_bytes()))
    with pytest.raises(BadInputError, match="malformed"):
        upload_folder(own, written)
    assert not files_of(own)


def test_an_impossible_count_is_refused_by_its_row_and_gene(own):
    section = small_section(rows=3000)
    section.X = section.X.toarray()
    section.X[2500, 7] = 1e8
    with pytest.raises(BadInputError, match=r"spot-2500 has a count of 1e\+08 for GENE7"):
        own.upload(section)


def test_counts_that_point_outside_the_matrix_fail_the_job_and_not_the_service(own, written):
    zarr.open_array(written / "X/indices")[0] = np.iinfo(np.int32).max
    with pytest.raises(BadInputError, match="genes that do not exist"):
        own.check_quality(upload_folder(own, written).id)
    assert len(own.check_quality(small_section()).columns) == 60


def test_deleting_needs_consent_for_results_and_leaves_no_byte(own):
    data = own.upload(small_section())
    quality = own.check_quality(data)
    with pytest.raises(InUseError, match="1 result"):
        own.delete(data)
    assert own.delete(data, with_results=True) == [data.id, quality.id]
    assert not files_of(own)
    with pytest.raises(NotFoundError):
        own.get(quality.id)
    assert own.check_quality(small_section()).id == quality.id


def test_projects_do_not_see_each_other(own, lab):
    data = own.upload(small_section(77))
    with pytest.raises(NotFoundError):
        lab.check_quality(data.id)


def test_retention_keeps_old_data_while_a_young_result_needs_it(own, written):
    artifacts = Artifacts(Bucket(Settings()), own.project.name, 0)
    own.upload(small_section(1))
    needed = own.upload(small_section(2))
    between = datetime.now(UTC)
    result = own.check_quality(needed)
    begun = begin(own, written)
    send(own, begun.id, {"zarr.json": (written / "zarr.json").read_bytes()})

    sweep(artifacts, 30, between + timedelta(days=30))
    assert [each.id for each in own.list()] == [needed.id, result.id]
    sweep(artifacts, 30, between + timedelta(days=31))
    assert not files_of(own)
