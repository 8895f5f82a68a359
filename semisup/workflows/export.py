"""The `export` command: writes a run's model as one self-contained file."""

from typing import Any

from semisup.exporting.formats import get_serialiser
from semisup.exporting.model_export import export_model
from semisup.fileio.atomic import PathLike, open_new_file
from semisup.inference.model import load_model


def export(run: PathLike, file: PathLike, precision: float | None = None) -> dict[str, Any]:
    """Writes a float32 function from uint8 `images` to `labels`, `probabilities` and `embeddings`.

    The file is written only if its outputs match the run's on a test input.

    Args:
        run: The run directory.
        file: The output path, which must not exist. Its suffix, .onnx or .jax, selects the format.
        precision: If given, a label is -1 where `predict` with this `precision` returns "unsure".

    Returns:
        The metadata stored in the file, and `largest_error`: the maximum absolute difference
        between its outputs and the run's.
    """
    serialise = get_serialiser(file)
    with open_new_file(file) as stream:
        exported = export_model(load_model(run), serialise, precision)
        stream.write(exported.content)
    return exported.metadata | {"largest_error": exported.max_error}
