"""The table of GPUs."""

import pytest

from fusionlab.errors import UsageError
from fusionlab.virtual_gpu import table

HEADER, H100 = table.SHIPPED.read_text().splitlines()[0:4:3]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            H100.replace(",132,", ",many,"),
            "gpus.csv:2: sms must be a whole number from 1 up, not 'many'",
        ),
        ("mine,My GPU,9,0", "gpus.csv:2: the column sms is missing or empty"),
    ],
)
def test_a_wrong_row_is_refused_with_its_line(tmp_path, row, message):
    (tmp_path / "gpus.csv").write_text(f"{HEADER}\n{row}\n")
    with pytest.raises(UsageError, match=message):
        table.load(tmp_path / "gpus.csv")


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    file = tmp_path / "gpus.csv"
    file.write_text(f"{HEADER.title()}\n  \n{H100.replace(',132,', ',7,')}\n,,,\n")
    assert 7 in [gpu.sms for gpu in table.load(file).values()]
    file.write_text(f"{HEADER}\n{H100}\n".replace(",", ";"))
    with pytest.raises(UsageError, match=r"gpus\.csv:1: .* separated by commas"):
        table.load(file)
