"""`init.json`: the `init` argument that a run was created with."""

import json
import logging
from pathlib import Path

from semisup.errors import UserError
from semisup.fileio.atomic import PathLike, write_json
from semisup.runs.directory import Run
from semisup.runs.lineage import is_from_scratch

logger = logging.getLogger(__name__)

_RECORD_FILE = "init.json"


def _describe_init(init: PathLike) -> dict[str, str]:
    return {"argument": str(Path(init)), "path": str(Path(init).resolve())}


def _read_record(run: Run) -> dict[str, str] | None:
    """Returns an empty dict for a run without `init`, and `None` for one that has no record."""
    path = run.directory / _RECORD_FILE
    return json.loads(path.read_text("utf-8")) if path.exists() else None


def write_init(run: Run, init: PathLike | None) -> None:
    """Records that `run` starts from the run `init`, or from no other run."""
    write_json(run.directory / _RECORD_FILE, {} if init is None else _describe_init(init))


def read_init(run: Run) -> str | None:
    """Returns the absolute path of the run that `run` was created from, if one is recorded."""
    return (_read_record(run) or {}).get("path")


def check_init(run: Run, init: PathLike) -> None:
    """Raises `UserError` if `run` was not created with `init`, which need not exist any more."""
    record = _read_record(run)
    if record is None and not is_from_scratch(run):
        logger.warning(f"{run.directory} resumes from its own checkpoint; {init} is not read.")
    elif not (record or {}).items() & _describe_init(init).items():
        origin = f"with `init={record['path']}`" if record else "without `init`"
        raise UserError(
            f"{run.directory} was started {origin}, so it cannot start from {init}. Omit `init` "
            "to resume it, or use a new `workdir`."
        )
