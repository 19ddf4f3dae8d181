"""Count a table again from the rows, and narrow every table to a subset."""

import numpy as np
import pandas as pd

from littoral.amending.parts import Parts
from littoral.store.meanings import DENSITIES, SECTION, Rule, Table
from littoral.store.supersession import Name

AREA, DENSITY = DENSITIES
COUNTED = ("count", "fraction")


def counted_from(meaning: Table) -> set[str]:
    """The columns and matrices from which some of its numbers can be counted again."""
    averaged = {source for rule in meaning.rules.values() if rule.how == "average" for source in rule.of}
    return averaged | (meaning.labellings if meaning.is_counted else set())


def recount(parts: Parts, name: Name, meaning: Table) -> None:
    if not meaning.is_counted:
        parts.put(name, _with_averages(parts, parts[name], meaning))
    elif all(("column", labelling) in parts for labelling in meaning.labellings):
        parts.put(name, _counted(parts, parts[name], meaning))
    else:
        parts.drop(name)


def _counted(parts: Parts, old: pd.DataFrame, meaning: Table) -> pd.DataFrame:
    keys, rules = list(meaning.label_columns), meaning.rules
    rows = pd.DataFrame({key: parts.labels(labelling) for key, labelling in meaning.label_columns.items()})
    averaged = {name: rule.of[0] for name, rule in rules.items() if rule.how == "average"}
    for name, source in averaged.items():
        rows[name] = parts["column", source] if ("column", source) in parts.meanings else np.nan
    groups = rows.groupby(keys, observed=not any(rule.how == "count" and rule.equals == 0 for rule in rules.values()))
    counts = groups.size()
    fractions = (counts / counts.groupby(level=0, observed=True).transform("sum")).fillna(0)
    figures = {
        name: counts if rule.how == "count" else fractions for name, rule in rules.items() if rule.how in COUNTED
    }
    table = pd.DataFrame(figures | {name: groups[name].mean() for name in averaged}).reset_index()
    texts = [key for key in keys if not isinstance(old[key].dtype, pd.CategoricalDtype)]
    table = table.astype(dict.fromkeys(texts, object))
    return table.assign(**_densities(old, table, meaning)).reindex(columns=old.columns)


def _densities(old: pd.DataFrame, new: pd.DataFrame, meaning: Table) -> dict[str, pd.Series]:
    """See `meanings.densities`. `old` has the new labels already."""
    if AREA not in old or AREA not in meaning.rules:
        return {}
    count = next(name for name, rule in meaning.rules.items() if rule.how == "count")
    keys = list(shared := meaning.rules[AREA].of) or list(meaning.label_columns)
    old, new = (each.astype(dict.fromkeys(keys, str)) for each in (old, new))
    cells = old.get(DENSITY, np.nan) * old[AREA]
    before = (
        old.assign(cells_=cells).groupby(keys).agg({count: "sum", AREA: "first" if shared else "sum", "cells_": "sum"})
    )
    before = new[keys].join(before, on=keys)
    area = before[AREA].where(before[count] == new.groupby(keys)[count].transform("sum"))
    return {AREA: area, DENSITY: before["cells_"] * new[count] / before[count] / area}


def _with_averages(parts: Parts, table: pd.DataFrame, meaning: Table) -> pd.DataFrame:
    """Each row's label is a heading of the matrices that are averaged."""
    key, figures = next(iter(meaning.label_columns)), {}
    for name, rule in meaning.rules.items():
        if rule.how != "average":
            continue
        matrices = [parts["matrix", source] for source in rule.of if ("matrix", source) in parts]
        if not matrices:
            figures[name] = np.full(len(table), np.nan)
            continue
        values = pd.concat(matrices, axis=1)
        values = values if rule.equals is None else (values == rule.equals).where(values.notna()).astype(float)
        if SECTION in table:
            means = values.groupby(parts.labels(SECTION).array, observed=True).mean().stack()
            figures[name] = means.reindex(pd.MultiIndex.from_frame(table[[SECTION, key]].astype(object))).to_numpy()
        else:
            figures[name] = values.mean().reindex(table[key].astype(object)).to_numpy()
    return table.assign(**figures)


def narrow(parts: Parts, keeps_sections_whole: bool) -> None:
    """The per-row parts already hold only the subset's rows."""
    sections = parts.labels(SECTION).cat.remove_unused_categories().cat.categories
    for name, meaning in parts.tables():
        is_by_section = SECTION in meaning.columns
        holds = meaning.basis != "rows" and (meaning.basis != "sections" or (keeps_sections_whole and is_by_section))
        if not (holds or meaning.is_counted):
            parts.drop(name)
            continue
        if is_by_section and not (is_kept := parts[name][SECTION].isin(sections)).all():
            parts.put(name, parts[name][is_kept])
        if counted_from(meaning):
            recount(parts, name, meaning)
    for name, meaning in parts.tables():
        for column, rule in meaning.rules.items():
            if rule.how == "first" and rule.of and ("table", rule.of[0]) in parts:
                parts.put(name, _with_first(parts[name], meaning, column, rule, parts))


def _with_first(table: pd.DataFrame, meaning: Table, column: str, rule: Rule, parts: Parts) -> pd.DataFrame:
    among, among_meaning = parts["table", rule.of[0]], parts.meanings["table", rule.of[0]]
    assert isinstance(among_meaning, Table)
    key, among_key = (next(iter(each.label_columns)) for each in (meaning, among_meaning))
    ranked = pd.Series(pd.Categorical(among[column], rule.order, ordered=True))
    firsts = ranked.groupby(among[among_key].to_numpy(object)).min().astype(object)
    return table.assign(**{column: table[key].astype(object).map(firsts)})
