"""MobileFaceNet, Arc-softmax and GroupNet in plain PyTorch, for the peer's environment."""

import math
from collections.abc import Callable

import torch
from torch import nn

from experiments.speed import workload


def _build_conv_block(
    in_channels: int,
    out_channels: int,
    size: int,
    stride: int = 1,
    *,
    depthwise: bool = False,
    linear: bool = False,
    padding: int | None = None,
) -> nn.Sequential:
    padding = size // 2 if padding is None else padding
    groups = in_channels if depthwise else 1
    convolution = nn.Conv2d(
        in_channels, out_channels, size, stride, padding, groups=groups, bias=False
    )
    activation = [] if linear else [nn.PReLU(out_channels)]
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), *activation)


class _Bottleneck(nn.Module):
    def __init__(
        self, in_channels: int, inner_channels: int, out_channels: int, stride: int
    ) -> None:
        super().__init__()
        self.residual = stride == 1
        self.layers = nn.Sequential(
            _build_conv_block(in_channels, inner_channels, 1),
            _build_conv_block(inner_channels, inner_channels, 3, stride, depthwise=True),
            _build_conv_block(inner_channels, out_channels, 1, linear=True),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.layers(x) if self.residual else self.layers(x)


class Agent(nn.Module):
    """Maps images `[N, 3, H, W]` to class cosines `[N, C]`."""

    def __init__(self, identity_count: int) -> None:
        super().__init__()
        sizes = [(64, 128, 64, 2), *[(64, 128, 64, 1)] * 4, (64, 256, 128, 2)]
        sizes += [*[(128, 256, 128, 1)] * 6, (128, 512, 128, 2), *[(128, 256, 128, 1)] * 2]
        self.backbone = nn.Sequential(
            _build_conv_block(3, 64, 3, 2),
            _build_conv_block(64, 64, 3, depthwise=True),
            *(_Bottleneck(*size) for size in sizes),
            _build_conv_block(128, 512, 1),
            _build_conv_block(512, 512, 7, depthwise=True, linear=True, padding=0),
            _build_conv_block(512, 512, 1, linear=True),
            nn.Flatten(),
        )
        self.vectors = nn.Parameter(torch.randn(identity_count, 512))
        self.optimiser = torch.optim.SGD(self.parameters(), 0.01, 0.9, 0, 5e-4, nesterov=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(self.backbone(x)) @ nn.functional.normalize(self.vectors).T

    def learn(self, loss: torch.Tensor) -> None:
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()


def _compute_per_example_loss(
    cosines: torch.Tensor, labels: torch.Tensor, emphasised: torch.Tensor
) -> torch.Tensor:
    cosines = cosines.float()
    target_cosine = cosines.gather(1, labels[:, None])
    target_sine = (1 - target_cosine * target_cosine).clamp(min=1e-7).sqrt()
    margin_cosine = target_cosine * math.cos(0.5) - target_sine * math.sin(0.5)
    is_hard = emphasised[:, None] & (cosines > margin_cosine)
    other_logits = torch.where(is_hard, 1.1 * cosines + 0.1, cosines)
    target_logit = torch.where(target_cosine > 0, margin_cosine, target_cosine)
    logits = other_logits.scatter(1, labels[:, None], target_logit)
    return nn.functional.cross_entropy(32 * logits, labels, reduction="none")


def groupnet(
    agents: list[Agent],
    images: torch.Tensor,
    labels: torch.Tensor,
    noise_rate: float,
    skip_dropped: bool,
) -> None:
    """Runs one step. A separate pass ranks losses; `skip_dropped` trains on selected rows only."""
    keep_count, no_emphasis = int((1 - noise_rate) * len(labels)), labels < 0
    with torch.no_grad():
        losses = torch.stack(
            [
                _compute_per_example_loss(agent.eval()(images), labels, no_emphasis)
                for agent in agents
            ]
        )
    keep_masks = losses.argsort().argsort() < keep_count
    unanimous = keep_masks.all(0)
    for agent, keep_mask in zip(agents, keep_masks, strict=True):
        indices = (keep_masks.sum(0) - keep_mask.int() + unanimous).topk(keep_count).indices
        cosines = agent.train()(images[indices]) if skip_dropped else agent.train()(images)[indices]
        agent.learn(_compute_per_example_loss(cosines, labels[indices], unanimous[indices]).mean())


def face_step(case: workload.FaceCase, tuned: bool, skip_dropped: bool) -> Callable[[], None]:
    """Returns a function that runs one step of `case` on a fixed random batch."""
    layout = torch.channels_last if tuned else torch.contiguous_format
    agents = [
        Agent(workload.IDENTITY_COUNT).to(memory_format=layout) for _ in range(case.agent_count)
    ]
    batch_size, side = workload.FACE_BATCH_SIZE, workload.FACE_SIDE
    images = torch.randn(batch_size, 3, side, side).contiguous(memory_format=layout)
    labels = torch.arange(batch_size)
    if case.agent_count > 1:
        return lambda: groupnet(agents, images, labels, case.noise_rate, skip_dropped)
    return lambda: agents[0].learn(
        _compute_per_example_loss(agents[0](images), labels, labels < 0).mean()
    )
