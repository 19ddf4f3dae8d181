"""What was read, in plain values."""

from typing import Any

import numpy as np

from littoral.store.dataset import Dataset


def summarise(dataset: Dataset) -> dict[str, Any]:
    codes = dataset.rows["section"].cat.codes.to_numpy()
    sizes = np.bincount(codes, minlength=len(dataset.sections))
    scales = {section.microns_per_unit for section in dataset.sections}
    if dataset.positions is None:
        units = None
    else:
        named = {frozenset([1.0]): "micrometres", frozenset([1000.0]): "millimetres"}
        units = "unknown" if None in scales else named.get(frozenset(filter(None, scales)), "pixels or array steps")
    with_patches = set() if dataset.patches is None else set(codes[dataset.patches.any(axis=(1, 2, 3))])
    return {
        "platform": dataset.platform,
        "rows": len(dataset.rows),
        "features": len(dataset.genes),
        "sections": len(dataset.sections),
        "values": dataset.values,
        "units": units,
        "microns_per_unit": next(iter(scales)) if len(scales) == 1 else None,
        "columns": [str(name) for name in dataset.rows.columns],
        "outlines": dataset.boundaries is not None,
        "stains": list(dict.fromkeys(stain.name for section in dataset.sections for stain in section.stains)),
        "set_aside": dataset.set_aside,
        "section_details": [
            {
                "name": section.name,
                "rows": int(sizes[at]),
                "features": len(dataset.genes) if dataset.measured is None else int(dataset.measured[at].sum()),
                "microns_per_unit": section.microns_per_unit,
                "image": section.image is not None or bool(section.stains),
                "histology": at in with_patches,
            }
            for at, section in enumerate(dataset.sections)
        ],
        "notes": list(dataset.notes),
    }
