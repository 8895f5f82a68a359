"""Imports TensorFlow and TFDS on first use, with GPUs hidden and cloud look-ups disabled."""

import contextlib
import functools
import io
import os
import sys
from types import ModuleType
from typing import Any

DatasetBuilder = Any
"""A `tfds.core.DatasetBuilder`. TFDS is imported lazily, so annotations cannot name the class."""


@functools.cache
def import_tensorflow() -> ModuleType:
    """Returns the `tensorflow` module, with no visible GPU."""
    # Importing JAX sets level 1, at which tf.data warns when a batch waits for a slow step.
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1") == "1":
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("NO_GCE_CHECK", "true")
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    return tf


@functools.cache
def import_tfds() -> ModuleType:
    """Returns the `tensorflow_datasets` module, with GCS and the community registry disabled."""
    os.environ.setdefault("NO_GCE_CHECK", "true")
    import tensorflow_datasets
    from tensorflow_datasets.core import visibility
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    tensorflow_datasets.disable_progress_bar()
    return tensorflow_datasets


def download_and_prepare(builder: DatasetBuilder, verbose: bool = True) -> None:
    """Runs a TFDS builder, downloading only from the data set's own hosts.

    Args:
        verbose: Send the progress that TFDS prints to standard error. Otherwise it is discarded.
    """
    config = import_tfds().download.DownloadConfig(try_download_gcs=False)
    with contextlib.redirect_stdout(sys.stderr if verbose else io.StringIO()):
        builder.download_and_prepare(download_config=config)
