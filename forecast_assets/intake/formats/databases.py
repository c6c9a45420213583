"""Connecting to the database whose URL an environment variable holds. No message shows a credential."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from forecast_assets.core.errors import ForecastAssetsError, InputError, cause_of

if TYPE_CHECKING:
    import sqlalchemy

_CONNECT_SECONDS = 10
_PLAIN_OPTIONS = ("connect_timeout", "port", "sslmode", "timeout")


def _secrets(url: "sqlalchemy.URL", written: str) -> list[str]:
    """A driver's message can quote any part of the URL, and an @ in a password moves its end into the host or path."""
    options = (each for key, values in url.normalized_query.items() if key not in _PLAIN_OPTIONS for each in values)
    password = written.partition("://")[2].partition(":")[2].rpartition("@")[0]
    return [url.password or "", *(re.split("[@/?:]", password) if "@" in password else ()), *options]


@contextmanager
def connected(url_env: str, task: str) -> Iterator["sqlalchemy.Connection"]:
    """Whatever fails in the block becomes one message that begins with `task`. What is not committed is rolled back."""
    import sqlalchemy

    if not os.environ.get(url_env):
        raise InputError(f"{task}: set the environment variable {url_env} to the database's SQLAlchemy URL.")
    try:
        url = sqlalchemy.make_url(os.environ[url_env])
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise InputError(f"{task}: the variable does not hold a URL such as postgresql://user@host/name.") from None
    try:
        if url.get_driver_name().startswith("psycopg"):  # or a host that is down is awaited for minutes
            url = url.set(query={"connect_timeout": str(_CONNECT_SECONDS), **url.query})
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            yield connection
        return
    except ForecastAssetsError:
        raise
    except ModuleNotFoundError as error:
        cause = f"the driver {error.name} is not installed. The extra `sql` has the one for PostgreSQL."
    except Exception as error:  # each driver has errors of its own
        cause = cause_of(getattr(error, "orig", None) or error, *_secrets(url, os.environ[url_env]))
    raise InputError(f"{task} failed: {cause}") from None
