"""Train a model, or resume the run in --workdir."""

import logging
import re
from argparse import ArgumentParser, Namespace

import semisup
from semisup.cli.execution import describe_user_error
from semisup.cli.output import print_json
from semisup.cli.overrides import accept_overrides, parse_overrides
from semisup.errors import UserError
from semisup.training.allocator import keep_freed_memory


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        metavar="PRESET[:METHOD]",
        help="quick, standard, pretrained, faces or faces_gpu, with any method; or FILE.py[:ARGS] "
        "(default: the run's config, or quick for a new run)",
    )
    parser.add_argument(
        "--data", help="a prepared directory or tfds:NAME (default: the run's data)"
    )
    parser.add_argument("--workdir", metavar="RUN", required=True, help="the run directory")
    parser.add_argument("--init", metavar="RUN", help="start a new run from this run's weights")
    parser.add_argument(
        "--host",
        metavar="I/N",
        help="run as host I, counted from 0, of N hosts; 'auto' under Slurm or on a TPU slice "
        "(default: one host)",
    )
    parser.add_argument(
        "--coordinator", metavar="ADDRESS:PORT", help="with --host I/N, where host 0 listens"
    )
    accept_overrides(parser)


def call_workflow(arguments: Namespace) -> None:
    overrides = parse_overrides(arguments.unparsed)
    keep_freed_memory()
    _join_hosts(arguments.host, arguments.coordinator)
    # These import NumPy and JAX, which must follow `keep_freed_memory`.
    from semisup.runs.directory import Run
    from semisup.training.host_failure import stop_all_hosts_on_error
    from semisup.training.hosts import is_primary_host

    if not is_primary_host():
        logging.getLogger("semisup").setLevel(logging.ERROR)
    with stop_all_hosts_on_error(lambda e: describe_user_error(e, arguments.command_parser)):
        if arguments.config is None and Run.exists(arguments.workdir):
            config = semisup.load_config(Run.open(arguments.workdir).config, overrides)
        else:
            config = semisup.load_config(arguments.config or "quick", overrides)
        result = semisup.train(config, arguments.data, arguments.workdir, init=arguments.init)
    if is_primary_host():
        print_json(result)


def _join_hosts(host: str | None, coordinator: str | None) -> None:
    if match := re.fullmatch(r"(\d+)/(\d+)", host or ""):
        semisup.join_hosts(coordinator, count=int(match[2]), index=int(match[1]))
    elif host == "auto":
        semisup.join_hosts(coordinator)
    elif host or coordinator:
        raise UserError("Write --host=auto, or --host=I/N with --coordinator=ADDRESS:PORT.")
