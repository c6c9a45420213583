"""Writes config.md, cli.md and tables.md from the descriptions in the code: python docs/reference.py"""

from collections.abc import Iterator
from datetime import timedelta
from enum import EnumType
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from typer.main import get_command

from forecast_assets.cli import app
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.base import Section
from forecast_assets.pipeline.published import TABLES

BY_KIND = {"kind", "policy", "cadence", "horizon", "name"}  # their defaults depend on other keys

CONFIG = """# Config reference

A product is one YAML file in `configs/`, named after it. `forecast-assets init` writes one. An unknown key is an error
with a suggestion. Durations are written like `5min`, `2h`, `90d` or `4w`.

`cadence` follows the frequency: a day for daily and finer data, a week for weekly, otherwise a month. `horizon` is 6
months, 13 weeks, 14 days, 4 quarters or 3 years; below a day it is one day, and for a nowcast one hour.
"""
CLI = """# Command reference

`forecast-assets [--project DIR] COMMAND`. The project folder, by default the current one, holds `configs/`, `store/`,
`output/` and Dagster's home, `.dagster/`. `forecast` makes its own project in `DIR/.project`.

Exit codes: 0 done, 1 failed, 2 bad input or config, 3 pending, 75 busy.
"""
TABLE = """# Table reference

`forecast-assets export NAME TABLE --out FILE` writes any of these. Instants are UTC, and a period is named by its
start. Boards and evidence are those of the newest complete evaluation.

`backtest` is every method's forecast of every case, with its quantiles and its truth. It, `served` and `forecasts` can
also be written with `--layout nixtla` or `--layout hubverse`.
"""


def row(*cells: object) -> str:
    return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"


def heading(title: str, *columns: str, about: str = "") -> str:
    return "\n".join(
        [f"\n## {title}\n", *([f"{about}\n"] if about else []), row(*columns), "|" + "---|" * len(columns)]
    )


def parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for inner in () if get_origin(annotation) is Literal else get_args(annotation):
        yield from parts(inner)


def default_of(name: str, field: FieldInfo) -> str:
    value = field.default
    if name in BY_KIND or value in (None, (), {}, "") or isinstance(value, Section | timedelta):
        return ""
    if field.is_required():
        return "required"
    return (
        f"`{str(value).lower() if isinstance(value, bool) else str(value).replace(chr(39), '')}`".replace("(", "[")
        .replace(",)", "]")
        .replace(")", "]")
    )


def section(title: str, model: type[Section], seen: set[type]) -> Iterator[str]:
    yield heading(title, "Key", "Default", "Meaning")
    inner = {}
    for name, field in model.model_fields.items():
        key, types = field.alias or name, list(parts(field.annotation))
        choices = [f"`{value}`" for each in types if get_origin(each) is Literal for value in get_args(each)]
        nested = next((each for each in types if isinstance(each, type) and issubclass(each, Section)), None)
        words = [
            field.description or "",
            f"One of {', '.join(choices)}." if choices else "",
            f"See [{key}](#{key})." if nested else "",
        ]
        yield row(f"`{key}`", default_of(name if model is ProductConfig else "", field), " ".join(filter(None, words)))
        if nested and nested not in seen:
            inner[key] = nested
    seen.update(inner.values())
    for key, nested in inner.items():
        yield from section(f"`{key}`", nested, seen)


def commands() -> Iterator[str]:
    described: dict[tuple[str, str], str] = {}
    for name, command in get_command(app).commands.items():
        arguments = [each.metavar for each in command.params if each.param_type_name == "argument"]
        yield f"\n## `{' '.join([name, *arguments])}`\n\n{command.help}"
        options = {
            "/".join([*each.opts, *each.secondary_opts]): each
            for each in command.params
            if each.param_type_name == "option"
        }
        shared = [flag for flag, each in options.items() if name == "init" and (flag, each.help) in described]
        if own := {flag: each for flag, each in options.items() if flag not in shared}:
            yield f"\n{row('Option', 'Meaning')}\n|---|---|"
        for flag, each in own.items():
            described[flag, each.help] = name
            kind = each.type_descriptor.annotation
            choices = ", ".join(f"`{choice}`" for choice in kind) if isinstance(kind, EnumType) else ""
            default = f" Default: `{each.default}`." if each.default and each.default is not True else ""
            yield row(
                f"`{flag}`",
                f"{each.help}{f' One of {choices}.' if choices else ''}{' Required.' * each.required}{default}",
            )
        if shared:
            yield "\nIt also takes every option of `forecast` but `--out`."


def tables() -> Iterator[str]:
    first: dict[int, str] = {}
    for name, (table, _) in TABLES.items():
        if (twin := first.setdefault(id(table.columns), name)) != name:
            replay = "From the replay ledger. " if name.startswith("replay") else ""
            yield f"\n## `{name}`\n\n{replay}{table.description} It has the columns of [`{twin}`](#{twin})."
            continue
        yield heading(f"`{name}`", "Column", "Type", "Meaning", about=table.description)
        yield from (
            row(f"`{column}`", table.schema[column].base_type(), text) for column, (_, text) in table.columns.items()
        )


def pages() -> dict[str, str]:
    bodies = {
        "config.md": (CONFIG, section("Top level", ProductConfig, set())),
        "cli.md": (CLI, commands()),
        "tables.md": (TABLE, tables()),
    }
    return {name: head + "\n".join(lines) + "\n" for name, (head, lines) in bodies.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
