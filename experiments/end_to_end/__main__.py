"""Trains each case with semisup and with PyTorch, and prints a JSON line for each.

Every side of every case has its own process. All compile at once, and are then timed in turn.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from experiments.end_to_end.cases import CASES, Case, get_case

Worker = subprocess.Popen[str]


def start_worker(python: str, module: str, *arguments: object) -> Worker:
    command = [python, "-m", f"experiments.end_to_end.{module}", *map(str, arguments)]
    # By default each JAX process would reserve three quarters of the GPU's memory.
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    )


def read_reply(worker: Worker, request: str | None = None) -> Any:
    """Sends `request`, if there is one, and returns the worker's next JSON line."""
    assert worker.stdin and worker.stdout
    if request:
        print(request, file=worker.stdin, flush=True)
    if not (line := worker.stdout.readline()):
        raise ChildProcessError(f"{worker.args!r} exited with status {worker.wait()}")
    return json.loads(line)


def summarise_case(
    case: Case, sides: dict[str, dict[str, Any]], peak_tflops: float | None
) -> dict[str, Any]:
    """Returns each side's medians over its "rounds", and the ratios of semisup to PyTorch."""
    flops_per_step = sides["pytorch"].pop("flops_per_step")
    for side in sides.values():
        rounds = side["rounds"]
        side |= {key: statistics.median(row[key] for row in rounds) for key in rounds[0]}
        side["images_per_second"] = side["steps_per_second"] * case.batch_size
        if peak_tflops:
            side["share_of_peak"] = side["steps_per_second"] * flops_per_step / peak_tflops / 1e12
    rate, peer = sides["semisup"]["steps_per_second"], sides["pytorch"]
    return {
        "ratio": rate / peer["steps_per_second"],
        "ratio_to_resident_peer": rate / peer["resident_steps_per_second"],
        **sides,
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--small", action="store_true", help="tiny, and without torch.compile")
    parser.add_argument("--rounds", type=int, default=3, help="timed rounds of each side")
    parser.add_argument("--augment-on", choices=("device", "host"), default="device")
    parser.add_argument("--steps-per-dispatch", type=int, default=1)
    parser.add_argument("--profile", type=Path, help="a JSON file for semisup's kernel times")
    parser.add_argument(
        "--peak-tflops", type=float, help="the GPU's dense bfloat16 peak, from its data sheet"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    size = "small" if arguments.small else "full"
    options = arguments.augment_on, arguments.steps_per_dispatch
    with contextlib.ExitStack() as stack:
        workers = {}
        for name in arguments.cases:
            workers[name] = {
                "semisup": start_worker(sys.executable, "semisup_worker", name, size, *options),
                "pytorch": start_worker(arguments.peer, "peer_worker", name, size),
            }
            for worker in workers[name].values():
                stack.enter_context(worker)
        results = {
            name: {side: read_reply(worker) | {"rounds": []} for side, worker in pair.items()}
            for name, pair in workers.items()
        }
        profiles = {}
        for name, pair in workers.items():
            for _ in range(arguments.rounds):
                for side, worker in pair.items():
                    results[name][side]["rounds"].append(read_reply(worker, "time"))
            summary = summarise_case(get_case(name, size), results[name], arguments.peak_tflops)
            print(json.dumps({"case": name, "size": size, **summary}), flush=True)
            if arguments.profile:
                profiles[name] = read_reply(pair["semisup"], "profile")
                arguments.profile.write_text(json.dumps(profiles, indent=1))
            for worker in pair.values():
                worker.communicate()


if __name__ == "__main__":
    main()
