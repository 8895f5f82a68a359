"""The small face benchmark: GroupNet under label noise, and NRoLL on a third of the labels.

DATA comes from `python -m data_prep.small_faces`. Each run takes minutes on one CPU core.
"""

from experiments.commands import run_script
from experiments.face_sweeps import NOISY_LABEL_BASELINES, OPEN_SET_LABELS
from experiments.grids import Grid, run_grids

_NOISE_RATES: Grid = {"label_noise": [0.0, 0.3, 0.5]}
_ONE_THIRD_LABELLED: Grid = {"labelled_fraction": [0.3333], "label_noise": [0.0, 0.3]}
_OPEN_SET: Grid = {**OPEN_SET_LABELS, "options.open_set": [True]}
_REGULARISED: Grid = {"steps": [300], "optimiser.weight_decay": [1.5]}
_MOBILEFACENET: Grid = {"model.name": ["mobilefacenet"], "image_size": [48], "batch_size": [64]}
GRIDS: dict[str, list[Grid]] = {
    "arc": [{"method": ["supervised"], **_NOISE_RATES}],
    # Early stopping with strong weight decay was the best regularisation tried for Arc-softmax.
    "regularised_arc": [{"method": ["supervised"], "label_noise": [0.3, 0.5], **_REGULARISED}],
    "groupnet": [{"method": ["groupnet"], **_NOISE_RATES}],
    "baselines": [{"method": NOISY_LABEL_BASELINES, "label_noise": [0.5]}],
    "mobilefacenet": [
        {"label_noise": [0.5], "options.agents": [2], "steps": [300], **_MOBILEFACENET}
    ],
    "nroll": [{"method": ["nroll"], **_ONE_THIRD_LABELLED}],
    "labelled_only": [
        {"method": ["groupnet"], "batch_size": [64], "steps": [600], **_ONE_THIRD_LABELLED}
    ],
    "self_training": [{"method": ["self_training"], **_ONE_THIRD_LABELLED}],
    "cdp": [{"method": ["cdp"], **_ONE_THIRD_LABELLED, "label_noise": [0.0]}],
    "five_chunks": [{"method": ["nroll"], "labelled_fraction": [0.2], "options.rounds": [4]}],
    "open_set": [{"method": ["nroll"], **_OPEN_SET}],
    "open_set_baseline": [{"method": ["self_training"], **_OPEN_SET}],
}


def main(argv: list[str]) -> None:
    run_grids(argv, __doc__, "faces", GRIDS, lambda name: "")


if __name__ == "__main__":
    run_script(main)
