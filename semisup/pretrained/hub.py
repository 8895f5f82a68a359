"""Loads pretrained weights from a local path or from the Hugging Face Hub."""

import contextlib
import logging
from pathlib import Path

import jax
import numpy as np

from semisup.errors import UserError
from semisup.fileio.atomic import write_json
from semisup.models.variables import Variables, get_backbone_variables
from semisup.pretrained.converters import Tensors, convert_backbone

logger = logging.getLogger(__name__)

_WEIGHTS_FILENAME = "model.safetensors"
_PROVENANCE_FILENAME = "pretrained.json"


def read_tensors(source: str) -> Tensors:
    """Returns the tensors of `source`.

    Args:
        source: A safetensors file, or a directory that contains model.safetensors. If no such
            path exists, it is the name of a model to download from the Hub.
    """
    import huggingface_hub
    import safetensors.numpy

    path = Path(source).expanduser()
    try:
        if not path.exists():
            path = Path(huggingface_hub.hf_hub_download(source, _WEIGHTS_FILENAME))
        return safetensors.numpy.load_file(path / _WEIGHTS_FILENAME if path.is_dir() else path)
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(
            f"Could not read the weights '{source}': {cause} Set model.pretrained to a model on "
            f"the Hugging Face Hub, or to a directory that contains {_WEIGHTS_FILENAME}."
        ) from error


def read_licence(source: str) -> str | None:
    """Returns the licence in the model card of `source`, or None if there is none to read."""
    from huggingface_hub import ModelCard

    path = Path(source).expanduser()
    card_path = path / "README.md"
    if card_path.is_file() or not path.exists():
        with contextlib.suppress(OSError, ValueError):
            return ModelCard.load(card_path if path.exists() else source).data.get("license")
    return None


def write_provenance(source: str, run_directory: Path) -> None:
    """Logs `source` and its licence, and writes both to pretrained.json in `run_directory`."""
    licence = read_licence(source)
    logger.info(f"Initialised the backbone from {source}. Licence: {licence or 'not stated'}.")
    write_json(run_directory / _PROVENANCE_FILENAME, {"source": source, "licence": licence})


def load_pretrained_backbone(variables: Variables, backbone_name: str, source: str) -> Variables:
    """Returns a NumPy copy of `variables` in which every agent has the backbone of `source`.

    Args:
        variables: A classifier's variables, with a leading agent axis. The heads are unchanged.
        backbone_name: A key of `CONVERTERS`.
        source: See `read_tensors`.
    """
    tensors, variables = read_tensors(source), jax.tree.map(np.array, variables)
    for backbone in get_backbone_variables(variables).values():
        template = jax.tree.map(lambda array: array[0], backbone)
        jax.tree.map(np.copyto, backbone, convert_backbone(backbone_name, tensors, template))
    return variables
