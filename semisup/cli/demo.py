"""Train on handwritten digits, with few labels and with noisy labels. Needs no network."""

from argparse import ArgumentParser, Namespace

import semisup
from semisup.training.allocator import keep_freed_memory

_HEADING_BEFORE_RUN = {
    "supervised": "With few labels, without and then with the unlabelled images:",
    "trusting": "\nWith injected label noise, training on every label and then filtering them:",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=int, default=0, help="seed of the labels and initial weights (default: 0)"
    )
    parser.add_argument(
        "--workdir", metavar="DIR", help="keep the runs in this directory (default: delete them)"
    )


def call_workflow(arguments: Namespace) -> None:
    keep_freed_memory()
    results = semisup.demo(arguments.seed, arguments.workdir)
    for name, result in results.items():
        if name in _HEADING_BEFORE_RUN:
            print(_HEADING_BEFORE_RUN[name])
        test, (low, high) = result["test"], result["test"]["interval"]
        print(
            f"{name:<10}  accuracy {test['accuracy']:.3f}  (95% interval {low:.3f} to {high:.3f};"
            f" {result['training_labels']} training labels, {test['count']} test images)"
        )
    audit, (stage,) = results["groupnet"]["audit"], results["groupnet"]["stages"]
    print(
        f"The noise rate is {stage['true_noise']:.0%}, and groupnet estimates "
        f"{stage['estimated_noise']:.0%}. Its audit ranks {audit['found']} of the "
        f"{audit['planted']} wrong labels in its first {audit['planted']} rows."
    )
