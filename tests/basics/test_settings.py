import pytest

from gputop_lock.config import Settings, load_settings
from gputop_lock.errors import UsageError


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr("gputop_lock.config.SYSTEM_FILE", str(tmp_path / "system.toml"))

    def load(content):
        (tmp_path / "named.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings({"XDG_CONFIG_HOME": str(tmp_path), "GPULOCK_CONFIG": str(tmp_path / "named.toml")})

    return load


def test_later_files_override_earlier_ones_key_by_key(load, tmp_path):
    assert load("") == Settings()
    (tmp_path / "system.toml").write_text('min_free = "2g"\nbackfill = "1m"\nband = "never"\n[alerts]\nthermal_c = 70')
    (tmp_path / "gpulock").mkdir()
    (tmp_path / "gpulock/config.toml").write_text('backfill = "2m"\nband = "always"')
    settings = load("backfill = 0\n[alerts]\npower_percent = 99")
    assert (settings.min_free, settings.band, settings.backfill) == (2048, "always", 0)
    assert (settings.alerts.thermal_c, settings.alerts.power_percent) == (70, 99)


def test_a_file_as_people_save_it_reads_like_a_clean_one(load):
    typed = '\ufeff\r\nMode = "Shared"\r\n\r\nmax-memory-percent = "80%"\r\n[GUARD]\r\nWait = "5 Min"\r\n'
    assert load(typed) == load('mode = "shared"\nmax_memory_percent = 80\n[guard]\nwait = 300') != Settings()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('mode = "solo"', 'mode: must be "exclusive" or "shared"'),
        ("max_memory_percent = 5", "max_memory_percent: must be a whole number from 10 to 100"),
        ("max_memory_percent = true", "from 10 to 100"),
        ('min_free = "much"', "min_free: 'much' is not a size"),
        ("min_free = 2g", "go in quotes"),
        ('mode\xa0= "shared"', r"holds the character '\xa0'"),
        ('devices = "0,1"', "devices: must be a list"),
        ("mdoe = 1", "unknown key mdoe; did you mean mode?"),
        ("colour = 1", "unknown key colour; the keys are mode, "),
        ("thermal_c = 70", "belongs under [alerts]"),
        ('[guard]\nmode = "shared"', "move it above the first table"),
        ("guard = 1", "must be a table"),
        ("[alerts]\nloss_pattern = 'loss'", "alerts.loss_pattern: must be a regular expression with a group"),
        ("[alerts]\nloss_pattern = '('", "not a regular expression"),
        ("[alerts]\nloss_pattern = '(a{99999999999999})'", "not a regular expression"),
        ('mode = "shared"\nMODE = "exclusive"', "set twice"),
        ('mode = "shared"'.encode("utf-16"), "save it as UTF-8"),
        pytest.param("#" * 2_000_000, "limit of 1 MiB", id="huge"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file_and_what_is_allowed(load, content, cause):
    with pytest.raises(UsageError) as raised:
        load(content)
    assert "named.toml: " in str(raised.value) and cause in str(raised.value)


def test_an_empty_remote_command_is_the_default(load):
    assert load('remote_command = " "') == Settings()


def test_a_named_file_has_to_exist(tmp_path):
    with pytest.raises(UsageError, match=r"gone\.toml: No such file"):
        load_settings({"GPULOCK_CONFIG": str(tmp_path / "gone.toml")})
