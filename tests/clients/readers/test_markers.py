import json
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from littoral.errors import BadInputError
from littoral.readers import MarkerTable, read_input
from tests.clients.readers.saving import WAYS, text, workbook

MARKERS = {"T cell, CD4": ["CD3E", "CD4", "IL7R"], "Mono/Macro": ["LYZ", "HLA-DRA"], "Épithélial": ["EPCAM"]}
WIDE = [list(MARKERS), ["CD3E", "LYZ", "EPCAM"], ["CD4", "HLA-DRA", ""], ["IL7R", "", ""]]
PAIRS = [[state, gene] for state, genes in MARKERS.items() for gene in genes]
LONG = [["Cell type", "Gene"], *PAIRS]


def read(source):
    return list(read_input("markers", source).groupby("state", sort=False)["gene"].agg(list).items())


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("rows", [WIDE, LONG], ids=["wide", "long"])
def test_a_list_saved_another_way_is_the_same_list(tmp_path, way, rows):
    assert read(WAYS[way](rows)(tmp_path)) == list(MARKERS.items())


@pytest.mark.parametrize(
    "save",
    [
        text(PAIRS),
        text([["who", "what"], *PAIRS]),
        text([row[::-1] for row in LONG]),
        text([["state", "markers"], *([state, ", ".join(genes)] for state, genes in MARKERS.items())]),
        text([[state, *genes] for state, genes in MARKERS.items()]),
        text([["state", "gene", "sign"], *([*pair, "+"] for pair in PAIRS), ["Mono/Macro", "CD19", "-"]]),
        text([["", *MARKERS], *([gene, *(int(state == each) for each in MARKERS)] for state, gene in PAIRS)]),
        workbook({"a": [LONG[0], *([state * (gene == MARKERS[state][0]), gene] for state, gene in PAIRS)]}),
        workbook({"About": [["These are our markers."], ["Ask before sharing them."]], "Markers": WIDE}),
    ],
)
def test_other_shapes(tmp_path, save):
    assert read(save(tmp_path)) == list(MARKERS.items())


def test_gmt_json_dicts_and_frames(tmp_path):
    lines = ["\t".join([state, "NOTAGENE", *genes]) for state, genes in MARKERS.items()]
    (tmp_path / "m.gmt").write_text("\n".join(lines), "utf-8")
    (tmp_path / "m.json").write_text(json.dumps(MARKERS))
    frames = [pd.DataFrame(WIDE[1:], columns=WIDE[0]), pd.DataFrame(PAIRS, columns=LONG[0])]
    for source in (tmp_path / "m.gmt", tmp_path / "m.json", MARKERS, pd.DataFrame.from_dict(MARKERS, "index"), *frames):
        assert read(source) == list(MARKERS.items())


@pytest.mark.parametrize(
    "lists",
    [
        {"T": ["CD3E", "CD3D"], "B": ["CD19", "MS4A1"]},
        {"0": ["CD3E", "CD3D"], "1": ["CD19", "MS4A1"], "2": ["LYZ", "CD14"]},
        {"OL": ["Mbp", "Mog", "Mag"], "OPC": ["Cspg4", "Olig1", "Sox10"], "CA1": ["Wfs1", "Pou3f1", "Fibcd1"]},
        {"Immune genes": ["CD3E", "CD3D"], "Downregulated": ["CD19", "MS4A1"], "Negative": ["LYZ", "CD14"]},
        {"γδ T": ["TRDC", "TRGC1"], "CD4−": ["CD8A", "CD8B"]},
    ],
)
def test_wide_lists_that_resemble_other_shapes(tmp_path, lists):
    assert read(text([list(lists), *zip(*lists.values(), strict=True)])(tmp_path)) == list(lists.items())


def test_a_sheet_for_each_state_with_true_date_cells(tmp_path):
    sheets = {"T": [["gene"], ["CD3E"], [datetime(2021, 9, 2)]], "B": [["CD19"], ["CCL3 CCL3L1"]]}
    assert read(workbook(sheets)(tmp_path)) == [("T", ["CD3E", "2021-09-02"]), ("B", ["CD19", "CCL3", "CCL3L1"])]


@pytest.mark.parametrize("mark", [".", ","])
def test_seurats_export_keeps_raised_significant_genes_by_their_gene_column(tmp_path, mark):
    rows = [["", "p_val", "avg_logFC", "p_val_adj", "cluster", "gene"]]
    for name, change, p, cluster in (("SOX4", -1.5, 1e-9, 0), ("CD3E", 2.5, 1e-9, 0), ("SOX4.1", 1.125, 0.001, 1)):
        rows.append([name, 0, *(str(value).replace(".", mark) for value in (change, p)), cluster, name[:4]])
    rows.append(["ACTB", 0, 1, f"0{mark}9", 1, "ACTB"])
    assert read(text(rows, ";")(tmp_path)) == [("0", ["CD3E"]), ("1", ["SOX4"])]


def test_scanpys_export_of_every_gene_is_cut_off():
    changes = range(100, -100, -1)
    export = {"group": "a", "names": [f"G{each}" for each in changes], "scores": changes, "logfoldchanges": changes}
    table = read_input("markers", pd.DataFrame(export | {"pvals_adj": 1e-5}))
    assert list(table["gene"]) == [f"G{each}" for each in range(100, 50, -1)]
    assert "50 most raised" in table.attrs["notes"][0]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "is empty"),
        ([["T", "T", "B"], ["CD3E", "CD3D", "CD19"]], "'T' twice"),
        ([["T", "B", "NK"], ["CD3E", "", "NKG7"]], "no genes for B"),
        ([["T", "", "NK"], ["CD3E", "CD19", "NKG7"]], "without a state"),
        ([["", "T", "B"], ["CD3E", "2.5", "0.1"], ["CD19", "0.2", "3.5"]], "numbers where genes"),
    ],
)
def test_a_bad_list_names_its_cause(tmp_path, rows, cause):
    with pytest.raises(BadInputError, match=cause):
        read(text(rows)(tmp_path))


def test_an_unknown_name_lists_the_built_in_sets():
    with pytest.raises(BadInputError, match="neither a file nor a built-in set"):
        read("imune")


BRAIN = {"OPC": ["Pdgfra", "Cspg4"], "Astro": ["Aqp4", "Gfap"], "Micro": ["Cx3cr1", "P2ry12"]}
NEURONS = {"Sst": ["Chodl", "Nos1"], "Vip": ["Crh", "Tac2"], "Pvalb": ["Syt2", "Kcnc1"]}


def by_columns(lists):
    return [list(lists), *zip(*lists.values(), strict=True)]


def by_rows(lists):
    return [[state, *genes] for state, genes in lists.items()]


def read_against(genes, source):
    return read_input("markers", source, genes).groupby("state", sort=False)["gene"].agg(list).to_dict()


@pytest.mark.parametrize("shape", [by_columns, by_rows])
@pytest.mark.parametrize(
    "lists",
    [
        BRAIN,
        {"Oligo": ["Mbp", "Mog"], "Astro": ["Gfap", "Agt"], "Neuron": ["Syp", "Nefl"]},
        {"CAF": ["DCN", "LUM"], "TAM": ["APOE", "MARCO"], "M1": ["TNF", "IL6"]},
        {"Stem cell": ["dl", "esg"], "Enterocyte": ["nub", "mex"], "EE": ["pros", "tk"]},
    ],
)
def test_the_datas_genes_show_which_way_a_list_runs(tmp_path, shape, lists):
    genes = [gene for each in lists.values() for gene in each]
    assert read_against(genes, text(shape(lists))(tmp_path)) == lists


@pytest.mark.parametrize(("layout", "shape"), [("columns", by_columns), ("rows", by_rows)])
def test_states_named_after_genes_leave_it_open(tmp_path, layout, shape):
    genes, path = np.ravel(by_rows(NEURONS)), text(shape(NEURONS))(tmp_path)
    with pytest.raises(BadInputError, match="--marker-layout"):
        read_against(genes, path)
    assert read_against(genes, MarkerTable(path, layout=layout)) == NEURONS


@pytest.mark.parametrize(
    "rows",
    [
        by_columns(BRAIN),
        [["Glia", "", "Immune"], *by_columns(BRAIN)],
        [[*row, remark] for row, remark in zip(by_columns(BRAIN), ["Remarks", "checked", "new"], strict=True)],
        [["cell type", "marker 1", "marker 2"], *by_rows(BRAIN)],
        [
            ["Name", "Positive markers", "Negative markers"],
            *([state, ",".join(genes), "Mbp,Plp1,Mog"] for state, genes in BRAIN.items()),
        ],
        [["Name", "Gate"], *([state, "+, ".join(genes) + "+, Mbp-"] for state, genes in BRAIN.items())],
        [
            [
                "species",
                "official gene symbol",
                "cell type",
                "nicknames",
                "ubiquitousness index",
                "germ layer",
                "organ",
            ],
            *(["Mm", gene, state, "AB1|CD2", "0.1", "Ectoderm", "Brain"] for state in BRAIN for gene in BRAIN[state]),
        ],
        [
            ["Wer", "Was", "Richtung"],
            *([state, gene, "up"] for state in BRAIN for gene in BRAIN[state]),
            ["OPC", "Mbp", "down"],
        ],
        [
            [f"{state}_{name}" for state in BRAIN for name in ("names", "logfoldchanges")],
            *([cell for genes in BRAIN.values() for cell in (genes[at], 2 - at)] for at in (0, 1)),
            ["Mbp", -1] * 3,
        ],
    ],
)
@pytest.mark.parametrize("genes", [[], ["Pdgfra", "Aqp4", "Gfap", "Cx3cr1", "Mbp", "Plp1", "Mog"]])
def test_tables_of_other_designs(tmp_path, rows, genes):
    assert read_against(genes, text(rows)(tmp_path)) == BRAIN


def test_options_name_the_columns_and_the_tissue(tmp_path):
    rows = [["tissue", "left", "right", "one", "two"]]
    rows += [
        ["Brain", "a", "c", "Aqp4", "Cd3e"],
        ["Brain", "b", "c", "Cspg4", "Cd4"],
        ["Liver", "a", "d", "Apoa1", "Cd8a"],
    ] * 2
    path = text(rows)(tmp_path)
    for asked, cause in [({}, "--marker-gene-column"), ({"gene_column": "one"}, "--marker-state-column")]:
        with pytest.raises(BadInputError, match=cause):
            read(MarkerTable(path, **asked))
    assert read(MarkerTable(path, "left", "one", "brain")) == [("a", ["Aqp4"]), ("b", ["Cspg4"])]
    with pytest.raises(BadInputError, match="It has: Brain, Liver"):
        read(MarkerTable(path, "left", "one", "Lung"))


@pytest.mark.parametrize("letters", [1, 4, 20])
@pytest.mark.parametrize("keys", ["names pvals", "names logfoldchanges pvals", "names scores", "names pvals pvals_adj"])
def test_scanpys_wide_table(tmp_path, keys, letters):
    ranks = np.r_[3, 2, 1, 0.01, -0.01, -2, -3]
    p = np.where(np.abs(ranks) > 0.5, 1e-9, 0.9)
    genes = {"T_reg": [f"CD{at + 1}" for at in range(7)], "B cell": [f"CD{7 - at}" for at in range(7)]}
    columns = {"logfoldchanges": ranks, "scores": ranks * (p < 0.05), "pvals": p, "pvals_adj": p}
    table = {f"{state}_{key[:letters]}": columns.get(key, genes[state]) for state in genes for key in keys.split()}
    pd.DataFrame(table).to_csv(tmp_path / "markers.csv")
    assert dict(read(tmp_path / "markers.csv")) == {state: names[:3] for state, names in genes.items()}
    assert [state for state, _ in read(pd.DataFrame(table).rename(columns=str.upper))] == ["T_REG", "B CELL"]


def test_rankings_of_every_gene_are_cut_off():
    genes = [f"CD{at}" for at in range(1, 200)]
    assert dict(read(pd.DataFrame({"T": genes, "B": genes[::-1]}))) == {"T": genes[:50], "B": genes[::-1][:50]}
