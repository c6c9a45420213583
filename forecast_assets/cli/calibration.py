"""Printing the calibration tables, as Markdown."""

import sys
from collections.abc import Callable
from pathlib import Path

import polars as pl

from forecast_assets.policies.chain.calibration import calibrate_chain
from forecast_assets.policies.gate.calibration import calibrate_confidence_sets, calibrate_gate
from forecast_assets.report.export import write_frame
from forecast_assets.store.delivery import delivering


def print_calibration(what: str, runs: int, looks: int, seed: int, out: Path | None) -> None:
    def progress(scenario: str) -> None:
        print(f"Simulating: {scenario}", file=sys.stderr)

    tables: dict[str, tuple[str, Callable[[], pl.DataFrame]]] = {
        "gate": (
            "Share of runs in which each gate rule promotes",
            lambda: calibrate_gate(runs, looks, seed, progress=progress),
        ),
        "sets": ("Coverage and power of the model confidence sets", lambda: calibrate_confidence_sets(runs, seed=seed)),
        "chain": ("Share of series in which policy chain accepts", lambda: calibrate_chain(runs, first_seed=seed)),
    }
    for name, (title, measure) in tables.items():
        if what not in ("all", name):
            continue
        table = measure()
        shown = table.rename({"sequential": "sequential: on trial", "proved": "sequential: proved"}, strict=False)
        with pl.Config(
            tbl_formatting="MARKDOWN",
            tbl_rows=-1,
            tbl_cols=-1,
            tbl_width_chars=-1,
            fmt_str_lengths=200,
            float_precision=3,
            tbl_hide_column_data_types=True,
            tbl_hide_dataframe_shape=True,
        ):
            print(f"{title} (simulated):\n\n{shown}\n", flush=True)
        if out:
            with delivering(out) as drafts:
                write_frame(table, drafts / f"{name}.csv")
