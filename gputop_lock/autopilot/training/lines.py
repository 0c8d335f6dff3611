"""Cuts one stream of bytes into lines, in constant memory, and passes over the dull ones in bulk."""

import re
from collections.abc import Callable, Iterator

MAX_LINE = 8192  # the rest of a longer line is not read
SKIM_TAIL = 32768
_TAIL = 16384  # holds a long traceback
_BLOCK = 1 << 18
_MANY = 32  # losses in a block, from which its lines are worth sorting by kind
_DENSE = 64  # lines for each loss, at most, in such a block

# Every line that the parsers can use holds one of these, unless it is a table's row. Each costs a pass over the output.
_KEYWORDS = (
    *(
        b"loss",
        b"step",
        b"iter",
        b"epoch",
        b"train",
        b"%|",
        b"cost ",
        b"learn: ",
        b"[batch=",
        b"eta:",
        b"eta ",
        b"remaining",
        "━".encode(),
    ),
    *(b"error", b"of memory", b"nan", b"nccl", b"core dumped", b"keyboardint"),
)
# Bars redraw after a carriage return, and Keras after backspaces: both end a line here.
_FOLD = bytes.maketrans(b"\r\b" + bytes(range(65, 91)), b"\n\n" + bytes(range(97, 123)))
_ENDS = (b"\n", b"\r", b"\b")
_LINE = re.compile(rb"[^\n]+")
_WORD_BYTES = bytes(range(48, 58)) + bytes(range(65, 91)) + bytes(range(97, 123)) + b".+-_"


class Lines:
    """The lines that come out are the same however the stream was cut into chunks."""

    def __init__(
        self, wants_all: Callable[[], bool], thin: Callable[[list[bytes]], Iterator[bytes]] | None = None
    ) -> None:
        """`thin` is given all lines of a block that is full of losses, and picks from them."""
        self._wants_all, self._thin = wants_all, thin
        self._partial = b""
        self._redrawn = False  # the unfinished line follows a carriage return or a backspace
        self._headless = False  # its beginning was lost in a flood
        self._skimmed = b""
        self._tail = b""

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The finished lines that are worth parsing, beginning with those that `skim` kept."""
        skimmed, self._skimmed = self._skimmed, b""
        for data in (skimmed, chunk):
            for start in range(0, len(data), _BLOCK):
                yield from self._cut(data[start : start + _BLOCK])

    def skim(self, chunk: bytes) -> None:
        if len(self._skimmed) + len(chunk) > SKIM_TAIL:
            self._partial, self._headless = b"", True
        self._skimmed = chunk[-SKIM_TAIL:] if len(chunk) >= SKIM_TAIL else (self._skimmed + chunk)[-SKIM_TAIL:]

    def unfinished(self) -> bytes:
        """The line being drawn, without a last word that more bytes could still change."""
        line = self._partial
        if not (self._redrawn and line[-3:].lower() == b"nan"):
            line = line.rstrip(_WORD_BYTES)
        return line if self._wants_all() or has_keyword(line) else b""

    def last(self) -> list[bytes]:
        """The last lines, dull or not."""
        return [line[:MAX_LINE] for line in self._tail.splitlines()]

    def _cut(self, block: bytes) -> Iterator[bytes]:
        self._tail = (self._tail + block[-_TAIL:])[-_TAIL:]
        end = max(block.rfind(ending) for ending in _ENDS) + 1
        if end:
            whole, self._partial = self._partial + block[:end], b""
            self._redrawn = not whole.endswith(b"\n")
            folded = whole.translate(_FOLD)
            start = folded.find(b"\n") if self._headless else 0
            self._headless = False
            if self._thin and (lines := self._dense_lines(whole, folded, start)):
                yield from self._thin(lines)
            else:
                yield from self._pick(whole, folded, start)
        if not self._headless and len(self._partial) <= MAX_LINE:
            self._partial = (self._partial + block[end : end + MAX_LINE + 1])[: MAX_LINE + 1]

    def _dense_lines(self, whole: bytes, folded: bytes, start: int) -> list[bytes]:
        """All lines of the block if many of them are of interest, and none is overlong."""
        losses = folded.count(b"\n" if self._wants_all() else b"loss") if b"l" in folded or self._wants_all() else 0
        if losses < _MANY or folded.count(b"\n") > _DENSE * losses:
            return []
        lines = list(filter(None, whole[start:].replace(b"\b", b"\n").splitlines()))
        return lines if max(map(len, lines), default=0) <= MAX_LINE else []

    def _pick(self, whole: bytes, folded: bytes, at: int) -> Iterator[bytes]:
        for start in _keyword_lines(folded, at):
            yield from self._every_line(whole, folded, at, start)
            at = folded.find(b"\n", start)
            line = _shortened(whole[start:at])
            if at - start <= MAX_LINE or self._wants_all() or has_keyword(line):
                yield line
        yield from self._every_line(whole, folded, at, len(folded))

    def _every_line(self, whole: bytes, folded: bytes, start: int, stop: int) -> Iterator[bytes]:
        while self._wants_all() and (found := _LINE.search(folded, start, stop)):
            start = found.end()
            yield _shortened(whole[found.start() : start])


def _keyword_lines(folded: bytes, start: int) -> list[int]:
    """Where the lines that hold a keyword begin."""
    starts = set()
    for keyword in _KEYWORDS:
        # Looking for one byte is many times faster, and rules most keywords out of numbers and repeated text.
        if all(byte in folded for byte in keyword):
            at = start
            while (at := folded.find(keyword, at)) >= 0:
                starts.add(folded.rfind(b"\n", 0, at) + 1)
                at = folded.find(b"\n", at)
    return sorted(starts)


def has_keyword(line: bytes) -> bool:
    lowered = line.lower()
    return any(keyword in lowered for keyword in _KEYWORDS)


def _shortened(line: bytes) -> bytes:
    return line if len(line) <= MAX_LINE else line[:MAX_LINE].rstrip(_WORD_BYTES)
