"""The pixel table reader."""

import numpy as np

from semisup.data.sources.pixel_table import read_pixel_table


def test_read_pixel_table_skips_and_reports_invalid_rows(tmp_path):
    rows = [
        "emotion, Usage, pixels",
        "3,Training,0 1 2 255",
        "0,PublicTest,1 2 3",
        "1,PrivateTest,4 4 4 4",
        ",Training,1 1 1 1",
        "1,Training,1 2 3 256",
        "1,Training,1 2 x 4",
    ]
    (tmp_path / "pixels.csv").write_text("\n".join(rows))
    problems = []
    entries = list(read_pixel_table(tmp_path / "pixels.csv", problems))
    assert [(entry.path, entry.label, entry.split) for entry in entries] == [
        ("image0000000", "3", "train"),
        ("image0000002", "1", "private_test"),
        ("image0000003", None, "train"),
    ]
    np.testing.assert_array_equal(entries[0].image, [[0, 1], [2, 255]])
    assert [problem.detail[:5] for problem in problems] == ["row 3", "row 6", "row 7"]


def test_read_pixel_table_reads_subjects_and_names_unused_columns(tmp_path, caplog):
    (tmp_path / "pixels.csv").write_text("age,actor,label,pixels\n30,Ann,a,1 2 3 4")
    (entry,) = read_pixel_table(tmp_path / "pixels.csv", [], subject_column="actor")
    assert entry.subject == "ann"
    assert "ignoring the columns ['age']" in caplog.text
