"""`report`: compares runs in Markdown, CSV files and one self-contained HTML page."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from semisup.errors import UserError
from semisup.fileio.atomic import PathLike, require_local_path
from semisup.reporting.assembly import HTML_FILE, build_report, can_write_report, write_report
from semisup.reporting.run_summary import load_run_summaries

logger = logging.getLogger(__name__)


def report(runs: PathLike | Iterable[PathLike], out: PathLike = "report") -> str:
    """Compares completed runs, and returns the report as Markdown.

    Args:
        runs: Run directories, or directories that contain them at any depth.
        out: The directory for `report.html`, `report.md` and a CSV file per table. It must be new,
            empty or an earlier report.
    """
    output_directory = require_local_path(out)
    if not can_write_report(output_directory):
        raise UserError(
            f"`out` {output_directory} is not empty and is not a report. Use a new directory."
        )
    directories = [runs] if isinstance(runs, str | os.PathLike) else runs
    summaries, exclusion_notes = load_run_summaries(map(Path, directories))
    markdown = write_report(build_report(summaries, exclusion_notes), output_directory)
    logger.info(f"Wrote {output_directory / HTML_FILE}.")
    return markdown
