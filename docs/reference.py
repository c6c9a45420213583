"""Writes config.md, cli.md and tables.md from the descriptions in the code: python docs/reference.py"""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from enum import EnumType
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from typer.main import get_command

from forecast_assets.cli import app
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.base import Section
from forecast_assets.core.tables import CASE, LEAD, METHOD, SLICE, STAGE, Column, Table
from forecast_assets.pipeline.tables.published import TABLES

BY_KIND = {"kind", "policy", "cadence", "horizon", "name"}  # their defaults depend on other keys
SHARED = {**CASE, **LEAD, **METHOD, **STAGE}
OF_A_SLICE = {name: column for name, column in SLICE.items() if column != SHARED[name]}

CONFIG = """# Config reference

```yaml
# configs/sales.yaml
frequency: month
horizon: 6
observations: {path: sales.csv, id: sku, time: month, value: units}
```

A product is one YAML file in `configs/`, and takes its name from that file. `forecast-assets init` writes one for you.
An unknown key is an error, which suggests the key that you may have meant. Durations are written like `5min`, `2h`,
`90d` or `4w`.

By default, `cadence` is a day for daily and finer data, a week for weekly data, and otherwise a month. The default
`horizon` is 6 months, 13 weeks, 14 days, 4 quarters or 3 years. For data finer than a day it is one day, and for a
nowcast it is one hour.
"""
CLI = """# Command reference

```sh
forecast-assets --project planning run sales
```

`--project` names the project folder, which is the current folder by default. It holds `configs/`, `store/`, `output/`
and Dagster's home, `.dagster/`. The command `forecast` needs no project, and makes its own in `.project` inside its
`--out` folder.

The exit code is 0 when the command is done, 1 when it failed, 2 for bad or held input or a bad config, 3 when data is
pending, 75 when the product is busy, and 130 or 143 after a signal.
"""
TABLE = """# Table reference

```sh
forecast-assets export sales leaderboard --out leaderboard.csv
```

`export` writes any table on this page. Times are in UTC, and a period is named by its start. The leaderboard and the
evidence come from the newest complete backtest.

You can also export `backtest`, which has every method's forecast of every case, with its quantiles and its truth.
`backtest`, `served` and `forecasts` can be written with `--layout nixtla` or `--layout hubverse` too.
"""
SLICES = "A slice is the part of a product that gets one method. In a table of slices, two columns can be null."
COLUMN_HEADS = ("Column", "Type", "Meaning")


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
        choices = {f"`{value}`": None for each in types if get_origin(each) is Literal for value in get_args(each)}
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


def defined(columns: Iterable[tuple[str, Column]]) -> Iterator[str]:
    return (row(f"`{name}`", kind.base_type(), text) for name, (kind, text) in columns)


def columns_of(table: Table) -> Iterator[str]:
    """In the table's order, with one row for each run of shared columns."""
    shared = [*SHARED.items(), *OF_A_SLICE.items()]
    for is_shared, run in groupby(table.columns.items(), shared.__contains__):
        if not is_shared:
            yield from defined(run)
            continue
        columns = dict(run)
        of_slices = " and [slices](#slices)" * any(each in OF_A_SLICE.items() for each in columns.items())
        yield row(", ".join(f"`{name}`" for name in columns), "", f"See [shared columns](#shared-columns){of_slices}.")


def tables() -> Iterator[str]:
    yield heading("Shared columns", *COLUMN_HEADS, about="Many tables have these columns.")
    yield from defined(SHARED.items())
    yield heading("Slices", *COLUMN_HEADS, about=SLICES)
    yield from defined(OF_A_SLICE.items())
    first: dict[int, str] = {}
    for name, (table, _) in TABLES.items():
        if (twin := first.setdefault(id(table.columns), name)) != name:
            replay = "From the replay ledger. " if name.startswith("replay") else ""
            yield f"\n## `{name}`\n\n{replay}{table.description} It has the columns of [`{twin}`](#{twin})."
            continue
        yield heading(f"`{name}`", *COLUMN_HEADS, about=table.description)
        yield from columns_of(table)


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
