"""The line at the bottom: the keys of the page, each of which can be clicked, or the filter as it is typed."""

from collections.abc import Iterable

from gputop_lock.render.dashboard.rows import Row, cells, fit, gap, join, row_width, spread
from gputop_lock.render.dashboard.style import ACCENT, MUTED, PLAIN, STRONG, badge
from gputop_lock.render.dashboard.view import SPANS, View

# What Textual calls the keys that are shown otherwise.
_KEY_NAMES = {"⏎": "enter", "esc": "escape", "?": "question_mark", "/": "slash", "↑↓": "down", "^p": "ctrl+p"}


def hints(keys: Iterable[tuple[str, str]]) -> Row:
    def hint(key: str, does: str) -> Row:
        click = f"key {_KEY_NAMES.get(key, key)}"
        return [(key, STRONG._replace(click=click)), (f" {does}", MUTED._replace(click=click))]

    return join((hint(*each) for each in keys), gap(2))


def footer(view: View, enabled: bool, width: int) -> Row:
    if view.typing:
        typed = view.filter
        while cells(typed) > width - 4:
            typed = typed[1:]
        prompt = [gap(1), ("/", ACCENT), (typed, PLAIN), (" ", badge(PLAIN))]
        keys = [*hints([("⏎", "keep"), ("esc", "clear")]), gap(1)]
        return spread(prompt, keys if row_width(prompt) + row_width(keys) < width else [], width)
    does, giving_way = _keys(view, enabled, width)
    for key in giving_way.split():
        if sum(len(name) + len(words) + 3 for name, words in does.items()) - 1 <= width:
            break
        does.pop(key, None)
    return fit([gap(1), *hints(does.items())], width)


def _keys(view: View, enabled: bool, width: int) -> tuple[dict[str, str], str]:
    """What each key does, in the order shown, and the order in which they give way."""
    switch = ("turn " if width >= 60 else "") + ("off" if enabled else "on")
    whose, span = "everyone" if view.mine_only else "mine", f"span {SPANS.get(view.span, '')}"
    chart = "next chart" if width >= 100 else "chart"
    match view.page.kind:
        case "main":
            does = {"r": "refresh", "t": switch, "v": chart, "⏎": "details", "a": "actions", "x": "cancel"}
            does |= {"p": "processes", "h": "history", "z": "span", "m": whose, "/": "filter", "^p": "commands"}
            giving_way = "^p x / m z h p ⏎ r v a t"
        case "hosts":
            does, giving_way = {"⏎": "open", "r": "refresh", "/": "filter", "^p": "commands"}, "^p / r ⏎"
        case "processes":
            does = {"⏎": "details", "x": "signal", "s": "sort", "S": "reverse", "/": "filter", "m": whose, "v": chart}
            giving_way = "v S m q ⏎ ? / x s"
        case "history":
            does, giving_way = {"↑↓": "GPU", "z": span, "⏎": "details"}, "⏎ q ? ↑↓ z"
        case "job":
            does = {"x": "signal", "⏎": "details"} if view.focus == "processes" else {"a": "actions", "x": "cancel"}
            does, giving_way = does | {"tab": "pane", "h": "history"}, "h q ⏎ ? tab x a"
        case "batch":
            does = {"⏎": "worker", "x": "cancel all", "a": "actions", "/": "filter", "tab": "pane"}
            giving_way = "a q tab ? ⏎ / x"
        case "gpu":
            does, giving_way = {"⏎": "details", "x": "signal", "z": span, "tab": "pane"}, "tab q ? x z ⏎"
        case "process":
            does, giving_way = {"x": "signal", "tab": "pane", "/": "filter"}, "q ? / tab x"
        case "help":
            does, giving_way = {"↑↓": "scroll"}, "? ↑↓"
    if view.host:
        does = {key: words for key, words in does.items() if key not in ("t", "x", "a")}
    if view.filter or view.behind:
        does = {"esc": "clear" if view.filter else "servers" if view.page.kind == "main" else "back"} | does
    return does | ({} if view.page.kind == "help" else {"?": "help"}) | {"q": "quit"}, f"{giving_way} q"
