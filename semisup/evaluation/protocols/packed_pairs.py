"""insightface's `.bin` files: pickles, read here by an unpickler that imports nothing."""

import math
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from semisup.errors import UserError
from semisup.evaluation.protocols.pair_lists import Pair


class _DtypeStub:
    """Replaces `numpy.dtype`, and accepts only uint8 and bool."""

    def __init__(self, name: str | bytes, *_: object) -> None:
        if name not in ("u1", "b1", b"u1", b"b1"):
            raise pickle.UnpicklingError(f"it contains an array of dtype {name!r}")

    def __setstate__(self, state: object) -> None:
        """Ignores the state: a one-byte dtype has no byte order."""


class _ArrayStub:
    """Replaces a `numpy.ndarray` of such a dtype, and keeps only its bytes."""

    data = b""

    def __init__(self, *_: object) -> None:
        """Ignores the arguments: `__setstate__` receives the data."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, _, _, self.data = state
        if len(self.data) != math.prod(shape):
            raise pickle.UnpicklingError("an array is truncated")


_NUMPY_CORE_STUBS: dict[str, Callable[..., object]] = {
    "multiarray._reconstruct": _ArrayStub,
    "multiarray.scalar": lambda _, data: data[0],
    "numeric._frombuffer": lambda data, *_: data,
}
_STUBS_BY_GLOBAL_NAME: dict[str, Callable[..., object]] = {
    "numpy.ndarray": _ArrayStub,
    "numpy.dtype": _DtypeStub,
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
    **{
        f"numpy.{package}.{name}": stub
        for package in ("core", "_core")
        for name, stub in _NUMPY_CORE_STUBS.items()
    },
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Callable[..., object]:
        if (stub := _STUBS_BY_GLOBAL_NAME.get(f"{module}.{name}")) is None:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not allowed")
        # A new function each time, so that the pickle cannot set attributes on the shared stub.
        return lambda *arguments: stub(*arguments)


def _unwrap_array(value: Any) -> Any:
    return value.data if isinstance(value, _ArrayStub) else value


def read_packed_pairs(file: Path) -> list[Pair]:
    """Returns the N pairs of a pickle that holds 2N encoded images and N booleans."""
    try:
        with file.open("rb") as stream:
            images, flags = _RestrictedUnpickler(stream, encoding="bytes").load()
        images = [bytes(memoryview(_unwrap_array(image))) for image in images]
        rows = zip(images[::2], images[1::2], _unwrap_array(flags), strict=True)
        return [Pair(first, second, bool(same)) for first, second, same in rows]
    except (
        pickle.PickleError,
        EOFError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
    ) as error:
        raise UserError(f"{file} is not a verification .bin file: {error}.") from error
