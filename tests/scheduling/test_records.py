"""The policy file, and the running totals of each user's past."""

import json
import os
import shutil
import time

import pytest

from gputop_lock.base.folders import Folders
from gputop_lock.model import Event, Job
from gputop_lock.records import ledger
from gputop_lock.records.pasts import MOST_BYTES_AT_ONCE, PastReader
from gputop_lock.records.policy_file import parse_policy
from gputop_lock.scheduling.past import command_key
from gputop_lock.scheduling.policy import Policy

FOR_EVER = 1e12


def parsed(text):
    return parse_policy(text.encode(), "policy.toml")


def test_a_policy_as_people_type_it():
    text = '\ufeffHalf-Life = "12h"\r\n\r\nMAX_GPUS_PER_USER = "4"\r\nadmins = "ROOT"\r\n'
    text += "[Shares]\r\n2002 = 0.5\r\n[short]\r\ndevices = [7]\r\n"
    found = parsed(text)
    assert found.policy == Policy(43200, 4, None, (0,), {2002: 0.5}, ("7",)) and not (found.faults or found.warnings)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("half_life = 0", "half_life: must be more than 0"),
        ("max_gpus_per_user = -1", "a whole number"),
        ("admins = [[1]]", "a list of up to 1,000 logins"),
        ("shares.root = 0", "a number from 0.001"),
        ("shares.root = nan", "a number from 0.001"),
        ("short.devices = 'x'", "a list of GPU indexes"),
        ('Max-Time = "1h"', "is set twice"),
    ],
)
def test_a_wrong_value_is_named_with_its_line_and_the_rest_holds(line, fault):
    found = parsed(f'max_time = "3d"\n{line}\n')
    assert found.policy == Policy(max_time=3 * 86400)
    assert len(found.faults) == 1 and "policy.toml, line 2: " in found.faults[0] and fault in found.faults[0]


def test_unknown_keys_and_users_are_warnings():
    found = parsed('colour = 1\n[shares]\nno.such = 2\nmax_time = "1h"\n')
    assert not found.faults and found.policy == Policy()
    assert [warning.partition(": ")[2].partition(";")[0] for warning in found.warnings] == [
        "unknown key colour",
        "there is no user no.such",
        "unknown key shares.max_time",
    ]
    assert "line 4" in found.warnings[2] and "move it above" in found.warnings[2]


def test_a_file_that_breaks_off_is_named_with_its_last_line():
    assert "line 2" in parsed('max_time = "3d"\nadmins = ["a",').faults[0]


@pytest.fixture
def folders(tmp_path):
    (made := Folders(str(tmp_path / "lock"))).prepare()
    return made


def ended(folders, kind="ran", **fields):
    ledger.record(folders, Event(time.time(), kind, **{"seconds": 10.0, "gpus": ("0",), "cmd": "x"} | fields))


def past(reader, half_life=FOR_EVER):
    return reader.past_of(os.geteuid(), half_life, time.time())


def test_each_kind_of_line_counts_as_it_should(folders):
    ended(folders, gpus=("0", "1"))
    ended(folders, "failed", seconds=3.0, portion=0.5)
    ended(folders, "preempted", seconds=100.0)
    ended(folders, seconds=1000.0, job_kind="reserve")
    ended(folders, seconds=7.0, unlocked=True)
    ended(folders, "refused", seconds=None)
    found = past(PastReader(folders))
    assert found.used == pytest.approx(20 + 1.5 + 100 + 1000, rel=1e-3)
    assert [run.seconds for run in found.last] == [10, 3, 7] and found.lengths[command_key("x", "", 2)] == [10]


def test_a_later_reader_goes_on_from_the_stored_total(folders):
    for _ in range(300):
        ended(folders)
    assert past(PastReader(folders)).used == pytest.approx(3000, rel=1e-3)
    [name] = ledger.ledger_files(folders.my_records(), time.time())
    path = f"{folders.my_records().path}/{name}"
    with open(path, "r+b") as file:
        file.write(b" " * (os.path.getsize(path) - 70))  # so that only the total can tell
    ended(folders, seconds=500.0)
    assert past(PastReader(folders)).used == pytest.approx(3500, rel=1e-3)
    assert past(PastReader(folders), FOR_EVER / 2).used == pytest.approx(500, rel=0.03)


def test_a_job_counts_once_from_its_end_whether_or_not_its_record_is_there_yet(folders):
    reader, now = PastReader(folders), time.time()
    reader.note([Job("k3", os.geteuid(), since=now - 10, uptime=90, gpus=("a",))], now, 100)
    reader.note([], now, 100)
    assert past(reader).used == pytest.approx(10, rel=1e-3)
    ended(folders, job="k3")
    assert past(reader).used == pytest.approx(10, rel=1e-3)


def test_forged_lines_and_totals_harm_nobody(folders):
    ended(folders)
    [name] = ledger.ledger_files(mine := folders.my_records(), time.time())
    odd = [
        {"at": 1e14, "kind": "ran", "seconds": 9e14, "gpus": 7, "cmd": [1]},
        {"at": "x", "seconds": 1},
        {"seconds": 1, "at": 1, "kind": []},
    ]
    with open(f"{mine.path}/{name}", "a") as file:
        file.writelines(json.dumps(each) + "\n" for each in odd)
        file.write('{"seconds": ' + "[" * 100_000 + "\n")
    mine.replace(
        f"past-{os.geteuid()}.json", b'{"halfLife": 86400, "last": [[1], "x"], "lengths": {"a": 5}, "offset": -1}'
    )
    assert past(PastReader(folders), 86400).use_at(time.time()) == pytest.approx(86400 / 0.693, rel=0.01)


def test_a_backlog_is_read_only_up_to_a_limit(folders):
    ended(folders, seconds=5000.0)
    [name] = ledger.ledger_files(mine := folders.my_records(), time.time())
    with open(f"{mine.path}/{name}", "a") as file:
        file.write(" " * MOST_BYTES_AT_ONCE + "\n")
    ended(folders)
    assert past(PastReader(folders)).used == pytest.approx(10, rel=1e-3)


def test_a_reader_forgets_a_ledger_that_has_been_deleted(folders):
    reader = PastReader(folders)
    ended(folders, seconds=90.0)
    assert past(reader).used == pytest.approx(90, rel=1e-3)
    shutil.rmtree(folders.my_records().path)
    ended(folders), ended(folders)
    assert past(reader).used == pytest.approx(20, rel=1e-3)


def test_a_slip_in_the_policy_file_keeps_its_admins_and_so_their_drains():
    broken = parse_policy(b"max_time = 3d\nadmins = [\n  2001,\n]\n[shares]\n", "policy.toml")
    assert broken.policy == Policy(admins=(2001,)) and "line 1" in broken.faults[0]
    assert parse_policy(b"# admins = [2001]\nadmins = [oops]", "policy.toml").policy == Policy()
