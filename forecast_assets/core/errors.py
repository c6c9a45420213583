"""Errors that a user can act on. Each carries the exit code that the command line gives for it."""

import re

_CREDENTIAL = re.compile(
    r"(://[^\s/:@]*:)\S*(?=@)|((?:password|pwd|secret|token)\w*(?:=|['\"]: ))(?:'[^']*'|[^\s&;]+)", re.IGNORECASE
)


def without_credentials(text: str, *secrets: str) -> str:
    """Hides these texts, the password of any URL, and the value of any setting that is named like a secret."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return _CREDENTIAL.sub(r"\1\2***", text)


def cause_of(error: BaseException, *secrets: str) -> str:
    """The first line of another program's error, fit to be shown and stored."""
    return without_credentials(str(error), *secrets).strip().partition("\n")[0] or type(error).__name__


class ForecastAssetsError(Exception):
    """A run failed for a reason that the message explains."""

    exit_code = 1


class InputError(ForecastAssetsError):
    """Bad or ambiguous input. The message names the file, the column, the cause and the fix."""

    exit_code = 2


class ConfigError(InputError):
    """A product's config is wrong."""


class MixedProvenanceError(InputError):
    """Live and synthetic source forecasts would be pooled."""


class LeakageError(ForecastAssetsError):
    """A method's forecasts depend on something that was not known when they were issued."""


class StoreError(ForecastAssetsError):
    """A stored file is missing, damaged or from a newer format. The message names its path."""


class BucketError(ForecastAssetsError):
    """A bucket cannot be reached or used. It says nothing of what is stored there, so it is never taken for damage."""


class MissingStepError(ForecastAssetsError):
    """A step needs the result of an earlier one, which is not stored for its partition."""

    def __init__(self, step: str, where: str = "this partition") -> None:
        super().__init__(f"`{step}` is missing or out of date for {where}. Materialize it first, or run the whole job.")


class BusyError(ForecastAssetsError):
    """Another process held the product's lock for the whole wait."""

    exit_code = 75
