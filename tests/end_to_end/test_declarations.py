"""Every handler declares each label that its output holds."""

import pytest

from littoral.v1.jobs import JOBS
from tests.benchmarks.everything import requests
from tests.end_to_end.declared import undeclared

# Words that only look like the result's labels.
LOOKALIKES = {
    "review_states": {"markers.state"},  # a new marker list
    "score_fit": {"state_scores.state"},  # the truth
    "check_quality": {"section_quality.quality"},  # a section's verdict
    "subcluster": {"cell_lineage", "cell_type_runner_up", "reference_latent.cell_type"},  # the undivided type
}
# Other routes through a handler: a change to its usual request.
ROUTES = {
    "annotate by clusters": lambda _: {"reference": None, "label": None},
    "deconvolve with discovery": lambda _: {"discover": True},
    "deconvolve by reference": lambda of: of["annotate"] | {"markers": None},
    "differential_expression in a state": lambda _: {"states": ["State 1"], "versus": ["Hub 1"]},
    "compare_expression in a state": lambda _: {"state": "State 1"},
    "compare_imaging by hub": lambda of: {"source": of["moran"]["source"]},
    "find_regions as published": lambda _: {"preset": "published"},
    "latent_density by zone": lambda of: {"source": of["subset"]["source"], "group": "section", "case": "section_1"},
    "validate by hub": lambda of: {"source": of["moran"]["source"], "regions": "hub"},
}


@pytest.fixture(scope="module")
def usual(lab, tmp_path_factory):
    return requests(lab, 900, tmp_path_factory.mktemp("requests"))[0]


@pytest.mark.parametrize("case", [*(name for name in JOBS if not name.startswith("simulate")), *ROUTES])
def test_renaming_reaches_every_label_that_a_handler_writes(lab, usual, case):
    kind = case.split()[0]
    options = usual[kind] | (ROUTES[case](usual) if case in ROUTES else {})
    view = getattr(lab, kind)(**options).view
    steps = view.steps[1:] if JOBS[kind].amends else view.steps[-1:]
    assert undeclared(view, steps) == LOOKALIKES.get(kind, set())
    assert [
        name for step in steps for name in step.stored.table_names if f"table/{name}" not in step.stored.meanings
    ] == []
    assert all(step.stored.model_meaning for step in steps if step.stored.has_model)
