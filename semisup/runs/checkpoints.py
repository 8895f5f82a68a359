"""Saves and restores the training state with Orbax, and falls back from a damaged checkpoint.

The state is any pytree, and its field names are the checkpoint's keys. Only `restore_ema_weights`
depends on them: it reads `stage` and `agents.ema`. Restoring involves no other host.
"""

import asyncio
import contextlib
import itertools
import json
import logging
import textwrap
import zlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from semisup.errors import UserError, is_disk_full_error
from semisup.models.variables import Variables

logger = logging.getLogger(__name__)

_KEPT_CHECKPOINT_COUNT = 2
_DAMAGED_DIRECTORY = "damaged_checkpoints"
_METADATA_FILE = "_CHECKPOINT_METADATA"
_STATE_DIRECTORY = "default"
_MAX_CAUSE_LENGTH = 100


class EmaWeights(NamedTuple):
    """All agents' EMA variables, with a leading agent axis, and the checkpoint's position."""

    variables: Variables
    step: int
    stage_index: int


class UnreadableCheckpointError(UserError):
    """One checkpoint is damaged, or does not have the expected structure."""


def _list_steps(directory: Path) -> list[int]:
    """Returns the steps of the complete checkpoints, newest first, without reading any."""
    names = (path.name for path in directory.glob("*"))
    return sorted((int(name) for name in names if name.isdecimal()), reverse=True)


def get_latest_step(directory: Path) -> int | None:
    """Returns the step of the newest complete checkpoint, or `None` if there is none."""
    return max(_list_steps(directory), default=None)


def save_checkpoint(directory: Path, step: int, state: object) -> None:
    """Saves `state`, a pytree of NumPy arrays, which any number of devices can restore."""
    options = ocp.CheckpointManagerOptions(
        preservation_policy=ocp.checkpoint_managers.LatestN(_KEPT_CHECKPOINT_COUNT),
        enable_async_checkpointing=False,
        cleanup_tmp_directories=True,
    )
    metadata = {"checksums": _compute_checksums(state)}
    try:
        with ocp.CheckpointManager(directory.resolve(), options=options) as manager:
            arguments = ocp.args.StandardSave(state)
            manager.save(int(step), args=arguments, force=True, custom_metadata=metadata)
    except (OSError, ValueError) as error:
        cause = "the disk is full" if is_disk_full_error(error) else str(error).splitlines()[0]
        raise UserError(
            f"Could not save step {step} in {directory}: {cause}. The previous checkpoint is "
            "intact; fix the cause and train again to resume from it."
        ) from error


def restore_checkpoint[State](directory: Path, step: int, target: State) -> State:
    """Returns the state of `step` as NumPy arrays.

    Args:
        target: A pytree with the state's structure, shapes and dtypes. It may be abstract.

    Raises:
        UnreadableCheckpointError: The checkpoint is damaged, or its structure differs.
    """
    with _open_checkpoint(directory, step) as (handler, path):
        return _restore_arrays(handler, path, target, partial=False)


def restore_ema_weights(directory: Path) -> EmaWeights:
    """Returns the newest readable EMA weights, without reading any other state."""

    def restore_step(step: int) -> EmaWeights:
        with _open_checkpoint(directory, step) as (handler, path):
            metadata = handler.metadata(path)
            subtree = {"stage": metadata["stage"], "agents": {"ema": metadata["agents"]["ema"]}}
            state = _restore_arrays(handler, path, subtree, partial=True)
        return EmaWeights(state["agents"]["ema"], step, int(state["stage"]))

    return restore_newest_readable(directory, restore_step)


def restore_newest_readable[Result](directory: Path, restore_fn: Callable[[int], Result]) -> Result:
    """Returns `restore_fn(step)` for the newest readable checkpoint, and warns of newer ones.

    Args:
        restore_fn: Raises `UnreadableCheckpointError` to try the previous step.

    Raises:
        UserError: No checkpoint is readable.
    """
    errors: list[UnreadableCheckpointError] = []
    for step in _list_steps(directory):
        try:
            result = restore_fn(step)
        except UnreadableCheckpointError as error:
            errors.append(error)
            continue
        for skipped_error in errors:
            logger.warning(f"{skipped_error} Using the checkpoint of step {step} instead.")
        return result
    if errors:
        raise UserError(
            f"{errors[0]} No earlier one is readable: restore {directory} from a backup, or train "
            "again in a new run directory."
        ) from errors[0]
    raise UserError(
        f"{directory.parent} has no checkpoint yet. Let `semisup train` run for longer."
    )


def move_damaged_checkpoints(directory: Path, restored_step: int) -> None:
    """Moves the checkpoints after `restored_step` out of `directory`, to save those steps again."""
    damaged_directory = directory.with_name(_DAMAGED_DIRECTORY)
    for step in _list_steps(directory):
        if step > restored_step:
            damaged_directory.mkdir(exist_ok=True)
            candidates = (damaged_directory / f"{step}.{index}" for index in itertools.count(1))
            destination = next(path for path in candidates if not path.exists())
            (directory / str(step)).rename(destination)
            logger.warning(f"Moved the checkpoint of step {step} to {destination}.")


async def _gather_all[Item](reads: Iterable[Awaitable[Sequence[Item]]]) -> list[Item]:
    """Returns the concatenated results, or raises the first error once every read has ended."""
    items: list[Item] = []
    for result in await asyncio.gather(*reads, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        items += result
    return items


class _DrainingNumpyHandler(ocp.type_handlers.NumpyHandler):
    """Leaves no read pending after an error.

    Orbax closes its event loop on an error, and TensorStore then prints a traceback for each
    pending read.
    """

    async def metadata(
        self, infos: Sequence[ocp.type_handlers.ParamInfo]
    ) -> Sequence[ocp.metadata.ArrayMetadata]:
        read = super().metadata
        return await _gather_all(read([info]) for info in infos)

    async def deserialize(
        self,
        infos: Sequence[ocp.type_handlers.ParamInfo],
        args: Sequence[ocp.RestoreArgs] | None = None,
    ) -> Sequence[np.ndarray]:
        read = super().deserialize
        return await _gather_all(read([info], args and [args[i]]) for i, info in enumerate(infos))


@contextlib.contextmanager
def _open_checkpoint(
    directory: Path, step: int
) -> Iterator[tuple[ocp.PyTreeCheckpointHandler, epath.Path]]:
    """Yields a reader and the state's path. Any error becomes `UnreadableCheckpointError`."""
    registry = ocp.type_handlers.create_type_handler_registry((np.ndarray, _DrainingNumpyHandler()))
    path = epath.Path(directory.resolve() / str(step) / _STATE_DIRECTORY)
    try:
        yield ocp.PyTreeCheckpointHandler(type_handler_registry=registry), path
    except MemoryError:
        raise
    except Exception as error:  # The type depends on which file is damaged.
        cause = textwrap.shorten(str(error), _MAX_CAUSE_LENGTH, placeholder=" ...")
        raise UnreadableCheckpointError(
            f"The checkpoint {directory / str(step)} is damaged or unreadable ({cause})."
        ) from error


def _restore_arrays[Tree](
    handler: ocp.PyTreeCheckpointHandler, path: epath.Path, target: Tree, *, partial: bool
) -> Tree:
    """Returns the arrays of `target`, after verifying those that have a stored checksum."""
    metadata = json.loads((path.parent / _METADATA_FILE).read_text())
    expected = (metadata.get("custom_metadata") or {}).get("checksums", {})
    arrays = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), target)
    tree = handler.restore(path, args=ocp.args.PyTreeRestore(arrays, partial_restore=partial))
    for name, checksum in _compute_checksums(tree).items():
        if expected.get(name, checksum) != checksum:
            raise ValueError(f"{name} does not match its checksum")
    return tree


def _compute_checksums(tree: object) -> dict[str, int]:
    """Returns the CRC-32 of each array by key path. Orbax has no checksum of array contents."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): zlib.crc32(
            np.ascontiguousarray(array).view(np.uint8)
        )
        for path, array in jax.tree.leaves_with_path(tree)
    }
