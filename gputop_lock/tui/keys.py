"""What each key does, and the same as commands of the palette."""

from textual.binding import Binding, BindingType

from gputop_lock.render.dashboard.view import FAR

BINDINGS: list[BindingType] = [
    Binding("q,c", "quit"),
    Binding("ctrl+c", "quit", priority=True),
    Binding("ctrl+z", "suspend_process", priority=True),
    Binding("enter", "open", "Details", tooltip="of the job, GPU or process under the cursor"),
    Binding("p", "toggle_page('processes')", "Processes", tooltip="all that use a GPU"),
    Binding("h", "toggle_page('history')", "History", tooltip="a GPU's memory, utilisation, power and temperature"),
    Binding("z", "zoom", "Span", tooltip="10 minutes, an hour, a day or a week"),
    Binding("x", "end", "Cancel or signal", tooltip="your job or process, after asking"),
    Binding("slash", "filter", "Filter", key_display="/", tooltip="only rows with these words"),
    Binding("m", "mine_only", "Mine only", tooltip="your jobs and processes, or everyone's"),
    Binding("t", "switch_lock", "Lock on or off", tooltip="for you alone"),
    Binding("r", "read_now", "Refresh", tooltip="read the GPUs now"),
    Binding("question_mark", "toggle_page('help')", "Help", key_display="?", tooltip="keys and marks"),
    Binding("ctrl+j", "open"),  # an Enter that was typed ahead
    Binding("s", "sort(1)"),
    Binding("S", "sort(0)"),
    Binding("escape", "step_back"),
    Binding("tab", "cycle(1)", priority=True),
    Binding("shift+tab", "cycle(-1)", priority=True),
    Binding("right", "cycle(1)"),
    Binding("left", "cycle(-1)"),
    Binding("down,j", "move(1)"),
    Binding("up,k", "move(-1)"),
    Binding("pagedown", "page(1)"),
    Binding("pageup", "page(-1)"),
    Binding("end", f"move({FAR})"),
    Binding("home", f"move(-{FAR})"),
]

COMMANDS = [binding for binding in BINDINGS if isinstance(binding, Binding) and binding.description]
