"""Malignant cells and copy number."""

from dataclasses import replace

import numpy as np
import pandas as pd

from littoral.store.cautions import Rank, caution_table
from littoral.store.meanings import SHARES, STATES, UNASSIGNED, Labelling, Matrix, Meaning, Table
from littoral.store.output import Chart, Output
from littoral.store.placeholders import mention
from littoral.store.view import View
from littoral.v1 import tumours_pb2 as messages
from littoral.v1.options_pb2 import PRESET_PUBLISHED
from littoral_models.analytics.tumours import infercnv
from littoral_models.analytics.tumours.copy_number import CopyNumber
from littoral_models.analytics.tumours.diploid import Diploid
from littoral_models.analytics.tumours.genome import locate
from littoral_models.analytics.tumours.groups import GROUPS
from littoral_models.analytics.tumours.malignancy import EPITHELIUM, NOTHING, RUNS, call_copy_number, malignant_parts
from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array
from littoral_services.analytics import selection
from littoral_services.analytics.presence import MALIGNANT, MALIGNANT_PARTS, REMAINDER, fitted_states
from littoral_services.runtime.context import Context
from littoral_services.shared.genes import gene_index

NORMAL_SHARE = 0.8
WEAK_AGREEMENT = 0.3
ATLAS = "an atlas of normal cells (Danaher et al. 2022)"
GAINS = "Above zero is a gain and below it a loss, relative to normal tissue."
CALL_MAPS = (
    Chart("map", "Malignant share", "malignant_share", caption="The share of the cells that are malignant."),
    Chart("map", "Malignant or not", "copy_number_call", caption="Malignant where the share is near the tumour's own."),
)
EPITHELIUM_MAP = Chart("map", "Epithelial share", "epithelial_share", caption="The most that a carcinoma could be.")
CLONE_MAPS = (
    Chart("map", "Copy number score", "copy_number_score", caption="Higher where the tumour's changes are stronger."),
    Chart("map", "Copy number clones", "copy_number_clone"),
)
BY_CHROMOSOME = Chart(
    "heatmap", "Gains and losses", "copy_number_chromosomes", "chromosome", "clone", "log_ratio", caption=GAINS
)
BY_CLONE = Chart(
    "genome",
    "Copy number along the genome",
    "copy_number_windows",
    "window",
    "clone",
    "log_ratio",
    "chromosome",
    low="arm",
    high="cancer_genes",
    caption=f"{GAINS} Dashed lines part a chromosome's arms.",
)
BY_STRIP = replace(
    BY_CLONE,
    source="copy_number_strips",
    y="strip",
    size="clone",
    caption=f"Each row pools a few spots or cells, the most malignant first. {BY_CLONE.caption}",
)


def copy_number(request: messages.CopyNumberRequest, context: Context) -> Output:
    view, positions = context.open(request.source), context.optional_table(request.gene_positions)
    index = gene_index(view, context.optional_table(request.gene_names))
    located, notes = (None, ()) if positions is None else locate(index, positions)
    # A clone is named after its patient.
    patients = selection.patients_of(view)
    patients = patients.rename_categories(lambda name: mention(selection.patient_column(view), name))
    shares, data = _shares(view), selection.expression_of(view)
    normal_states = list(request.normal) if shares is not None and not request.by else []
    normal, settings = _normal_rows(request, view, normal_states), (request.window, request.seed, context.monitor)
    if request.preset == PRESET_PUBLISHED:
        if located is None:
            raise InputError("NO_GENE_POSITIONS", "inferCNV needs each gene's position. Give gene_positions.")
        found = infercnv.infer_copy_number(
            data, located, patients, normal, request.clones or infercnv.CLONES, *settings
        )
        return _published(request, found, _output(found, notes))

    hosts = (
        [] if shares is None else [state for state in _epithelial_states(view, shares) if state not in normal_states]
    )
    epithelial = None if shares is None else shares[hosts].sum(axis=1).to_numpy()
    are_cells = shares is None and ("cell_type" in view.column_names or view.dataset.boundaries is not None)
    found = call_copy_number(
        data, located, patients, normal, request.clones or GROUPS, *settings, epithelial, are_cells
    )
    output, table = _output(found, notes), found.patients
    malignant, uncalled = int(table["malignant_rows"].sum()), table["patient"][table["evidence"] == NOTHING]
    if shares is not None and malignant:
        output.matrices[MALIGNANT_PARTS] = malignant_parts(found.rows["malignant_share"].to_numpy(), shares, hosts)
    if len(uncalled):
        why = "no gene positions were given" if located is None else "its runs along the genome tell too little"
        reason = f"{why}, and no normal epithelium was named"
        output.tables["copy_number_checks"] = caution_table(
            selection.patient_column(view) or "section", [(name, "no call", reason) for name in uncalled], Rank.SERIOUS
        )
    charts = [*CALL_MAPS * (len(uncalled) < len(table)), *[EPITHELIUM_MAP] * bool(len(uncalled))]
    charts += [*CLONE_MAPS * bool(table["clones"].any()), *(BY_CHROMOSOME, BY_STRIP) * bool(found.along)]
    return replace(
        output,
        facts=output.facts | {"clones": int(table["clones"].sum()), "malignant_rows": malignant},
        notes=(*notes, *_notes(found, are_known=shares is not None or are_cells)),
        charts=tuple(charts),
        method=_method(request, found, is_fitted=shares is not None),
    )


def _shares(view: View) -> pd.DataFrame | None:
    """The fit's present states, and what it left unassigned."""
    if STATES not in view.matrix_names:
        return None
    found = fitted_states(view)
    return found.shares.fillna(0).assign(**{UNASSIGNED: found.unassigned})


def _epithelial_states(view: View, shares: pd.DataFrame) -> list[str]:
    """By their profiles. A list without a carcinoma's state leaves the carcinoma unassigned."""
    if "state_profiles" not in view.table_names:
        return list(shares)
    profiles = view.table("state_profiles")
    genes = profiles.iloc[:, 0].to_numpy(str)
    levels = profiles.reindex(columns=shares.columns, fill_value=0).to_numpy(float).T
    is_epithelial = Diploid(genes, np.ones(len(genes), bool)).epithelial(levels) > 0.5
    return list(shares.columns[is_epithelial | (shares.columns == UNASSIGNED)])


def _normal_rows(request: messages.CopyNumberRequest, view: View, states: list[str]) -> Array | None:
    if states:
        return np.asarray(selection.proportions_of(view, states).sum(axis=1) > NORMAL_SHARE)
    return selection.rows_with(view, request.by or "cell_type", request.normal) if request.normal else None


def _output(found: CopyNumber, notes: tuple[str, ...]) -> Output:
    tables, matrices, facts = {"copy_number_patients": found.patients}, {}, {}
    if (along := found.along) is not None:
        by_chromosome = along.profiles.groupby(["clone", "chromosome"], sort=False, as_index=False)["log_ratio"].mean()
        tables |= {
            "copy_number_windows": along.profiles,
            "copy_number_chromosomes": by_chromosome,
            "copy_number_tree": along.tree,
            "copy_number_coverage": along.genome.coverage,
            "unplaced_genes": along.genome.unplaced,
        } | {f"copy_number_{name}": table for name, table in along.details.items()}
        matrices = {"copy_number": along.chromosomes}
        facts = {"genes_used": len(along.genome.genes), "genes_left_out": len(along.genome.unplaced)}
    described = Table(dict.fromkeys(("clone", "left", "right"), "copy_number_clone"))
    meanings: dict[str, Meaning] = dict.fromkeys([*tables, "copy_number_checks"], described)
    meanings |= {"copy_number_clone": Labelling(), "copy_number_call": Labelling(qualifier=REMAINDER)}
    meanings |= {MALIGNANT_PARTS: Matrix(STATES, SHARES)}
    return Output(found.rows, matrices, tables, facts=dict(facts), notes=notes, meanings=meanings)


def _notes(found: CopyNumber, *, are_known: bool) -> list[str]:
    table = found.patients
    findings = {
        "No clone was found in {}: genes do not change in runs along the genome. That is so in normal tissue, but "
        "also in a near-diploid tumour.": (table["evidence"] == RUNS) & (table["clones"] == 0),
        "Without runs along the genome, all epithelium that was not named normal is called malignant in {}. Check "
        "that `normal` names every normal epithelium.": table["evidence"] == EPITHELIUM,
        "There is no call in {}: nothing tells malignant from normal epithelium, so `epithelial_share` is only an "
        "upper limit. Give gene positions for whole-transcriptome data, or name the normal epithelium in `normal`. "
        "Later analyses go on using the states as they are.": table["evidence"] == NOTHING,
        "Even the least aneuploid tissue of {} holds much tumour RNA, so its shares rest on the atlas, and are less "
        "sure.": (table["aneuploid_reference"] > 0.5) & (table["clones"] > 0),
    }
    notes = [text.format(", ".join(table["patient"][chosen])) for text, chosen in findings.items() if chosen.any()]
    if table["malignant_rows"].any() and not are_known:
        notes.append(
            "Without a fit, shares are of RNA, and stroma that holds stray tumour RNA may be called malignant."
        )
    elif table["malignant_rows"].any() and (table["evidence"] != NOTHING).all():
        notes.append(f"Analyses of this result have the state {MALIGNANT}, apart from normal epithelium.")
    return notes


def _reference(request: messages.CopyNumberRequest) -> str:
    if request.normal:
        return f"The reference was the tissue named normal ({', '.join(request.normal)})."
    part = "fifth" if request.preset == PRESET_PUBLISHED else "quarter"
    return f"The reference was each patient's {part} of spots or cells that was least aneuploid against {ATLAS}."


def _method(request: messages.CopyNumberRequest, found: CopyNumber, *, is_fitted: bool) -> str:
    text = f"Each spot's or cell's share of epithelium came from {'the fitted states and ' * is_fitted}{ATLAS}."
    if (found.patients["evidence"] == RUNS).any():
        corrected = "" if request.normal else " Runs that it held itself, beyond the instrument's, were added back."
        text += (
            " Each patient's spots or cells were grouped by Ward clustering. A group was a clone if its genes rose and "
            "fell in runs along the autosomes, against a null of shuffled gene order, after allowing for gene density "
            f"and expression level. {_reference(request)}{corrected} The malignant share was the part of the "
            "epithelium that showed a clone's runs, carried from groups to rows by regression on expression."
        )
    if (found.patients["evidence"] == EPITHELIUM).any():
        text += f" Without runs, epithelium other than {', '.join(request.normal)} was taken as malignant."
    return text


def _published(request: messages.CopyNumberRequest, found: CopyNumber, output: Output) -> Output:
    notes = [
        "A spot's amplitude also reflects how much of it is tumour, and clones are groups, not calls of malignancy."
    ]
    if weak := list(found.patients["patient"][found.patients["genomic_agreement"] < WEAK_AGREEMENT]):
        notes.append(
            f"In {', '.join(weak)}, neighbouring genes hardly change together: there is little sign of copy number."
        )
    return replace(
        output,
        notes=(*output.notes, *notes),
        charts=(*CLONE_MAPS, BY_CHROMOSOME, BY_CLONE),
        method="Copy number was inferred for each patient as in inferCNV (Tirosh et al. 2016): log expression less "
        f"that of a reference was clipped at ±3, averaged over {request.window} genes along each autosome, corrected "
        f"for depth and median-centred. {_reference(request)} Clones came from Ward clustering. A spot's score is its "
        "projection on the patient's mean profile, pooled with the spots that touch it.",
    )
