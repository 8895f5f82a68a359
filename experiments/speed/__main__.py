"""Times the input pipeline and training steps on the CPU, for semisup and the peer in turn."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from experiments.speed.workload import SUITE_NAMES

# The allocator settings that `semisup train` applies.
_ALLOCATOR_ENVIRONMENT = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
}
_CPU_ONLY_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
_PEER_TITLES = {"peer": "as shipped", "tuned": "tuned", "split": "tuned, fewest gradients"}


def _run_side(
    python: str, module: str, arguments: list[str], env: dict[str, str]
) -> dict[str, Any]:
    command = [python, "-m", f"experiments.speed.{module}", *arguments]
    print(" ".join(command), file=sys.stderr)
    result = subprocess.run(
        command, env=os.environ | _CPU_ONLY_ENVIRONMENT | env, capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


def _format_tables(sides: dict[str, dict[str, Any]]) -> str:
    medians = {
        name: {key: statistics.median(values) for key, values in side["rounds"].items()}
        for name, side in sides.items()
    }
    peers = [medians.pop(name) for name in _PEER_TITLES]

    def format_cell(key: str, value: float | None, semisup_value: float | None = None) -> str:
        if value is None:
            return ""
        text = f"{value:,.0f} pairs/s" if key == "loader" else f"{value:.2f} s"
        if semisup_value is None:
            return text
        speedup = semisup_value / value if key == "loader" else value / semisup_value
        return f"{text} ({speedup:.2f}×)"

    lines = []
    for name, metrics in medians.items():
        header = ["", f"semisup ({name})", *(f"peer, {text}" for text in _PEER_TITLES.values())]
        lines += ["", f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
        for key, value in metrics.items():
            cells = [
                key,
                format_cell(key, value),
                *(format_cell(key, peer.get(key), value) for peer in peers),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="the interpreter of the peer's environment")
    parser.add_argument(
        "--python",
        nargs="+",
        default=[sys.executable],
        help="interpreters with semisup (default: this one)",
    )
    parser.add_argument(
        "--suite", choices=SUITE_NAMES, default="fixmatch", help="default: fixmatch"
    )
    parser.add_argument("--rounds", type=int, default=3, help="repetitions (default: 3)")
    parser.add_argument("--out", type=Path, help="a JSON file for every round's metrics")
    arguments = parser.parse_args()

    sides: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as cache_directory:
        for _ in range(arguments.rounds):
            results = {}
            for side in _PEER_TITLES:
                allocator = {} if side == "peer" else _ALLOCATOR_ENVIRONMENT
                results[side] = _run_side(
                    arguments.peer, "peer", [arguments.suite, side], allocator
                )
            for python in arguments.python:
                cache = {"JAX_COMPILATION_CACHE_DIR": cache_directory}
                result = _run_side(python, "semisup_steps", [arguments.suite], cache)
                results[result["versions"]] = result
            for name, result in results.items():
                record = sides.setdefault(name, {"versions": result["versions"], "rounds": {}})
                for key, value in result["metrics"].items():
                    record["rounds"].setdefault(key, []).append(round(value, 4))
    print(_format_tables(sides))
    if arguments.out:
        text = json.dumps({"cores": os.cpu_count(), "sides": sides}, indent=1)
        arguments.out.write_text(text + "\n")


if __name__ == "__main__":
    main()
