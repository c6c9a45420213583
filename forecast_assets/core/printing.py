"""Users' text as a terminal may be given it."""

import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e]")  # the last two reverse the text after them


def printable(text: str) -> str:
    r"""Control characters spelled out, as in `\x1b`. Tabs and line ends stay."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
