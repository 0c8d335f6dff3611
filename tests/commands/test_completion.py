import pytest

from tests.support import need

SHELLS = {
    "bash": ("bash --norc", 'eval "$(gpulock completion bash)"'),
    "zsh": ("zsh -f", 'autoload -U compinit; compinit -u -D; eval "$(gpulock completion zsh)"'),
    "fish": ("fish --no-config", "gpulock completion fish | source"),
}


@pytest.mark.parametrize("name", SHELLS)
def test_tab_completes_verbs_options_ids_and_files(machine, terminal, name):
    need(name)
    job = machine.hold().running().id
    (machine.work / "training.log").touch()
    command, set_up = SHELLS[name]
    shell = terminal(command, env={"HOME": str(machine.work), "XDG_DATA_HOME": str(machine.work)})
    shell.type(f"{set_up}; printf 'rea%s\\n' dy")
    shell.shows("ready")
    for typed, completed in (
        ("gpulock rese", "gpulock reserve"),
        ("gpulock run --share --keep", "gpulock run --share --keep-visible"),
        (f"gpulock cancel {job[:2]}", f"gpulock cancel {job}"),
        ("gpulock run --stop-on div", "gpulock run --stop-on diverging"),
        ("gpulock analyze traini", "gpulock analyze training.log"),
        ("gpulock-tui --de", "gpulock-tui --demo"),
    ):
        shell.press("C-u", typed, "Tab")
        shell.shows(completed)


def test_the_dashboards_options_are_all_offered(machine):
    offered = machine.gpulock("completion", "--words", "gpulock-tui", "").stdout.split()
    described = machine.call("gpulock-tui", "--help").stdout.partition("options:")[2].partition("example")[0]
    assert set(offered) == {word.strip(",;") for word in described.split() if word.startswith("--")}
