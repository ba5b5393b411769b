"""Reading the CSV tables that fusionlab ships and users add to."""

import csv
import io
from collections.abc import Collection, Iterator
from pathlib import Path

from fusionlab.errors import UsageError


def rows(
    files: Collection[Path | None], required: Collection[str]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the location ("FILE:LINE") and the cells of each row, of the files that exist."""
    for file in (each for each in files if each and each.exists()):
        try:
            reader = csv.DictReader(io.StringIO(file.read_text(encoding="utf-8-sig")))
            found = [(f"{file}:{reader.line_num}", row) for row in reader]
        except (OSError, UnicodeError, csv.Error) as error:
            raise UsageError(f"{file}: cannot read it as a UTF-8 CSV file: {error}") from error
        header = [name.strip().lower() for name in reader.fieldnames or required]
        if missing := [column for column in required if column not in header]:
            raise UsageError(
                f"{file}:1: the first line must name the columns, separated by commas, "
                f"and lacks {', '.join(missing)}"
            )
        for location, row in found:
            cells = {key.strip().lower(): (cell or "").strip() for key, cell in row.items() if key}
            if not any(cells.values()):
                continue
            for column in required:
                if not cells.get(column):
                    raise UsageError(f"{location}: the column {column} is missing or empty")
            yield location, cells
