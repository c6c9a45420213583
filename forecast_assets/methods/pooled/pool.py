"""What is learnt once from a sample of the panel and then holds for every block of its series."""

from collections.abc import Callable
from typing import Any, TypeVar

Lesson = TypeVar("Lesson")


class Pool:
    """The sample and the blocks run through the same code. The sample goes first, so it is the one that teaches."""

    def __init__(self) -> None:
        self._lessons: dict[str, Any] = {}
        self._parts: dict[str, Pool] = {}

    def learnt(self, name: str, learn: Callable[[], Lesson]) -> Lesson:
        if name not in self._lessons:
            self._lessons[name] = learn()
        lesson: Lesson = self._lessons[name]
        return lesson

    def part(self, name: str) -> "Pool":
        return self._parts.setdefault(name, Pool())
