"""Tables as the page's scripts read them: JSON, deflated, in base64. `unpack` in elements.js is the inverse."""

import json
import zlib
from base64 import b64encode
from typing import Any

import polars as pl

_FASTEST = 1
_SLACK = 1e-9  # 1.005 * 1000 is just under 1005


def rounded(number: pl.Expr) -> pl.Expr:
    """To one digit more than the page shows. It is cut toward zero, so the page's own rounding is the only one."""
    scale = 10.0 ** (3 - number.abs().log10().floor()).clip(1, 22)
    return number.sign() * (number.abs() * scale + _SLACK).floor() / scale


def _rows(table: pl.DataFrame) -> str:
    """What `write_json` gives, but without holding the GIL."""
    return f"[{table.select(pl.struct(pl.all()).struct.json_encode().str.join(',')).item()}]"


def pack(**parts: Any) -> str:
    """An object with these keys. A table becomes a list of rows, with null for a number that is not finite."""
    members = (
        f'"{name}":{_rows(part) if isinstance(part, pl.DataFrame) else json.dumps(part, allow_nan=False)}'
        for name, part in parts.items()
    )
    return b64encode(zlib.compress(f"{{{','.join(members)}}}".encode(), _FASTEST)).decode()
