"""Results in R, by base R and by the manual's own way into Seurat."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

from tests.clients.readers.test_r_objects import run_r
from tests.conftest import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("Rscript"), reason="needs Rscript with Seurat; .ci/run installs it")
BASE = """
x <- readRDS("result.rds")
stopifnot(!"Matrix" %in% loadedNamespaces(), is.factor(x$rows$own), is.logical(x$rows$flag))
write.csv(x$rows[c("own", "flag", "whole", "long")], "rows.csv")
write.csv(x$tables$states, "states.csv")
cat(names(x$tables))
"""
FROM_SEURAT = """
write.csv(t(as.matrix(LayerData(tissue, "counts"))), "counts.csv")
write.csv(tissue[[]], "meta.csv")
write.csv(do.call(rbind, lapply(Images(tissue), function(name) GetTissueCoordinates(tissue[[name]]))), "places.csv")
ggplot2::ggsave("map.pdf", ImageFeaturePlot(tissue, "State 2", fov = Images(tissue)[2]))
"""


def test_r_reads_the_whole_result_and_seurat_takes_it(lab, tmp_path):
    spots = lab.simulate_spots(spots=75, sections=2, states=3, genes=120, seed=31)
    own = pd.DataFrame(
        {"own": ["Mono/Macro", "γδ T", np.nan] * 50, "long": 2**60 + np.arange(150)}, spots.columns.index
    )
    own = own.assign(flag=pd.array([True, None, False] * 50), whole=pd.array([1, 2, None] * 50))
    adata = lab.deconvolve(spots, markers=spots).to_anndata()
    adata.obs[list(own)] = own.astype({"own": "category"})
    fit = lab.upload(adata)
    fit.export(tmp_path / "result.rds")

    def read(name, **options):
        return pd.read_csv(tmp_path / f"{name}.csv", index_col=0, **options)

    assert run_r(tmp_path, "-e", BASE).split() == list(fit.view.table_names)
    pd.testing.assert_frame_equal(read("rows", dtype=own.dtypes.to_dict())[list(own)], own, check_names=False)
    np.testing.assert_allclose(read("states")["mean_proportion"], fit["states"]["mean_proportion"], rtol=1e-6)

    (recipe,) = re.findall(r"^```r\n(.*?)^```", (ROOT / "docs/outputs.md").read_text(), re.MULTILINE | re.DOTALL)
    (tmp_path / "recipe.R").write_text(recipe + FROM_SEURAT)
    run_r(tmp_path, "recipe.R")
    assert list(read("counts").index) == list(adata.obs_names)
    np.testing.assert_array_equal(read("counts"), adata.X.toarray())
    np.testing.assert_allclose(read("meta")[fit["proportions"].columns], fit["proportions"], atol=1e-6)
    np.testing.assert_allclose(read("places").set_index("cell").loc[adata.obs_names, ["x", "y"]], adata.obsm["spatial"])
