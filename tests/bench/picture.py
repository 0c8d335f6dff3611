"""Draws captured terminal text as a picture. Needs Pillow, pyte and the DejaVu Sans Mono font."""

import warnings
from typing import NamedTuple

import pyte
from PIL import Image, ImageColor, ImageDraw, ImageFont

# Drawn at twice the size of a usual terminal cell, so that it is sharp on dense displays.
WIDTH, HEIGHT, MARGIN, STROKE = 18, 38, 24, 2
# pyte has no faint attribute; italics, which the dashboard never uses, carry it here.
pyte.graphics.TEXT[2] = "+italics"


class Scheme(NamedTuple):
    text: str
    background: str


DARK = Scheme("#d4d7dd", "#15171c")
LIGHT = Scheme("#24292f", "#ffffff")


def picture(captured, columns, rows, scheme=DARK):
    """`captured` is what `tmux capture-pane -e` prints."""
    screen = pyte.Screen(columns, rows)
    pyte.Stream(screen).feed(captured.removesuffix("\n").replace("\n", "\r\n"))
    return picture_of([[screen.buffer[row][column] for column in range(columns)] for row in range(rows)], scheme)


def picture_of(cells, scheme=DARK):
    """`cells` are the rows of a pyte screen."""
    image = Image.new("RGB", (len(cells[0]) * WIDTH + 2 * MARGIN, len(cells) * HEIGHT + 2 * MARGIN), scheme.background)
    pen = ImageDraw.Draw(image)
    fonts = [_font(weight) for weight in ("", "-Bold")]
    for row, line in enumerate(cells):
        for column, cell in enumerate(line):
            x, y = MARGIN + column * WIDTH, MARGIN + row * HEIGHT
            ink, paper = _colour(cell.fg, scheme.text), _colour(cell.bg, scheme.background)
            if cell.italics:
                ink = _blend(ink, paper, 0.55)
            if cell.reverse:
                ink, paper = paper, ink
            pen.rectangle((x, y, x + WIDTH - 1, y + HEIGHT - 1), paper)
            if cell.data.strip() and not _draw_shape(pen, cell.data, x, y, ink, paper):
                pen.text((x, y + 1), cell.data, ink, fonts[cell.bold])
    return image


def captioned(image, caption, scheme=DARK):
    """The picture with a line of text under it, in reverse so that it is not taken for a part of the screen."""
    taller = Image.new("RGB", (image.width, image.height + HEIGHT + MARGIN), scheme.text)
    taller.paste(image)
    ImageDraw.Draw(taller).text((MARGIN, image.height + MARGIN // 2), caption, scheme.background, _font("-Bold"))
    return taller


def _font(weight):
    try:
        return ImageFont.truetype(f"DejaVuSansMono{weight}.ttf", 30)
    except OSError:
        warnings.warn("DejaVu Sans Mono is not installed, so the picture lacks its symbols", stacklevel=1)
        return ImageFont.load_default(30)


def _colour(name, default):
    return ImageColor.getrgb(default if name == "default" else name if name in ImageColor.colormap else f"#{name}")


def _blend(ink, paper, share):
    return tuple(round(a * share + b * (1 - share)) for a, b in zip(ink, paper, strict=True))


def _draw_shape(pen, glyph, x, y, ink, paper):
    """Blocks and lines fill their cells exactly, as terminals draw them; a font's own leave seams."""
    right, bottom = x + WIDTH - 1, y + HEIGHT - 1
    across, down = x + (WIDTH - STROKE) // 2, y + (HEIGHT - STROKE) // 2
    if "▁" <= glyph <= "█":
        pen.rectangle((x, y + HEIGHT * (ord("█") - ord(glyph[0])) // 8, right, bottom), ink)
    elif glyph in ("░", "▒", "▓"):
        pen.rectangle((x, y, right, bottom), _blend(ink, paper, (1 + ord(glyph) - ord("░")) / 4))
    elif glyph in ("─", "━"):
        extra = STROKE * (glyph == "━")
        pen.rectangle((x, down - extra, right, down + STROKE - 1 + extra), ink)
    elif glyph == "▕":
        pen.rectangle((right - STROKE + 1, y, right, bottom), ink)
    elif glyph == "╸":
        pen.rectangle((x, down - STROKE, across, down + 2 * STROKE - 1), ink)
    elif glyph in ("│", "┃"):
        extra = STROKE * (glyph == "┃")
        pen.rectangle((across - extra, y, across + STROKE - 1 + extra, bottom), ink)
    elif glyph in ("╭", "╮", "╰", "╯"):
        # One corner of a rounded rectangle, cut to the cell.
        mask = Image.new("L", (WIDTH, HEIGHT))
        left, top = across - x, down - y
        xs = (left, 9 * WIDTH) if glyph in "╭╰" else (-9 * WIDTH, left + STROKE - 1)
        ys = (top, 9 * HEIGHT) if glyph in "╭╮" else (-9 * HEIGHT, top + STROKE - 1)
        ImageDraw.Draw(mask).rounded_rectangle((xs[0], ys[0], xs[1], ys[1]), WIDTH // 2, outline=255, width=STROKE)
        pen.bitmap((x, y), mask, ink)
    else:
        return False
    return True
