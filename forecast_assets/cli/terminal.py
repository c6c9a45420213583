"""What every command shares with its terminal: no control characters are printed, and a stop takes one line."""

import logging
import os
import re
import signal
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from contextvars import ContextVar
from typing import Any, TextIO

from forecast_assets.core.printing import printable

_STOPS = (signal.SIGINT, signal.SIGTERM)
_PROGRESS_SECONDS = 5.0
_SETTING = re.compile(r"(--[a-z-]+)(?: or --[a-z-]+| ([^()]{1,40}?))? \(config key `(\w+)`\)")
FLAGS: ContextVar[Collection[str] | None] = ContextVar("flags", default=None)  # of the command that is running


def _as_it_can_be_set(found: re.Match[str]) -> str:
    """Messages name a setting as a flag and as a config key, but most commands take it only from the config."""
    flag, value, key = found.groups()
    if (flags := FLAGS.get()) is None or flag in flags:
        return found[0]
    return f"`{key}: {value}` in the config" if value else f"the config key `{key}`"


class _Printable:
    """A text stream that spells out control characters, and names no flag that the command lacks."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(printable(_SETTING.sub(_as_it_can_be_set, text) if "(config key" in text else text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def printing_safely() -> Iterator[None]:
    """Ids, names and reasons are users' text, and reach the terminal in results, warnings and errors alike."""
    out: Any = _Printable(sys.stdout)
    err: Any = _Printable(sys.stderr)
    with redirect_stdout(out), redirect_stderr(err):
        yield


def show_progress() -> None:
    """Work on a large panel says how far it has come: at once, and then every few seconds."""
    last = -_PROGRESS_SECONDS

    def is_due(_: logging.LogRecord) -> bool:
        nonlocal last
        if due := time.monotonic() - last >= _PROGRESS_SECONDS:
            last = time.monotonic()
        return due

    (lines := logging.StreamHandler()).addFilter(is_due)
    (progress := logging.getLogger("forecast_assets.progress")).handlers = [lines]
    progress.setLevel(logging.INFO)


@contextmanager
def stopping_in_a_line() -> Iterator[None]:
    """Dagster puts in handlers of its own, and libraries rename the exception, so the signal itself is noted."""
    noted, note = os.pipe()
    with ExitStack() as stack:
        for end in (noted, note):
            os.set_blocking(end, False)
            stack.callback(os.close, end)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(note))
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        try:
            yield
        except BaseException as error:
            stops = []
            with suppress(BlockingIOError):
                stops = [signal.Signals(number) for number in os.read(noted, 4096) if number in _STOPS]
            if not stops or (isinstance(error, SystemExit) and not error.code):
                raise
            print(f"Stopped by {stops[0].name}. Nothing is half written: run it again to go on.", file=sys.stderr)
            sys.exit(128 + stops[0])
