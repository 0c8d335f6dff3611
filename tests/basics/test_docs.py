"""Keeps the manual true."""

import re
import sys
from pathlib import Path

import pytest

from gputop_lock.cli.verbs import VERBS
from gputop_lock.config import Settings, load_settings
from tests.support import tomllib

ROOT = Path(__file__).parent.parent.parent


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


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


def test_every_verb_is_in_the_reference():
    assert set(re.findall(r"`gpulock ([a-z]+)", (ROOT / "docs/commands.md").read_text())) == set(VERBS)


def test_every_option_of_run_is_described(machine):
    options = set(re.findall(r"^  (--[a-z-]+)", machine.gpulock("run", "--help").stdout, re.MULTILINE))
    page = (ROOT / "docs/running.md").read_text()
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
