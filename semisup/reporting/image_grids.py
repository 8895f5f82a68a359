"""The plots that show training images, and therefore need the run's data."""

import jax
import numpy as np
from matplotlib.figure import Figure

from semisup.augment.policies import ViewKind, augment_images
from semisup.config.builders import build_policy
from semisup.data.dataset import Dataset
from semisup.data.images import ImageShape
from semisup.inference.completed_run import open_run_data
from semisup.reporting.elements import Plot, render_plot
from semisup.reporting.groups import Group
from semisup.runs.directory import Run

_VIEW_IMAGE_COUNT = 8
_VIEW_KINDS: tuple[ViewKind, ...] = ("weak", "strong", "strong")
_THUMBNAIL_SHAPE = ImageShape(96, 96, 3)


def plot_augmented_views(run: Run) -> Plot:
    """Returns training images with views from the run's policy; CTAugment's magnitudes are uniform.

    Raises:
        UserError: The run's data is not at its recorded path.
    """
    dataset, policy = _open_run_dataset(run), build_policy(run.config)
    rng = np.random.default_rng(0)
    ids = rng.permutation(run.read_stage(0).labelled_ids)[:_VIEW_IMAGE_COUNT]
    images = dataset.read_pixels(ids, run.image_shape)
    augment = jax.jit(augment_images, static_argnums=(0, 1, 4))
    uniforms = rng.random((len(_VIEW_KINDS), len(images), policy.uniform_count), np.float32)
    views = [
        augment(policy, kind, images, view_uniforms, False)
        for kind, view_uniforms in zip(_VIEW_KINDS, uniforms, strict=True)
    ]

    figure = Figure((len(images) + 0.4, 4.2), layout="constrained")
    names = ("input", *_VIEW_KINDS)
    for axes, name, row in zip(figure.subplots(len(names)), names, (images, *views), strict=True):
        axes.imshow(np.hstack(list(np.asarray(row))).squeeze(), cmap="gray", vmin=0, vmax=255)
        axes.set(xticks=[], yticks=[], ylabel=name, frame_on=False)
    return render_plot(figure, f"Weak and strong views: {run.data_name}, {policy.strong}")


def plot_label_issues(group: Group) -> Plot:
    """Returns the images with the highest label error scores in the group's first run.

    Raises:
        UserError: The run's data is not at its recorded path.
    """
    run, summaries = group.first_run.run, group.first_run.stage_summaries
    details, classes = summaries[-1]["details"], run.read_stage_classes(len(summaries) - 1)
    ids, labels, predictions = np.array(details["suspects"]).T
    images = _open_run_dataset(run).read_pixels(ids, _THUMBNAIL_SHAPE)
    figure = Figure((10, 5.2), layout="constrained")
    for axes in (panels := figure.subplots(3, 8).ravel()):
        axes.set_axis_off()
    for axes, image, label, prediction in zip(panels, images, labels, predictions, strict=False):
        axes.imshow(image)
        # Summaries written by 0.4.0 can hold the given label as the prediction.
        suggestion = f"\n→ {classes[prediction][:18]}" if prediction != label else ""
        axes.set_title(classes[label][:20] + suggestion, fontsize=7)
    caption = f"Most likely label errors among {details['sample']:,} images, with suggestions"
    return render_plot(figure, f"{caption}: {group.name}, {group.setting}")


def _open_run_dataset(run: Run) -> Dataset:
    return run.resolve_dataset(open_run_data(run, None))
