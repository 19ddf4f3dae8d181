"""A label within other text: a note, a title, a fact, a table's cell, a category or a matrix's heading.

    f"Most fits drew {mentions('zone', unstable)} otherwise."

A store holds the plain text, with the template beside it. Renaming rewrites the templates and nothing else.
"""

import re
from collections.abc import Callable, Iterable

import pandas as pd

# Unicode keeps these characters for a program's own use.
OPEN, BETWEEN, CLOSE = "\ufdd0", "\ufdd1", "\ufdd2"
PLACEHOLDER = re.compile(f"{OPEN}([^{OPEN}-{CLOSE}]*){BETWEEN}([^{OPEN}-{CLOSE}]*){CLOSE}")


def mention(labelling: str, label: object) -> str:
    """`labelling` is a column's name, or STATES. Without one, this is the label as plain text."""
    return f"{OPEN}{labelling}{BETWEEN}{label}{CLOSE}" if labelling else str(label)


def mentions(labelling: str, labels: Iterable[object], joiner: str = ", ") -> str:
    return joiner.join(mention(labelling, label) for label in labels)


def mention_each(labelling: str, labels: pd.Series) -> pd.Series:
    return labels.astype(object).map(lambda label: mention(labelling, label), na_action="ignore").astype(object)


def is_template(value: object) -> bool:
    return isinstance(value, str) and OPEN in value


def plain(text: str) -> str:
    return PLACEHOLDER.sub(r"\2", text)


def mentioned(text: object) -> list[tuple[str, str]]:
    """Each placeholder's labelling and label."""
    return PLACEHOLDER.findall(text) if isinstance(text, str) else []


def rewritten(text: str, labelling: str, new: Callable[[str], str]) -> str:
    """With `new(label)` in the place of each of one labelling's placeholders."""
    return PLACEHOLDER.sub(lambda found: new(found[2]) if found[1] == labelling else found[0], text)
