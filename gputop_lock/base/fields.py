"""Typed values out of JSON that anyone may have written. A value of the wrong kind counts as missing."""

from __future__ import annotations

import json
from typing import Any

from gputop_lock.base.text import clean

_LARGEST = 1e15  # keeps arithmetic, formatting and dates on foreign numbers from overflowing


class Fields:
    __slots__ = ("raw",)

    def __init__(self, raw: object) -> None:
        self.raw: dict[str, Any] = raw if isinstance(raw, dict) else {}

    @classmethod
    def parse(cls, content: bytes) -> Fields:
        """Parses one JSON object. Anything else gives empty fields, which are false."""
        try:
            return cls(json.loads(content.decode(errors="replace").removeprefix("\ufeff")))
        except (ValueError, RecursionError):
            return cls(None)

    def __bool__(self) -> bool:
        return bool(self.raw)

    def number(self, key: str) -> float | None:
        """Reads a number that is not negative."""
        value = self.raw.get(key)
        return value if type(value) in (int, float) and 0 <= value < _LARGEST else None  # type: ignore[operator]

    def signed(self, key: str) -> float | None:
        """Reads any finite number, such as a loss."""
        value: Any = self.raw.get(key)
        return float(value) if type(value) in (int, float) and abs(value) < 1e300 else None

    def whole(self, key: str) -> int | None:
        value: Any = self.raw.get(key)
        return int(value) if type(value) in (int, float) and 0 <= value < _LARGEST else None

    def flag(self, key: str) -> bool:
        return self.raw.get(key) is True

    def text(self, key: str, limit: int = 400) -> str:
        value = self.raw.get(key)
        return clean(value, limit) if isinstance(value, str) else ""

    def items(self, key: str, limit: int = 1024) -> list[Any]:
        value = self.raw.get(key)
        return value[:limit] if isinstance(value, list) else []

    def texts(self, key: str, limit: int = 100) -> tuple[str, ...]:
        return tuple(clean(item, limit) for item in self.items(key) if isinstance(item, str))

    def wholes(self, key: str) -> tuple[int, ...]:
        return tuple(item for item in self.items(key) if type(item) is int)

    def table(self, key: str) -> Fields:
        return Fields(self.raw.get(key))


def compact(content: object) -> bytes:
    """One line of JSON without spaces."""
    return json.dumps(content, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
