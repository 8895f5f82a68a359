"""The peer's side: bfloat16, channels-last, `torch.compile`, and a loader on every core."""

import itertools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.optim import swa_utils
from torch.utils.flop_counter import FlopCounterMode

from experiments.end_to_end import peer_data, peer_networks
from experiments.end_to_end.cases import AGENT_COUNT, NOISE_RATE, Case, get_case
from experiments.end_to_end.worker import serve_requests
from experiments.speed import torch_faces

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
StepFn = Callable[[torch.Tensor, torch.Tensor], None]


def _build_fixmatch(case: Case) -> tuple[list[nn.Module], StepFn]:
    network = getattr(peer_networks, f"build_{case.network}")(case.class_count)
    network.to(DEVICE, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(network.parameters(), 0.03, 0.9, 0, 5e-4, True, fused=True)
    weights = [weight.detach() for weight in network.parameters()]
    ema_weights = [weight.clone() for weight in weights]
    update_ema = swa_utils.get_ema_multi_avg_fn(0.999)
    row_counts = [case.labelled_count, case.unlabelled_count]

    def train_step(images: torch.Tensor, labels: torch.Tensor) -> None:
        labelled, weak, strong = images.split([*row_counts, case.unlabelled_count])
        with torch.no_grad():
            pseudo_labels = network(weak).argmax(1)
        logits = network(torch.cat([labelled, strong])).split(row_counts)
        loss: Any = sum(map(nn.functional.cross_entropy, logits, (labels, pseudo_labels)))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        update_ema(ema_weights, weights, None)

    return [network], train_step


def _build_groupnet(case: Case) -> tuple[list[nn.Module], StepFn]:
    agents = [torch_faces.Agent(case.class_count) for _ in range(AGENT_COUNT)]
    for agent in agents:
        agent.to(DEVICE, memory_format=torch.channels_last)
    return [*agents], lambda images, labels: torch_faces.groupnet(
        agents, images, labels, NOISE_RATE, True
    )


def _count_step_flops(case: Case, networks: list[nn.Module]) -> float:
    """Counts a backward pass as two forward passes.

    PyTorch's counter takes a depthwise gradient for a dense one, so it runs forward only.
    """
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        networks[0](torch.zeros(2, 3, case.image_size, case.image_size, device=DEVICE))
    trained_rows = case.batch_size * (1 if case.unlabelled_count else 1 - NOISE_RATE)
    predicted_rows = case.unlabelled_count or case.labelled_count
    return counter.get_total_flops() / 2 * len(networks) * (predicted_rows + 3 * trained_rows)


def main(case: Case, use_compile: bool) -> None:
    torch.backends.cudnn.benchmark = True
    networks, train_step = (_build_fixmatch if case.unlabelled_count else _build_groupnet)(case)
    metadata = {"version": torch.__version__, "flops_per_step": _count_step_flops(case, networks)}
    for network in networks if use_compile else ():
        network.compile(dynamic=False)
    data = peer_data.BatchStream(case)
    resident_batch = [torch.as_tensor(array, device=DEVICE) for array in next(iter(data))]

    def time_steps(batches: Iterator[Sequence[torch.Tensor]], step_count: int) -> float:
        start = time.perf_counter()
        for batch in itertools.islice(batches, step_count):
            labels, pixels = (tensor.to(DEVICE, non_blocking=True) for tensor in batch)
            with torch.autocast(DEVICE, torch.bfloat16, DEVICE == "cuda", cache_enabled=False):
                train_step(pixels.permute(0, 3, 1, 2) / 63.75 - 2, labels)
        torch.get_device_module(DEVICE).synchronize()
        return step_count / (time.perf_counter() - start)

    def time_round() -> dict[str, float]:
        resident_rate = time_steps(itertools.repeat(resident_batch), case.step_count)
        # A new loader for each round: an idle one would prefetch the timed batches.
        batches = peer_data.start_loader(data)
        time_steps(batches, peer_data.WORKER_COUNT)
        rate = time_steps(batches, case.step_count)
        return {"steps_per_second": rate, "resident_steps_per_second": resident_rate}

    time_steps(itertools.repeat(resident_batch), 3)
    torch.cuda.empty_cache()
    serve_requests(metadata, time=time_round)


if __name__ == "__main__":
    name, size = sys.argv[1:]
    main(get_case(name, size), use_compile=size == "full")
