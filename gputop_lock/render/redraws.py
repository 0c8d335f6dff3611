"""Turns the redrawn progress bars in a log into a few plain lines. All other bytes pass as they are."""

import re
from collections.abc import Sequence
from functools import lru_cache

_PIECE = re.compile(rb"([^\r\n]*)(\r\n|\r|\n)")
_ESCAPE = re.compile(rb"\x1b\[[0-9;?]{0,40}[A-Za-z]|\x08")
_TQDM = re.compile(rb"(?:\d%\||\d/\?|\d ?[A-Za-z]{1,12} ).{0,400}?\[[\d:]{4,9}[<,].{0,1000}?\](?![\],])")
_RULE = "━".encode()  # Rich and Keras
_POSITION = re.compile(rb"(\d{1,3})%|(\d{1,15})/(\d{1,15})")
_COUNT = re.compile(rb"(\d{1,15})(?:/(\d{1,15}|\?)|it )")
_FIGURE = re.compile(rb"[A-Za-z](?:=|: )-?(?:\d+\.\d|nan|inf)")
_CLOCK = re.compile(rb"\[([\d:]{2,6}):\d\d")
_NOT_FINITE = re.compile(rb"\b(?:nan|inf)\b", re.IGNORECASE)
_LONGEST_FRAME = 4096
_CURSOR_UP = b"\x1b[A"


class RedrawThinner:
    """Keeps a frame for each tenth of a bar and each minute of its clock, the first with a NaN, and the last."""

    def __init__(self) -> None:
        self._rest = b""  # has no line end yet
        self._after_return = False
        self._in_bars = False  # the latest text was a frame
        self._lead = b""  # a carriage return that may turn out to begin a frame
        self._latest = b""  # the latest frame that was kept
        self._held = b""  # the latest frame, if it was not kept
        self._kept: dict[bytes, tuple[object, ...]] = {}  # by each bar's label, the stage of its latest kept frame

    def feed(self, chunk: bytes) -> bytes:
        data = self._rest + chunk
        if b"\r" not in data and not self._in_bars and not self._after_return:
            whole, newline, self._rest = data.rpartition(b"\n")
            kept = [whole, newline]
        else:
            end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            self._rest = data[end:]
            kept = [self._take(*piece) for piece in _PIECE.findall(data, 0, end)]
        if len(self._rest) > _LONGEST_FRAME:
            kept.append(self.flush())
        return b"".join(kept)

    def flush(self) -> bytes:
        """What has been held back: the latest frame, and any unfinished line."""
        text, self._rest = self._rest, b""
        ending = b"\r" if text.endswith(b"\r") else b""
        kept = self._take(text.removesuffix(ending), ending) if text else b""
        held, self._held, self._lead = self._held + self._lead, b"", b""
        return kept + held

    def _take(self, text: bytes, ending: bytes) -> bytes:
        redrawn, self._after_return = self._after_return or ending == b"\r", ending == b"\r"
        plain = _ESCAPE.sub(b"", text).rstrip() if redrawn or self._in_bars else text
        if redrawn and len(text) <= _LONGEST_FRAME and (size := _frame_size(plain)):
            self._in_bars, self._lead = True, b""
            frame, behind = plain[:size], plain[size:]
            kept = self._keep(frame, last=bool(behind) or (ending.endswith(b"\n") and _CURSOR_UP not in text))
            if not behind:
                return kept
            held, self._held = self._held, b""
            return kept + held + behind + b"\n"
        if not self._in_bars:
            lead, self._lead = self._lead, ending if not text and ending == b"\r" else b""
            return lead if self._lead else lead + text + ending
        if not plain:  # moves the cursor between bars, or blanks one out to print above it
            self._held = b"" if text.startswith(b" ") else self._held
            return b""
        held, self._held, self._in_bars = self._held, b"", False
        return held + text.removeprefix(_CURSOR_UP) + ending

    def _keep(self, frame: bytes, last: bool) -> bytes:
        label, stage = _label_and_stage(frame)
        # Below a bar, tqdm reaches a second one by a line end, so a line end alone does not make a frame the last.
        complete = last and stage[0] in (10, None) and frame != self._latest
        if self._kept.get(label) == stage and not complete:
            self._held = b"" if frame == self._latest else frame + b"\n"
            return b""
        if len(self._kept) > 100:
            self._kept.clear()
        self._kept[label], self._latest, self._held = stage, frame, b""
        return frame + b"\n"


def without_stale_frames(lines: Sequence[bytes]) -> list[bytes]:
    """A log's lines without the frames that a later frame of the same bar replaces.

    The last frame of each pass stays if it has figures, such as an epoch's loss.
    """
    kept: list[bytes] = []
    following: dict[tuple[bytes, bytes], int] = {}  # by bar, the count in its next frame
    for line in reversed(lines):
        if frame := _bar_and_count(line):
            bar, count, has_figures = frame
            later, following[bar] = following.get(bar), count
            if later is not None and not (has_figures and later < count):
                continue
        kept.append(line)
    return kept[::-1]


@lru_cache(maxsize=2048)
def _bar_and_count(line: bytes) -> tuple[tuple[bytes, bytes], int, bool] | None:
    """Of a line that is one frame: its bar's label and total, how far that has come, and whether it has figures."""
    plain = _ESCAPE.sub(b"", line).strip()
    if not plain or len(plain) > _LONGEST_FRAME or _frame_size(plain) != len(plain):
        return None
    if not (counted := _COUNT.search(plain, max(0, plain.find(b"|"), plain.find(_RULE))) or _COUNT.search(plain)):
        return None
    label = _label_and_stage(plain)[0].split()[:1]  # Lightning's "Validation: " becomes "Validation DataLoader 0: "
    return (b"".join(label), counted[2] if not label else b""), int(counted[1]), bool(_FIGURE.search(plain))


def _frame_size(text: bytes) -> int:
    """How much of the text is a frame of a bar; 0 if none."""
    if b"\0" in text:
        return 0
    if found := _TQDM.search(text):
        return found.end()
    return len(text) if _RULE in text and _POSITION.search(text) else 0


def _label_and_stage(frame: bytes) -> tuple[bytes, tuple[object, ...]]:
    label = re.split(rb"[\d:|\xe2]", frame.lstrip(), maxsplit=1)[0].strip()
    tenth = None
    if found := _POSITION.search(frame, max(0, frame.find(_RULE)) if not frame.lstrip()[:1].isdigit() else 0):
        tenth = int(found[1]) // 10 if found[1] else 10 * int(found[2]) // max(1, int(found[3]))
    clock = _CLOCK.search(frame)
    return label, (tenth, clock and clock[1], len(_NOT_FINITE.findall(frame)))
