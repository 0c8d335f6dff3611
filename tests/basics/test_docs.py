"""Keeps the manual true."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from gputop_lock.cli.verbs import VERBS
from gputop_lock.config import Settings, load_settings
from tests.support import tomllib

ROOT = Path(__file__).parent.parent.parent


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def tour():
    """Each command of the tour, with the output that is shown under it."""
    for language, text in re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/tour.md").read_text()):
        if language == "console":
            yield from re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text)
        else:
            yield from ((line, "") for line in text.splitlines())


def words(text):
    """Without ids, names and figures, which differ from run to run."""
    return re.findall(r"\b[A-Za-z]{2,}\b", text)


def keys(table):
    return {f"{key}.{inner}" for key, value in table.items() for inner in (value if isinstance(value, dict) else [""])}


def test_the_settings_page_gives_every_key_with_its_default(tmp_path, monkeypatch):
    monkeypatch.setattr("gputop_lock.config.SYSTEM_FILE", str(tmp_path / "none"))
    text = block("settings.md", "toml")
    (tmp_path / "page.toml").write_text(text)
    assert (
        load_settings({"XDG_CONFIG_HOME": str(tmp_path), "GPULOCK_CONFIG": str(tmp_path / "page.toml")}) == Settings()
    )
    assert keys(tomllib.loads(re.sub(r"(?m)^# ", "", text))) == keys(
        {key: value._asdict() if hasattr(value, "_asdict") else value for key, value in Settings()._asdict().items()}
    )


def test_the_python_example_runs(machine):
    done = machine.call(sys.executable, "-c", block("python.md", "python"))
    assert done.stdout.splitlines()[3] == "3 0 0" and "loss 1 → 0.01" in done.stderr


@pytest.mark.parametrize("server", ["machine", "no_gpu"])
def test_the_tour_goes_as_shown(server, request, terminal):
    machine = request.getfixturevalue(server)
    shutil.copytree(ROOT / "docs/examples", machine.work / "docs/examples")
    shell = terminal(columns=160, rows=50)
    steps = list(tour())
    assert len(steps) > 10
    for number, (command, shown) in enumerate(steps):
        shell.type(f'clear; {command}; echo "step-{number}:$?."')
        if command == "gpulock-tui":
            shell.shows("first", "second", "q quit")
            shell.press("q")
        screen = shell.shows(f"step-{number}:0.")
        if server == "machine":
            printed = iter(words(screen))
            assert all(word in printed for word in words(shown)), f"{command} printed:\n{screen}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text().partition("## Documentation")[2])
    assert set(listed) == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_every_verb_is_in_the_reference():
    assert set(re.findall(r"`gpulock ([a-z]+)", (ROOT / "docs/commands.md").read_text())) == set(VERBS)


def test_every_option_of_run_is_described(machine):
    options = set(re.findall(r"^  (--[a-z-]+)", machine.gpulock("run", "--help").stdout, re.MULTILINE))
    page = (ROOT / "docs/run-reference.md").read_text()
    assert len(options) > 10 and [option for option in options if f"`{option}" not in page] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)(?:#([^)]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
