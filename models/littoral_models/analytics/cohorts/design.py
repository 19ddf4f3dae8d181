"""The study design. The unit is a patient within a group, however many sections or cells it gave."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from littoral_models.analytics.tissue import position
from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array, indicator
from littoral_models.numerics.statistics import ratio

MOST_GROUPS = 20


@dataclass(frozen=True)
class Outcome:
    """For each patient."""

    times: Array
    events: Array  # bool; False where the time is censored
    covariates: Array  # patients × terms
    strata: Array  # its commonest batch
    adjusted_for: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Cohort:
    samples: Array  # each row's sample, or -1. A sample is a section, or one patient's cores on it
    sample_table: pd.DataFrame  # section, patient, group, unit
    unit_table: pd.DataFrame  # patient, group
    batches: Array  # units × batches: the share of its samples in each; no columns where batch needs no allowance
    control: str
    cases: tuple[str, ...]
    outcome: Outcome | None = None  # with it, all patients are of one group

    @property
    def units(self) -> Array:
        """Each row's unit, or -1."""
        return np.asarray(np.append(self.sample_table["unit"], -1)[self.samples])

    def by_unit(self, values: Array) -> Array:
        """The mean over each unit's samples, leaving out NaN."""
        members = indicator(self.sample_table["unit"].to_numpy(), len(self.unit_table))
        return ratio(members @ np.nan_to_num(values), members @ np.isfinite(values).astype(float))

    def pooled(self, amounts: Array, sizes: Array) -> Array:
        """The ratio of the sums over each unit's samples."""
        members = indicator(self.sample_table["unit"].to_numpy(), len(self.unit_table)).astype(np.float64)
        return ratio(members @ amounts, members @ sizes)


def make_cohort(
    sections: pd.Series,
    patients: pd.Series,
    groups: pd.Series,
    batches: pd.Series | None = None,
    control: str | None = None,
    case: str | None = None,
) -> Cohort:
    """Each column has a label for every row. Every other group is compared with `control`, unless `case` names one."""
    names = [str(name) for name in pd.Categorical(groups).remove_unused_categories().categories]
    if not 2 <= len(names) <= MOST_GROUPS:
        raise InputError(
            "BAD_GROUPS",
            f"A comparison needs 2 to {MOST_GROUPS} groups, and column {groups.name!r} has {len(names)}. "
            "Give each section its group in the sample sheet, or name another column.",
        )
    for name in filter(None, (control, case)):
        position(name, names, "group")
    control = control or next(name for name in names if name != case)
    if case == control:
        raise InputError("BAD_GROUPS", f"Group {case!r} cannot be compared with itself. Name another as the control.")
    cases = (case,) if case else tuple(name for name in names if name != control)
    return _cohort(sections, patients, groups, batches, control, cases)


def follow_cohort(
    sections: pd.Series, patients: pd.Series, batches: pd.Series | None, clinical: pd.DataFrame
) -> Cohort:
    """`clinical` has each row's time, event (1 or 0) and covariates. Patients that lack any of them are left out."""
    by_patient = clinical.groupby(patients, observed=True)
    if len(torn := by_patient.nunique().stack().loc[lambda counts: counts > 1]):
        patient, column = torn.index[0]
        raise InputError(
            "BAD_OUTCOME",
            f"Patient {patient} has {torn.iloc[0]} different values of {column}. A time, an event or a covariate must "
            "be the same in all of a patient's rows.",
        )
    known = by_patient.first()
    table, gaps = known.dropna(), known.isna().sum()
    lacking = ", ".join(f"{name} ({count})" for name, count in gaps[gaps > 0].items())
    if table.empty or not table.iloc[:, 1].any():
        cause = (
            f"No patient has every column; these are lacking: {lacking}" if table.empty else "No patient had the event"
        )
        raise InputError("BAD_OUTCOME", f"{cause}. Check the columns {', '.join(clinical)}.")
    everybody = pd.Series(pd.Categorical.from_codes(patients.isin(table.index) - 1, ["all"]), patients.index)
    cohort = _cohort(sections, patients, everybody, batches, "all", ())
    table = table.set_axis(table.index.astype(str)).loc[cohort.unit_table["patient"]]
    terms = [
        pd.get_dummies(each.astype(str)).iloc[:, 1:] if each.dtype.kind == "O" else each for _, each in table.items()
    ]
    design = np.column_stack([np.asarray(each, float) for each in terms])
    strata = cohort.batches.argmax(axis=1) if cohort.batches.size else np.zeros(len(table), np.intp)
    notes = [f"{len(known) - len(table)} patient(s) were left out for lack of: {lacking}."] * bool(lacking)
    notes += ["Patients are compared within their batch. ignore_batch compares them all."] * bool(strata.any())
    outcome = Outcome(design[:, 0], design[:, 1] > 0, design[:, 2:], strata, tuple(table.columns[2:]), tuple(notes))
    return replace(cohort, outcome=outcome)


def _cohort(
    sections: pd.Series,
    patients: pd.Series,
    groups: pd.Series,
    batches: pd.Series | None,
    control: str,
    cases: tuple[str, ...],
) -> Cohort:
    columns = {"group": groups, "patient": patients, "section": sections, "batch": 0 if batches is None else batches}
    frame = pd.DataFrame(columns)
    frame["batch"] = pd.factorize(frame["batch"])[0]
    grouped = frame.groupby(list(columns), observed=True)
    table = grouped.size().index.to_frame(index=False)
    table = table.astype(dict.fromkeys(("group", "patient", "section"), str))
    if table.empty:
        raise InputError("NO_PATIENTS", "No row has both a patient and a group. Fill both in the sample sheet.")
    table["unit"] = table.groupby(["group", "patient"], sort=False).ngroup()
    shares = pd.crosstab(table["unit"], table["batch"], normalize="index").to_numpy()
    # A batch of one patient's own is part of that patient's variation.
    shared = shares.shape[1] > 1 and table.groupby("batch")["patient"].nunique().max() > 1
    return Cohort(
        grouped.ngroup().fillna(-1).to_numpy(np.intp),
        table[["section", "patient", "group", "unit"]],
        table.drop_duplicates("unit", ignore_index=True)[["patient", "group"]],
        shares if shared else shares[:, :0],
        control,
        cases,
    )
