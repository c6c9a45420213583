"""Calling the command line in the test's own process, which saves an interpreter's start per call."""

import io
import logging
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest.mock import patch

import pytest

from forecast_assets.cli import main


@dataclass
class Finished:
    code: int
    out: str
    err: str


def command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", ["forecast-assets", *map(str, arguments)]),
        patch.object(logging.getLogger("forecast_assets"), "handlers", []),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as exit,
    ):
        main()
    return Finished(exit.value.code or 0, out.getvalue(), err.getvalue())


def done(*arguments):
    finished = command(*arguments)
    assert finished.code == 0, finished.err
    return finished.out
