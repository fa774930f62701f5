"""Rows for programs: CSV and JSON, with nothing rounded."""

import csv
import io
import json
import math
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from sweeper.reporting.records import Row


def to_json(content: Any) -> str:
    return json.dumps(_portable(content), indent=1) + "\n"


def to_csv(rows: Sequence[Row], columns: Sequence[str]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_field, columns))
    writer.writerows([_field(row[name]) for name in columns] for row in rows)
    return text.getvalue()


def _portable(content: Any) -> Any:
    if content is None or isinstance(content, str | int):
        return content
    if isinstance(content, float):
        return content if math.isfinite(content) else None  # JSON has no word for the others
    if isinstance(content, Mapping):
        return {key: _portable(item) for key, item in content.items()}
    if isinstance(content, list | tuple):
        return [_portable(item) for item in content]
    return content.isoformat() if isinstance(content, datetime) else str(content)


def _field(content: Any) -> Any:
    if isinstance(content, list | tuple | dict):
        return json.dumps(_portable(content))
    if isinstance(content, str) and re.match(r"[\t\r]|\s*[-=+@]", content):
        return f"'{content}"  # or a spreadsheet would run it as a formula
    return content.isoformat() if isinstance(content, datetime) else content
