"""What a spot fit's outputs mean."""

from littoral.store.meanings import (
    MAX,
    MODEL,
    OF_FIT,
    OF_SECTIONS,
    SHARES,
    STATES,
    SUM,
    Matrix,
    Meaning,
    Model,
    Table,
    average,
    by_label,
    first,
    mean,
)

# A sum of states is at least as surely present as any of its parts.
SUREST = ("present", "uncertain", "unresolved", "absent")
FIGURES = {
    "mean_proportion": average(STATES, "group_proportions"),
    "share_of_spots_present": average("detection", "group_detection", equals=1),
}
OVERALL = FIGURES | {"call": first(*SUREST, among="section_states")}
MEANINGS: dict[str, Meaning] = {
    # The ends of intervals add up too, which can only widen them.
    **dict.fromkeys((STATES, "proportions_low", "proportions_high", "group_proportions"), Matrix(STATES, SHARES)),
    "cell_numbers": Matrix(STATES, SUM),
    **dict.fromkeys(("presence", "detection", "group_detection"), Matrix(STATES, MAX)),
    "states": Table({"state": STATES, "interval_width": mean(), "rna_per_cell": mean(), **OVERALL}, "fit"),
    "state_groups": Table({"states": STATES, **OVERALL}, "fit"),
    "section_states": Table({"state": STATES, "call": first(*SUREST), "marker_fold": MAX, **FIGURES}, "fit"),
    # Profiles are averaged over RNA.
    "state_profiles": Table(basis="fit", headings=Matrix(STATES, mean("rna_per_cell", of="states"))),
    **dict.fromkeys(("markers", "driver_genes", "marker_audit", "state_checks"), by_label("state", STATES, "gene")),
    "discovery": Table({"state": STATES, "nearest": STATES}, "input"),
    "separability": Table({"state": STATES, "other_state": STATES}, "fit"),
    **dict.fromkeys(("fit_verdict", "context_weights", "unassigned_genes", "marker_renamings", "state_number"), OF_FIT),
    **dict.fromkeys(("section_background", "section_lineages"), OF_SECTIONS),
    "lineages": OF_FIT,
    **dict.fromkeys(("state_lineages", "tumour_states"), Table({"state": STATES}, "input")),
    MODEL: Model(STATES, {"states": STATES}, count="states"),
}
