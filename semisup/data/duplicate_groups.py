"""Groups exact and near duplicates, and separates different images that share a template.

Forms, product shots and the frames of a fixed camera have nearly equal thumbnails. Keeping such a
component together is safe, so it is subdivided only if that would cost a class its training images
or its score, and only if its images are really different. The subdivision compares sketches.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from semisup.data import duplicates
from semisup.data.images import parallel_map

# Smaller images have so little detail that different ones come closer, so their radius is halved.
_MIN_FULL_RADIUS_SIDE = 32
_MIN_TEMPLATE_SIZE = 5
# A component with a larger fraction of a class does not fit into a holdout.
_MAX_CLASS_FRACTION = 0.25
# Within a template, the radius is this fraction of the median distance between its images.
_RADIUS_FRACTION = 0.2
# Smaller distances are rounding errors of float32.
_MIN_RADIUS = 1e-6
_DISTANCE_SAMPLE_SIZE = 1024
_PIXEL_SAMPLE_SIZE = 6
_MAX_COMPARED_SIDE = 256
# A class is not duplicates of one image if a component has this many of its images and lacks fewer.
_MIN_FILLED_CLASS_SIZE = 12
# At half resolution, re-encoding an image changes no pixel by more than this many levels of 255.
_MAX_ENCODING_ERROR = 48


class DuplicateGroups(NamedTuple):
    """The result of the duplicate search. The field names are those of `duplicates.npz`.

    Attributes:
        indices: The group of every image, in [0, N), `[N]`.
        radii: The distance below which another image is a near-duplicate of each image, `[N]`.
            It applies to the image's sketch if it has one, and otherwise to its thumbnail.
        sketch_indices: The index of each image in `sketches`, or -1 if it has no template, `[N]`.
        sketches: The result of `make_sketches` for the images of templates.
    """

    indices: np.ndarray
    radii: np.ndarray
    sketch_indices: np.ndarray
    sketches: np.ndarray


DecodeFn = Callable[[int, int], Image.Image]
"""`(id, target_side) -> image`."""


def read_sketches(decode_image: DecodeFn, ids: np.ndarray) -> np.ndarray:
    """Decodes the images `ids`, and returns their sketches."""

    def read_sketch(example_id: int) -> np.ndarray:
        return duplicates.make_sketches([decode_image(example_id, _MAX_COMPARED_SIDE)])

    return np.concatenate([duplicates.make_sketches([]), *parallel_map(read_sketch, ids.tolist())])


def group_duplicates(
    digests: np.ndarray,
    thumbnails: np.ndarray,
    side: int,
    labels: np.ndarray,
    held_out_mask: np.ndarray,
    decode_image: DecodeFn,
) -> DuplicateGroups:
    """Returns the groups of N images. They depend on the pixels, and not on the order.

    Args:
        digests: uint64 `[N]`.
        thumbnails: uint8 `[N, 16, 16]`.
        side: The median image side, in pixels.
        labels: Class indices `[N]`, or -1. The unlabelled images count as one more class.
        held_out_mask: `[N]`, the images that the source puts outside the training split.
        decode_image: Called only for the images of components that may be templates.
    """
    # Exact duplicates are searched once: `rows` index the distinct images, in digest order.
    _, ids, rows_by_id = np.unique(digests, return_index=True, return_inverse=True)
    thumbnails = np.asarray(thumbnails)[ids]
    initial_radius = duplicates.DEFAULT_RADIUS / (2 if side < _MIN_FULL_RADIUS_SIDE else 1)
    radii = np.full(len(ids), initial_radius)
    components = duplicates.find_components(thumbnails, initial_radius)
    sketch_indices, sketches = np.full(len(ids), -1), duplicates.make_sketches([])
    is_settled, class_indices = np.zeros(len(ids), bool), labels[ids] + 1

    def has_different_images(rows: np.ndarray) -> bool:
        sample_ids = ids[rows[:_PIXEL_SAMPLE_SIZE]].tolist()
        return _differ_in_content([decode_image(id_, _MAX_COMPARED_SIDE) for id_ in sample_ids])

    while True:
        is_candidate, is_template = _find_costly_components(
            components, class_indices, held_out_mask[ids]
        )
        # A template is subdivided until the pixels confirm each of its groups.
        is_candidate |= np.bincount(components, sketch_indices >= 0) > 1
        templates = []
        for rows in _split_by_component(is_candidate[components] & ~is_settled, components):
            if is_template[components[rows[0]]] or has_different_images(rows):
                templates.append(rows)
            else:
                is_settled[rows] = True
        if not templates:
            return DuplicateGroups(
                components[rows_by_id], radii[rows_by_id], sketch_indices[rows_by_id], sketches
            )

        new_rows = np.concatenate(templates)
        new_rows, previous_count = new_rows[sketch_indices[new_rows] < 0], len(sketches)
        sketch_indices[new_rows] = previous_count + np.arange(len(new_rows))
        sketches = np.concatenate([sketches, read_sketches(decode_image, ids[new_rows])])
        for rows in templates:
            descriptors = sketches[sketch_indices[rows]]
            is_new = sketch_indices[rows[0]] >= previous_count
            radius = _compute_template_radius(descriptors) if is_new else radii[rows[0]] / 2
            radii[rows] = radius = radius if radius >= _MIN_RADIUS else 0.0
            subcomponents = duplicates.find_components(descriptors, radius)
            components[rows] = len(ids) + rows[subcomponents]
        components = np.unique(components, return_inverse=True)[1]


def _split_by_component(mask: np.ndarray, components: np.ndarray) -> list[np.ndarray]:
    """Returns the indices in `mask`, as one ascending array per component."""
    rows = np.flatnonzero(mask)
    rows = rows[np.argsort(components[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(components[rows], prepend=-1)))[1:]


def _find_costly_components(
    components: np.ndarray, class_indices: np.ndarray, held_out_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns two masks over the components.

    Returns:
        Those that cannot be kept together without harming a class, and those that fill a class or
        hold most of several, which are templates however little their pixels differ.
    """
    class_sizes, component_count = np.bincount(class_indices), components.max() + 1
    # A cell is the intersection of a component and a class.
    cell_keys = components * np.int64(len(class_sizes)) + class_indices
    _, first_rows, cells = np.unique(cell_keys, return_index=True, return_inverse=True)
    cell_sizes = np.bincount(cells)[cells]
    class_fractions = cell_sizes / class_sizes[class_indices]

    def count_by_class(mask: np.ndarray) -> np.ndarray:
        return np.bincount(class_indices[mask], minlength=len(class_sizes))

    def count_cells(mask: np.ndarray) -> np.ndarray:
        cell_components = components[first_rows[np.unique(cells[mask])]]
        return np.bincount(cell_components, minlength=component_count)

    # Training excludes the images whose component reaches into a held-out split.
    is_excluded = ~held_out_mask & np.isin(components, components[held_out_mask])
    is_depleted = 2 * count_by_class(is_excluded) > count_by_class(~held_out_mask)
    is_costly = (class_fractions > _MAX_CLASS_FRACTION) | (is_excluded & is_depleted[class_indices])
    is_candidate = count_cells(is_costly) > 0
    is_candidate &= np.bincount(components) >= _MIN_TEMPLATE_SIZE

    is_majority = (class_fractions > 0.5) & (class_indices > 0) & (cell_sizes >= _MIN_TEMPLATE_SIZE)
    fills_class = is_majority & (cell_sizes >= _MIN_FILLED_CLASS_SIZE) & (class_fractions > 0.8)
    fills_class &= class_sizes[class_indices] - cell_sizes < _MIN_FILLED_CLASS_SIZE
    return is_candidate, (count_cells(is_majority) > 1) | (count_cells(fills_class) > 0)


def _differ_in_content(images: list[Image.Image]) -> bool:
    """Returns whether most pairs differ somewhere by more than encoding and brightness explain."""
    side = min(min(min(image.size) for image in images) // 2, _MAX_COMPARED_SIDE)
    resized = (image.resize((side, side), Image.Resampling.BILINEAR) for image in images)
    pixels = np.stack([np.asarray(image.convert("YCbCr"), np.float32) for image in resized])
    luma = pixels[..., 0]
    luma -= luma.mean((1, 2), keepdims=True)
    contrasts = np.maximum(luma.std((1, 2), keepdims=True), 1)
    luma *= np.median(contrasts) / contrasts
    first, second = np.triu_indices(len(pixels), 1)
    errors = np.abs(pixels[first] - pixels[second]).max((1, 2, 3))
    return bool(np.median(errors) > _MAX_ENCODING_ERROR)


def _compute_template_radius(sketches: np.ndarray) -> float:
    """Returns the radius for the images of one template, which are in random order."""
    sample = sketches[:_DISTANCE_SAMPLE_SIZE]
    median_distance = np.median(duplicates.compute_distances(sample[1:], sample[:-1]))
    return _RADIUS_FRACTION * float(median_distance)
