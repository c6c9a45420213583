"""Stopping a command, and what it prints of users' text."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import polars as pl
import pytest

from forecast_assets_tests import servers
from forecast_assets_tests.command import command, done
from forecast_assets_tests.products import run, sparse_sales, write_product


def waits(y, horizon):
    """A method that says when it is reached."""
    Path(os.environ["REACHED"]).touch()
    time.sleep(600)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_inside_a_step_gives_one_line_and_starts_no_other_product(number, tmp_path):
    write_product(tmp_path, "a", sparse_sales(2, 14), methods=[f"{__name__}:waits"])
    write_product(tmp_path, "b", sparse_sales(2, 14))
    options = {"env": servers.environment(REACHED=str(tmp_path / "reached")), "stderr": subprocess.PIPE, "text": True}
    with servers.started(servers.command(tmp_path, "run"), **options) as process:
        servers.wait_for(lambda: (tmp_path / "reached").exists() or process.poll() is not None)
        os.killpg(process.pid, number)
        complaint = process.communicate()[1]
    assert (process.returncode, complaint.splitlines()) == (
        128 + number,
        [f"Stopped by {number.name}. Nothing is half written: run it again to go on."],
    )
    statuses = json.loads(done("--project", tmp_path, "status", "--json"))
    assert [(each["outcome"], each["message"]) for each in statuses] == [
        ("failed", "It was stopped."),
        ("never run", ""),
    ]


def test_an_ids_control_characters_are_spelled_out_but_json_is_exact(tmp_path):
    name = "red\x1b[31m\x9b\x07"
    run(write_product(tmp_path, "a", sparse_sales(2, 14).with_columns(pl.col("series").replace("part0", name))))
    for arguments in (
        ["predict"],
        ["explain", "--series", name],
        ["pin", "a", "TSB", "--series", "x", "--reason", "r"],
    ):
        finished = command("--project", tmp_path, *arguments)
        assert r"red\x1b[31m\x9b\x07" in finished.out + finished.err
        assert not re.search("[\x1b\x9b\x07]", finished.out + finished.err)
    assert name in {row["series"] for row in json.loads(done("--project", tmp_path, "predict", "--json"))["forecasts"]}
