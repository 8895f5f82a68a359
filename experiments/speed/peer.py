"""Times the PyTorch side in the peer's environment, and prints one JSON object."""

import contextlib
import functools
import importlib.metadata
import inspect
import json
import os
import sys
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

from experiments.speed import workload

# semilearn imports two experiment trackers, neither of which is used here.
sys.modules["aim"] = sys.modules["wandb"] = MagicMock()


def measure_usb_loader_rate() -> float:
    """Returns the pairs per second of semilearn's CIFAR transforms, with a worker per core."""
    import torch
    from semilearn.datasets.augmentation import RandAugment
    from semilearn.datasets.cv_datasets.datasetbase import BasicDataset
    from torchvision import transforms

    crop = transforms.RandomCrop(workload.IMAGE_SIDE, padding=4, padding_mode="reflect")
    weak_transforms = [crop, transforms.RandomHorizontalFlip()]
    to_tensor = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
    dataset = BasicDataset(
        "fixmatch",
        workload.generate_images_and_labels()[0],
        transform=transforms.Compose(weak_transforms + to_tensor),
        strong_transform=transforms.Compose([*weak_transforms, RandAugment(3, 5), *to_tensor]),
        is_ulb=True,
    )
    sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**8)
    worker_count = os.cpu_count() or 1
    loader = torch.utils.data.DataLoader(
        dataset, workload.LOADER_BATCH_SIZE, sampler=sampler, num_workers=worker_count
    )
    return workload.measure_loader_rate(iter(loader).__next__)


@functools.cache
def time_usb_step(
    name: str, labelled_count: int, unlabelled_count: int, tuned: bool, joint_pass: bool
) -> float:
    """Returns the seconds of semilearn's training step, with its update and EMA hooks."""
    import semilearn
    import torch
    from semilearn.core.hooks import EMAHook, ParamUpdateHook
    from semilearn.core.utils import ALGORITHMS

    torch.Tensor.cuda = lambda tensor, *args: tensor  # Its VAT assumes a GPU.
    overrides = {"algorithm": name, "num_classes": workload.CLASS_COUNT, "distributed": False}
    overrides |= {"use_cat": joint_pass, "amp": False, "use_pretrain": False, "resume": False}
    config = semilearn.get_config(overrides)
    config.ulb_dest_len, config.mixup_manifold = workload.IMAGE_COUNT, False
    data = {"train_lb": SimpleNamespace(targets=range(workload.CLASS_COUNT))}
    no_loaders = {"set_dataset": lambda self: data, "set_data_loader": lambda self: None}
    network = semilearn.get_net_builder("wrn_28_2", from_name=False)
    algorithm = type(name, (ALGORITHMS[name],), no_loaders)(config, network)

    layout = torch.channels_last if tuned else torch.contiguous_format
    algorithm.model.to(memory_format=layout).train()
    update_hook, ema_hook = ParamUpdateHook(), EMAHook()
    ema_hook.before_run(algorithm)

    def make_argument(key: str) -> Any:
        row_count = labelled_count if key.endswith("_lb") else unlabelled_count
        if not key.startswith("x_"):
            return torch.arange(row_count) % 4
        return torch.randn(row_count, 3, workload.IMAGE_SIDE, workload.IMAGE_SIDE).contiguous(
            memory_format=layout
        )

    batch = {key: make_argument(key) for key in inspect.signature(algorithm.train_step).parameters}

    def run_step() -> None:
        algorithm.out_dict, algorithm.log_dict = algorithm.train_step(**batch)
        update_hook.after_train_step(algorithm)
        ema_hook.after_train_step(algorithm)

    return workload.measure_step_seconds(run_step)


def main(suite: str, side: str) -> None:
    """`side` is "peer", "tuned", or "split": tuned, and computing only the necessary gradients."""
    tuned, split = side != "peer", side == "split"
    with contextlib.redirect_stdout(sys.stderr):
        metrics = {"loader": measure_usb_loader_rate()} if suite == "fixmatch" and not split else {}
        for name, case in workload.METHOD_SUITES.get(suite, {}).items():
            if not split or case.accepted_fraction or case.method == "softmatch":
                sizes = case.labelled_count, case.unlabelled_count
                metrics[name] = time_usb_step(case.algorithm, *sizes, tuned, not split)
        if suite == "faces":
            from experiments.speed.torch_faces import face_step

            for name, face_case in workload.FACE_CASES.items():
                if not split or face_case.agent_count > 1:
                    metrics[name] = workload.measure_step_seconds(
                        face_step(face_case, tuned, split)
                    )
    names = ("semilearn", "torch")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in names)
    print(json.dumps({"versions": versions, "metrics": metrics}))


if __name__ == "__main__":
    main(*sys.argv[1:])
