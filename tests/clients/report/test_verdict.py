import ast

import numpy as np
import pandas as pd

from littoral.exports.references import REFERENCES, citations_in, references_in
from littoral.plots import figure
from littoral.plots.colours import Palette
from littoral.report.study import Study
from littoral.report.titles import STEP_TITLES
from littoral.report.verdict import Verdict
from littoral.store.cautions import Rank, caution_table, whole_caution
from littoral.store.output import Output
from littoral.v1.jobs import JOBS
from tests.clients.results import SECTIONS, grid_dataset, stored_view
from tests.conftest import ROOT


def test_any_steps_cautions_join_the_verdict_by_rank_and_the_worst_holds():
    tables = [
        caution_table(
            "zone", [("zone_1", "stable", ""), ("zone_2", "unstable", "it moves"), ("zone_3", "unstable", "it moves")]
        ),
        caution_table("state", [("B", "doubtful", "it is rare"), ("T", "sound", ""), ("NK", "absent", "it is unseen")]),
        caution_table("state", [("B", "unreliable", "it is rare; it drifts"), ("T", "sound", "")]),
        caution_table("cell_type", [("", "doubtful", "the reference is another tissue's")]),
        caution_table("section", [("A", "hazy", "it is thick")], Rank.MINOR),
        whole_caution("fit", "poor", "the states explain little"),
    ]
    verdict = Verdict.of(None, tables)
    assert [(each.heading, each.names, each.reason) for each in verdict.findings] == [
        ("Poor fit", [], "The states explain little."),
        ("Unreliable state", ["B"], "It is rare, and it drifts."),
        ("Doubtful cell types", [], "The reference is another tissue's."),
        ("Unstable zones", ["zone_2", "zone_3"], "In each case, it moves."),
        ("Hazy section", ["A"], "It is thick."),
        ("Absent state", ["NK"], "It is unseen."),
    ]
    assert verdict.summary == "" and verdict.on_the_whole == verdict.findings[:1]
    assert Verdict.of(None, tables[:-1]).summary == "1 of 3 zones and 1 of 3 states passed the checks."
    assert Verdict.of(None, []).summary == ""


def test_cautions_in_a_results_own_figures_reach_the_verdict(tmp_path):
    def findings(name, scale):
        columns = {
            "background_share": np.where(dataset.rows["section"] == "right", 0.8 * scale, 0.1),
            "doublet": np.arange(288) < 32 * scale,
            "cell_type": np.where(np.arange(288) < 180 * scale, "unknown", "T"),
        }
        tables = {
            "states": pd.DataFrame({"state": ["T", "B"], "call": "present", "interval_width": [0.7 * scale, 0.1]}),
            "marker_audit": pd.DataFrame({"state": ["T", "B"], "supplied": 8, "matched": [8 - int(7 * scale), 6]}),
        }
        output = Output(columns=pd.DataFrame(columns), tables=tables)
        view = stored_view(tmp_path / name, dataset=Output(dataset=dataset), deconvolve=output)
        return [(each.heading, *each.names, each.reason) for each in Study([view], Palette([view])).verdict.findings]

    dataset = grid_dataset()
    assert findings("mild", 0.2) == []
    found = findings("grave", 1)
    assert [each[:-1] for each in found] == [
        ("Incomplete labelling",),
        ("Doubtful segmentation",),
        ("Incomplete marker list",),
        ("Doubtful section", "right"),
        ("Uncertain state", "T"),
    ]
    for (*_, reason), figure_given in zip(found, ("62%", "11%", "7 of its 16", "80%", "60 percentage"), strict=True):
        assert figure_given in reason


def test_every_work_that_a_method_cites_has_its_reference():
    nodes = (node for path in (ROOT / "services").rglob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    cited = set().union(*map(citations_in, texts))
    assert len(cited) > 20
    assert cited - REFERENCES.keys() == set(), "add these to clients/littoral/exports/references.py"
    for key, reference in REFERENCES.items():
        assert reference.startswith(key.split()[0]) and f"({key[-4:]})" in reference


def test_every_kind_of_step_has_a_title():
    assert JOBS.keys() - STEP_TITLES.keys() == set(), "add these to clients/littoral/report/titles.py"


def test_only_what_is_cited_is_listed_however_it_is_written():
    listed = references_in("Ripley's (1977) K (He et al., 2024; Moran 1950), after He et al. (2024), on 2000 genes.")
    assert [reference.split()[0] for reference in listed] == ["He", "Moran", "Ripley"]


def test_poor_sections_and_weak_cell_types_are_read_from_their_steps_tables(tmp_path):
    dataset = grid_dataset()
    tables = {
        "section_quality": pd.DataFrame({"section": SECTIONS, "quality": ["good", "poor"], "problems": ["", "folds"]}),
        "cell_marker_audit": pd.DataFrame(
            {"state": ["Fat", "T", "Unused"], "supplied": [7, 2, 9], "matched": [2, 2, 1]}
        ),
        "unresolved_types": pd.DataFrame({"type": ["pDC"], "reason": ["one marker"]}),
        "cluster_stability": pd.DataFrame({"cell_type": ["Fat", "T"], "stability": [0.9, 0.2]}),
    }
    typed = Output(columns=pd.DataFrame({"cell_type": ["Fat", "T"] * (len(dataset.rows) // 2)}), tables=tables)
    view = stored_view(tmp_path, dataset=Output(dataset=dataset), annotate=typed)
    verdict = Study([view], Palette([view])).verdict
    assert [(each.heading, *each.names) for each in verdict.findings] == [
        ("Poor section", "right"),
        ("Incomplete marker list",),
        ("Doubtful cell type", "Fat"),
        ("Unresolved cell type", "pDC"),
        ("Unstable cell type", "T"),
    ]
    assert verdict.summary == "The commonest cells are Fat (50%) and T (50%). 1 of 2 sections passed the checks."
    assert "right (poor)" in [text.get_text() for text in figure(view, "cell_type").texts]
