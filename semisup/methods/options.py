"""The ranges of numeric options, which a method factory declares in its signature."""

import dataclasses
import inspect
from collections.abc import Mapping

from semisup.errors import UserError
from semisup.methods.interface import MethodFactory


@dataclasses.dataclass(frozen=True)
class Minimum:
    """Replaces an option's default lower bound of 0: `Annotated[float, Minimum(-1)]`."""

    value: float


def check_option_ranges(factory: MethodFactory, options: Mapping[str, object]) -> None:
    """Raises `UserError` if a numeric value in `options` is below its minimum in `factory`."""
    for name, parameter in inspect.signature(factory).parameters.items():
        metadata = getattr(parameter.annotation, "__metadata__", ())
        minimum = next((item.value for item in metadata if isinstance(item, Minimum)), 0)
        value = options.get(name)
        if isinstance(value, int | float) and value < minimum:
            raise UserError(f"options.{name} must be at least {minimum}; got {value}.")
