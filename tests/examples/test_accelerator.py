import numpy as np

import semisup
from experiments import accelerator
from semisup.data.images import ImageShape
from tests import generated


def test_packed_dataset_is_lossless_and_trains(prepared_data, tmp_path):
    accelerator.main(["pack", str(prepared_data), str(tmp_path / "data.npz")])
    dataset = accelerator.unpack_dataset(tmp_path / "data.npz")
    original = semisup.open_dataset(prepared_data)
    shape = ImageShape(original.side, original.side, original.channels)
    np.testing.assert_array_equal(
        *(data.read_pixels(data.get_labelled_ids("test"), shape) for data in (dataset, original))
    )

    settings = {key: str(value) for key, value in generated.LEARNING_OVERRIDES.items()}
    result = accelerator.train_method(dataset, tmp_path, None, "supervised", settings)
    assert result["test"]["count"] == 35
    assert result["test"]["accuracy"] > 0.9
