"""Whether a model of cell types still gives the labels that a result holds."""

from littoral.store.meanings import UNKNOWN
from littoral.store.view import SUBSET, Step, View

CELL_TYPE, AGREEMENT = "cell_type", "label_agreement"
# These leave every cell in its group, and the model follows them by itself. The second is from 0.2.0.
FOLLOWED = ("rename_labels", "rename_cell_types", SUBSET)


def gives_types(step: Step) -> bool:
    return bool((meaning := step.stored.model_meaning) and meaning.gives == CELL_TYPE)


def is_outdated(view: View) -> bool:
    """True once cells were divided into sub-clusters or relabelled. The model must then learn the labels again."""
    if CELL_TYPE not in view.column_names or not any(map(gives_types, view.steps)):
        return False
    if any(step.kind not in FOLLOWED for step in view.authors(("column", CELL_TYPE))[1:]):
        return True
    # A label that was edited in an export, or laid over a later fit's, has lost its confidence.
    if (confidence := f"{CELL_TYPE}_confidence") not in view.column_names:
        return False
    labels, scores = (view.column_names[name].column(name) for name in (CELL_TYPE, confidence))
    return bool((scores.isna() & labels.notna() & (labels != UNKNOWN)).any())
