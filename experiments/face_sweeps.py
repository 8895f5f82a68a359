"""Runs the grids behind Tables II to VIII of the GroupNet paper, then reports them.

Tables II and III are on CASIA-Clean, and the others on MS-Celeb.
"""

from pathlib import Path

from experiments.commands import run_script
from experiments.grids import Grid, run_grids

NOISY_LABEL_BASELINES = [
    "decoupling",
    "co_teaching",
    "co_teaching_plus",
    "mentornet",
    "co_mining",
    "sub_centre",
]


def _build_nroll_grid(chunk_count: int, round_count: int) -> Grid:
    """Returns NRoLL with three agents and one of `chunk_count` equal chunks labelled."""
    sizes: Grid = {
        "labelled_fraction": [round(1 / chunk_count, 4)],
        "options.rounds": [round_count],
    }
    return {"method": ["nroll"], "options.agents": [3], **sizes}


_HEADS = {"head.name": ["softmax", "arc"]}
# A third of the images are labelled, and they cover half of the identities.
OPEN_SET_LABELS: Grid = {"known_fraction": [0.5], "labelled_fraction": [0.6667]}
GRIDS: dict[str, list[Grid]] = {
    "table2": [
        {"method": ["supervised"], "label_noise": [0.3, 0.5]},
        {"method": ["groupnet"], "label_noise": [0.3, 0.5], "options.agents": [2, 3, 4, 5]},
    ],
    "table3": [
        {
            "label_noise": [0.5],
            "options.agents": [5],
            "options.alpha": [4, 3, 2, 1],
            "options.shuffle": [True, False],
        }
    ],
    "table4": [
        {"method": ["supervised"], "labelled_fraction": [0.2, None], **_HEADS},
        {"method": NOISY_LABEL_BASELINES},
        {"method": ["groupnet"], "options.agents": [4, 5]},
        {"method": ["vat", "uda"], **_HEADS},
        {"method": ["mixmatch"], "head.name": ["softmax"]},
        {"method": ["self_training", "cdp"]},
        {"method": ["nroll"], "options.agents": [3, 4]},
    ],
    "table5": [_build_nroll_grid(5, count) for count in (4, 2, 1)],
    "table6": [_build_nroll_grid(count, count - 1) for count in (3, 4, 5, 6, 7, 9)],
    "table7": [
        {
            "method": ["self_training", "nroll"],
            "options.open_set": [True],
            **OPEN_SET_LABELS,
            "options.rounds": [2],
        }
    ],
}


def main(argv: list[str]) -> None:
    run_grids(argv, __doc__, Path(__file__).with_name("face_study.py"), GRIDS)


if __name__ == "__main__":
    run_script(main)
