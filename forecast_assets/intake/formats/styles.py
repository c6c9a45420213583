"""How a worksheet shows its numbers, where that changes what they mean. Its reader gives only their values."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from forecast_assets.intake.formats.raw import folded
from forecast_assets.intake.formats.spans import column_number, sheet_members

_STYLES, _BUILT_IN = "xl/styles.xml", ("9", "10")


def _percent_styles(archive: ZipFile) -> set[str]:
    styles = ElementTree.fromstring(archive.read(_STYLES))
    own = (each.get("numFmtId") for each in styles.iterfind(".//{*}numFmt") if "%" in each.get("formatCode", ""))
    formats, used = {*_BUILT_IN, *own}, styles.iterfind("{*}cellXfs/{*}xf")
    return {str(place) for place, each in enumerate(used) if each.get("numFmtId") in formats}


def percentages(path: Path, sheet: str) -> Iterator[tuple[int, int]]:
    """The row and column, from 1, of each cell of an xlsx or xlsm file that shows as a percentage."""
    if not is_zipfile(path):
        return
    with ZipFile(path) as archive:
        if _STYLES not in archive.namelist():
            return
        styles = _percent_styles(archive)
        for member in (member for name, member in sheet_members(archive) if folded(name) == folded(sheet)):
            with archive.open(member) as file:
                for _, cell in ElementTree.iterparse(file):
                    if cell.get("s") in styles and (place := re.fullmatch(r"([A-Z]+)(\d+)", cell.get("r", ""))):
                        yield int(place[2]), column_number(place[1].encode())
                    cell.clear()
