"""Makes foreign text harmless, and fits text to terminal cells."""

import re
from collections.abc import Sequence

# Controls, line separators, direction overrides, and the surrogates that stand for undecodable bytes.
# Slow to compile, and most commands never need it.
_UNSAFE = "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
# Anything but Latin letters and our own glyphs may be wide, or combine with its neighbour.
_UNEVEN = "[^ -~\u00b0-\u024f–…←-↓⊘⏎─-◗✓✗\u2800-\u28ff]"


def clean(text: str, limit: int = 400) -> str:
    """One printable line of at most `limit` characters. Applied once, where foreign text enters."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    if text.isascii() and text.isprintable():
        return text
    # Without joiners and emoji selectors, on whose width terminals disagree.
    text = text.replace("\u200d", "").replace("\ufe0f", "")
    return re.sub(_UNSAFE, lambda found: " " if found[0] in "\t\n\r" else "\ufffd", text)


def is_even(text: str) -> bool:
    """Whether each character is sure to take one cell."""
    return text.isascii() or not re.search(_UNEVEN, text)


def width(text: str) -> int:
    """How many terminal cells cleaned text takes."""
    if is_even(text):
        return len(text)
    from rich.cells import cell_len  # Textual measures with it too; even text spares the import

    return cell_len(text)


def cut(text: str, cells: int) -> str:
    """The text, ending in an ellipsis if it is wider than `cells`."""
    if width(text) <= cells:
        return text
    if cells <= 0:
        return ""
    if is_even(text):
        return text[: cells - 1] + "…"
    from rich.cells import set_cell_size

    return set_cell_size(text, cells - 1) + "…"


def pad(text: str, cells: int) -> str:
    """The text in exactly `cells` cells."""
    text = cut(text, cells)
    return text + " " * (cells - width(text))


def name_parts(name: str) -> list[str]:
    """The words in a name: trainGPT_v2.py has train, gpt, v and py."""
    return [part.lower() for part in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name[:300])]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}{'es' if noun.endswith(('s', 'ch')) else 's'}"


def index_ranges(labels: Sequence[str]) -> str:
    """0,1,2,3,6 as 0-3,6."""
    if len(labels) < 3:
        return ",".join(labels)
    groups: list[list[str]] = []
    for label in labels:
        if groups and label.isdigit() and groups[-1][-1] == str(int(label) - 1):
            groups[-1].append(label)
        else:
            groups.append([label])
    return ",".join(f"{group[0]}-{group[-1]}" if len(group) > 2 else ",".join(group) for group in groups)
