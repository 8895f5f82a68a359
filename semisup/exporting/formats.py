"""The export file formats, by suffix."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from semisup.errors import UserError
from semisup.fileio.atomic import PathLike

INPUT_NAME = "images"
METADATA_KEY = "semisup"

InferenceFn = Callable[[Array], dict[str, Array]]
"""A traceable function from uint8 images `[N, H, W, C]` to named outputs."""
LoadedFn = Callable[[np.ndarray], Mapping[str, Array | np.ndarray]]
"""The same function, loaded from its serialised form."""


class SerialisedFunction(NamedTuple):
    """The content of an exported file, and the function that this content computes."""

    content: bytes
    call: LoadedFn


Serialiser = Callable[[InferenceFn, jax.ShapeDtypeStruct, str], SerialisedFunction]
"""Takes the function, its input's type with a symbolic batch size, and the metadata as JSON."""


def serialise_to_onnx(
    function: InferenceFn, input_spec: jax.ShapeDtypeStruct, metadata_json: str
) -> SerialisedFunction:
    """Returns `function` as an ONNX model, with `metadata_json` among the model's properties."""
    try:
        import onnxruntime

        from semisup.exporting.onnx_graph import convert_to_onnx
    except ImportError as error:
        raise UserError(
            "Exporting to ONNX requires onnx and onnxruntime. Install semisup[onnx]."
        ) from error
    content = convert_to_onnx(function, INPUT_NAME, input_spec, {METADATA_KEY: metadata_json})
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    output_names = [output.name for output in session.get_outputs()]

    def run_session(images: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(output_names, session.run(None, {INPUT_NAME: images}), strict=True))

    return SerialisedFunction(content, run_session)


def serialise_to_jax(
    function: InferenceFn, input_spec: jax.ShapeDtypeStruct, metadata_json: str
) -> SerialisedFunction:
    """Returns `function` in `jax.export` format, with `metadata_json` as an extra uint8 output."""
    metadata_output = {METADATA_KEY: np.frombuffer(metadata_json.encode(), np.uint8)}
    jitted = jax.jit(lambda images: function(images) | metadata_output)
    content = jax.export.export(jitted, platforms=("cpu", "cuda", "tpu"))(input_spec).serialize()
    return SerialisedFunction(bytes(content), jax.export.deserialize(content).call)


SERIALISERS: dict[str, Serialiser] = {".onnx": serialise_to_onnx, ".jax": serialise_to_jax}


def get_serialiser(file: PathLike) -> Serialiser:
    """Returns the serialiser for the suffix of `file`; raises `UserError` if there is none."""
    suffix = Path(file).suffix.lower()
    if suffix not in SERIALISERS:
        raise UserError(f"`file` must end in .onnx, or in .jax for jax.export; got {file}.")
    return SERIALISERS[suffix]
