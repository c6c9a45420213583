"""How far a worksheet's values reach. Its reader takes memory for every cell up to there, empty or not."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from xml.etree import ElementTree
from zipfile import ZipFile

from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.raw import folded

_FILLED = re.compile(rb'c [^>]*?r="([A-Z]+)(\d+)"[^>]*(?<!/)><(?!/)')
_BOOK, _LINKS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_CHUNK = 1 << 22


def sheet_members(archive: ZipFile) -> Iterator[tuple[str, str]]:
    """Each sheet's name, and the member that holds it."""
    files = {PurePosixPath(name).name: name for name in archive.namelist() if "/worksheets/" in name}
    links = {link.get("Id"): link.get("Target", "") for link in ElementTree.fromstring(archive.read(_LINKS))}
    for sheet in ElementTree.fromstring(archive.read(_BOOK)).iterfind(".//{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        if member := files.get(PurePosixPath(links.get(link, "")).name):
            yield sheet.get("name", ""), member


def column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _check(archive: ZipFile, member: str, origin: str) -> None:
    filled, row, letters = 0, 0, b"A"
    with archive.open(member) as file:
        while chunk := file.read(_CHUNK) + file.readline(1000):
            if cells := _FILLED.findall(chunk):
                filled, row = filled + len(cells), max(row, int(cells[-1][1]))
                letters = max({letters, *(column for column, _ in cells)}, key=lambda each: (len(each), each))
    span = row * column_number(letters)
    limits.EMPTY_CELLS.check_span(span, filled, origin, f" between A1 and {letters.decode()}{row}")


def check_spans(archive: ZipFile, sheet: str | None) -> None:
    """Of an xlsx or xlsm file: the sheet that is named, or else all."""
    if {_BOOK, _LINKS} <= set(archive.namelist()):
        for name, member in sheet_members(archive):
            if sheet is None or folded(sheet) == folded(name):
                _check(archive, member, f"{archive.filename}, sheet '{name}'")
