"""Find labels that renaming would miss, by looking for their names in everything that a result says."""

import re

import pandas as pd

from littoral.amending.parts import Parts
from littoral.amending.renaming import rename, renaming_of
from littoral.store.meanings import UNASSIGNED, UNKNOWN, Detail
from littoral.store.placeholders import plain
from littoral.store.templates import by_plain_text, texts_in
from littoral_services.shared.labellings import all_labellings

# Labels that no sentence holds by chance. Others, such as "good", count only as a table's whole cell.
DISTINCTIVE = re.compile(r".*\d.*|treated")
KEPT = {UNKNOWN, UNASSIGNED, "True", "False"}


def texts_of(name, part):
    """Each with its place."""
    if isinstance(part, pd.Series):
        return [(name, text) for text in texts_in(part)]
    cells = [(f"{name}.{column}", text) for column, values in part.items() for text in texts_in(values)]
    return [*((name, heading) for heading in part.columns if DISTINCTIVE.fullmatch(heading)), *cells]


def undeclared(view, steps):
    """The places in these steps that keep an old label, or are lost, when every labelling is renamed."""
    parts, old = Parts.of_view(view), set()
    sentences = [
        by_plain_text(step.stored.templates)(text)
        for step in steps
        for text in (
            *step.stored.notes,
            *(each for chart in step.stored.charts for each in (chart.title, chart.caption)),
        )
    ]
    for place, (labelling, labels) in enumerate(all_labellings(view).items()):
        if isinstance(parts.meanings.get(("column", labelling)), Detail) or labelling.endswith("status"):
            continue
        # As they are now, since a clone is named after its patient.
        now = renaming_of(parts, labelling, {}).labels
        renaming = renaming_of(
            parts, labelling, {each: f"<{place}:{at}>" for at, each in enumerate(now) if each not in KEPT}
        )
        rename(parts, renaming)
        old, sentences = old | labels - KEPT, list(map(renaming.sentence, sentences))
    within = "|".join(re.escape(label) for label in old if DISTINCTIVE.fullmatch(label))
    names = [name for step in steps for name in step.stored.names]
    texts = [each for name in names if name in parts for each in texts_of(name[1], parts[name])]
    stale = {
        place
        for place, text in [*texts, *((plain(text), text) for text in sentences)]
        if plain(text) in old or re.search(rf"(?<!\w)({within})(?!\w)", plain(text))
    }
    return stale | {f"{name[1]} is dropped" for name in parts.dropped.intersection(names)}
