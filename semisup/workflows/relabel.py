"""`relabel`: corrects labels, and merges or removes classes, in prepared data or a run's data."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from semisup.data import store
from semisup.data.correction_table import CorrectionTable, read_correction_table
from semisup.data.dataset import Dataset
from semisup.data.label_edits import undo_label_changes, write_label_changes
from semisup.data.relabelling import build_label_changes
from semisup.data.sources.tfds_catalogue import parse_tfds_name
from semisup.data.stage import Stage
from semisup.errors import UserError
from semisup.fileio.atomic import PathLike
from semisup.runs.directory import Run


def relabel(
    target: PathLike,
    sheet: PathLike | None = None,
    *,
    merge: Iterable[tuple[str, str]] = (),
    remove: Iterable[str] = (),
    create: Iterable[str] = (),
    undo: bool = False,
    data: PathLike | None = None,
) -> dict[str, Any]:
    """Writes a new version of the label table. Earlier versions and other labels are kept.

    Args:
        target: A prepared directory, or a completed run. A run also covers the images that `label`
            added and the identities that it discovered.
        sheet: A label table with the column `path`, and `correction` or else `label`. A blank
            changes nothing, and "(none)" clears a label. A labelled training image moves to the
            split in the optional column `split`.
        merge: (class, new name) pairs. The new name can be an existing class or a new one.
        remove: Classes whose images are excluded from all later runs and rounds.
        create: New classes in `sheet` to accept although they look like typos, or were merged or
            removed earlier.
        undo: Instead, undo the latest edit that has not been undone.
        data: The run's prepared directory, if it has moved.

    Returns:
        A dict with the counts of labels `added`, `changed` and `cleared`; the counts of images
        `removed`, `restored` and `moved` to another split; the list `new_classes`; and the list
        of the `directories` that changed.
    """
    merge = list(merge)
    remove, create = (
        [names] if isinstance(names, str) else list(names) for names in (remove, create)
    )
    has_changes = sheet is not None or merge or remove
    if undo and (has_changes or create):
        raise UserError("`undo` cannot be combined with other changes. Make them separately.")
    if not undo and not has_changes:
        raise UserError("Nothing to change: pass a label table, `merge`, `remove` or `undo`.")
    for old_name, new_name in merge:
        if not new_name.strip():
            raise UserError(f"`merge` needs a new name for '{old_name}'; got {new_name!r}.")
    directories, dataset, stage = _open_target(target, data)
    if undo:
        return undo_label_changes(directories)
    table = CorrectionTable({}, {}, {})
    if sheet is not None:
        table = read_correction_table(Path(sheet), dataset.paths)
    changes = build_label_changes(
        dataset, table, merge=merge, remove=remove, create=create, stage=stage
    )
    return write_label_changes(directories, changes)


def _open_target(
    target: PathLike, data: PathLike | None
) -> tuple[list[Path], Dataset, Stage | None]:
    """Returns the prepared directories of `target`, their data set, and a run's final stage."""
    if not Run.exists(target):
        dataset = store.read_dataset(Path(target))
        if data is not None and Path(data).resolve() != Path(target).resolve():
            raise UserError(f"`data` applies only to a run, and {target} is a prepared directory.")
        return [Path(target)], dataset, None
    run = Run.open(target)
    source, *alternatives = run.find_data_sources() if data is None else [data]
    if alternatives:
        raise UserError(
            f"The data of {target} could be {source} or its copy {alternatives[0]}. Pass the one "
            "to change as `data`."
        )
    if parse_tfds_name(source) is not None:
        raise UserError(f"{source} cannot be relabelled. Run `semisup prepare {source} OUT`.")
    dataset = run.resolve_dataset(store.read_dataset(Path(source)))
    return [Path(source), *run.list_added_directories()], dataset, run.read_final_stage()
