"""The manual's commands run, its references match the code, and its links lead somewhere."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from forecast_assets_tests.command import done

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
BLOCK = re.compile(r"(?:Save this as `(?P<file>[^`]+)`:\n\n)?```(?P<language>\w+)\n(?P<text>.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    ("tutorial", "expected"),
    [
        ("promotions", ["Covariate 'promo': It saved", "assumes a plan that was kept to", "Nothing was stored"]),
        (
            "planner",
            ["8 series", "seasonal naive", "N1402, value: ", "Totals: 3 at", "Orders: ", "24 forecasts, status: ok"],
        ),
        ("engineer", ["cycle is on trial", "4 forecasts, status: ok"]),
        ("analyst", ["5 source(s)", "temperature, 12-24h: ", "2025-06-02 to 2025-06-09: evaluated"]),
    ],
)
def test_a_tutorial_runs_as_written(tutorial, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = ""
    for block in BLOCK.finditer((DOCS / "tutorials" / f"{tutorial}.md").read_text()):
        if block["file"]:
            Path(block["file"]).parent.mkdir(exist_ok=True)
            Path(block["file"]).write_text(block["text"])
            continue
        for program, *arguments in map(shlex.split, block["text"].splitlines()):
            if program == "python":
                subprocess.run([sys.executable, *arguments], check=True)
            else:
                printed += done(*arguments)
    assert [words for words in expected if words not in printed] == [], printed


def test_the_references_are_up_to_date():
    for name, text in runpy.run_path(str(DOCS / "reference.py"))["pages"]().items():
        assert (DOCS / name).read_text() == text, "run: python docs/reference.py"


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
