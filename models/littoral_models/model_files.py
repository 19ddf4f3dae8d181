"""A model's arrays may have come from anybody's file, so each is checked before use."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from littoral_models.errors import InputError
from littoral_models.numerics.arrays import Array, Arrays

LARGEST = 1e12
Length: TypeAlias = int | range | None


def damaged_model(cause: str) -> InputError:
    return InputError("BAD_MODEL", f"This is not a usable model: {cause}. Export it again from the original fit.")


@dataclass(frozen=True)
class ModelArrays:
    """In a shape, None stands for any length, and a range for any within it."""

    arrays: Arrays
    kind: str

    def __post_init__(self) -> None:
        if (found := str(self.text("kind"))) != self.kind:
            raise damaged_model(f"it is a model of {found}, and this analysis needs one of {self.kind}")

    def text(self, name: str, *shape: Length) -> Array:
        return self._checked(name, "UOT", shape)

    def choice(self, name: str, choices: tuple[str, ...]) -> str:
        if (found := str(self.text(name))) not in choices:
            raise damaged_model(f"its {name} is not one of {', '.join(choices)}")
        return found

    def flags(self, name: str, *shape: Length) -> Array:
        return self._checked(name, "b", shape)

    def integers(self, name: str, *shape: Length, least: float = -LARGEST) -> Array:
        return self._bounded(name, self._checked(name, "iu", shape), least).astype(np.int64)

    def count(self, name: str, most: int) -> int:
        if (value := int(self.integers(name, least=1))) > most:
            raise damaged_model(f"{name} is out of range")
        return value

    def numbers(self, name: str, *shape: Length, least: float = -LARGEST) -> Array:
        return self._bounded(name, self._checked(name, "f", shape), least).astype(np.float32)

    def _checked(self, name: str, kinds: str, shape: tuple[Length, ...]) -> Array:
        found = self.arrays.get(name)
        if found is None or found.dtype.kind not in kinds or found.ndim != len(shape):
            raise damaged_model(f"{name} is missing or of the wrong type")
        for size, actual in zip(shape, found.shape, strict=True):
            if actual not in size if isinstance(size, range) else size not in (None, actual):
                raise damaged_model(f"{name} has the wrong shape")
        return found

    @staticmethod
    def _bounded(name: str, values: Array, least: float) -> Array:
        if not ((values >= least) & (values < LARGEST)).all():
            raise damaged_model(f"{name} holds impossible values")
        return values
