"""Which bookings stand, which cards they get, and who is in their way."""

import json
import os
import time

import pytest

from gputop_lock.autopilot.booking_rules import booking_alerts
from gputop_lock.base.folders import Folders
from gputop_lock.errors import BusyError, UsageError
from gputop_lock.model import Booking, Snapshot
from gputop_lock.monitor.booking import change_length
from gputop_lock.records import bookings
from gputop_lock.scheduling import slots
from gputop_lock.scheduling.admission import decide, still_fits
from gputop_lock.scheduling.booked import next_booking_of_others
from gputop_lock.scheduling.forecast import start_of
from gputop_lock.scheduling.policy import Policy
from tests.scheduling.servers import COLLEAGUE, DAY, HOUR, ME, NOW, THIRD, holder, job, machine


def slot(gpus, start, hours=1, uid=ME, now=NOW):
    return Booking(f"{gpus}{abs(start):.0f}", uid, f"u{uid}", "", now + start * HOUR, hours * HOUR, tuple(gpus))


def seen(*running, booked=(), waiting=()):
    gpus = tuple(machine().gpus.values())
    return Snapshot(NOW, "host", ME, gpus=gpus, running=running, waiting=waiting, bookings=booked)


def test_cards_are_chosen_by_how_sure_they_are_to_be_free():
    state = seen(holder("a", ends_at=NOW + 3 * HOUR), holder("b"), holder("c", ends_at=NOW + HOUR))
    chosen = [slots.choose_cards(slot("abcd", 2), count, [slot("d", 1.5)], state) for count in (1, 2, 3, 4)]
    assert chosen == [("c",), ("b", "c"), ("a", "b", "c"), None]
    assert slots.choose_cards(slot("d", 2), 1, [slot("d", 1), slot("d", 3)], state) == ("d",)


def test_the_next_free_slot_is_long_enough_and_within_the_policy():
    others = [slot("abc", 1, 2, COLLEAGUE), slot("bcd", 4, 1, THIRD), slot("a", 5, 3)]
    assert slots.next_free(slot("abcd", 1, 1), 2, others, Policy(), NOW) == NOW + 3 * HOUR
    assert slots.next_free(slot("abcd", 1, 2), 2, others, Policy(), NOW) == NOW + 5 * HOUR
    assert slots.next_free(slot("abcd", 1, 2), 2, others, Policy(max_gpus_per_user=2), NOW) == NOW + 8 * HOUR


def test_only_bookings_that_run_together_add_up_against_the_policy():
    policy, own = Policy(max_gpus_per_user=3), [slot("ab", 1), slot("ab", 2), slot("d", 1, 9, COLLEAGUE)]
    assert slots.objection(slot("c", 0, 5), 1, own, policy, NOW) is None
    assert "you have booked 2 then (ab1)" in slots.objection(slot("cd", 0, 5), 2, own, policy, NOW)


def test_the_next_booking_does_not_void_the_slot_before_it():
    state = machine(bookings=[slot("abcd", -0.1), slot("abcd", 1, uid=THIRD)], policy=Policy(max_time=DAY))
    assert decide(job(), state).gpus and not decide(job(time_limit=2 * HOUR), state).gpus


@pytest.mark.parametrize(("claims", "gpus"), [([], "acd"), ([holder("a")], "bcd"), ([holder("a", uid=ME)], None)])
def test_a_job_that_is_wider_than_its_slot_counts_the_booked_cards_once(claims, gpus):
    state = machine(claims, policy=Policy(max_gpus_per_user=3), bookings=[slot("cd", 0)])
    verdict = decide(job(count=3), state)
    if gpus:
        assert verdict.gpus == tuple(gpus) and still_fits(job(count=3), verdict.gpus, state)
    else:
        assert verdict.gpus is None and verdict.reason[0].kind == "user_limit"


def test_the_next_card_to_come_free_is_kept_for_a_job_that_is_wider_than_its_slot():
    claims = [holder("a", time_limit=DAY), holder("b", time_limit=HOUR)]
    state = machine(claims, policy=Policy(max_gpus_per_user=3), bookings=[slot("cd", 0, 3)])
    verdict = decide(job(count=3), state)
    assert verdict.gpus is None and verdict.kept == ("c", "d") and not verdict.aside
    assert start_of(job(count=3), state)[1:3] == (NOW + HOUR, ("b", "c", "d"))


def test_a_job_that_is_wider_than_its_slot_takes_no_more_than_the_policy_allows_around_an_overstayer():
    state = machine([holder("c")], policy=Policy(max_gpus_per_user=3), bookings=[slot("cd", 0)])
    assert decide(job(count=3), state).gpus is None


def test_a_slot_is_not_unused_while_its_owner_waits_for_it():
    late, booked = [holder("a")], [slot("ab", -1, 3, THIRD)]
    other = job(gpus=("b",), time_limit=60)
    assert decide(other, machine(late, bookings=booked)).gpus == ("b",)
    owners = job("owners", uid=THIRD, count=2, gpus=("a", "b"))
    assert decide(other, machine(late, [owners], bookings=booked)).reason[0].kind == "booked"


def test_the_next_booking_of_others_is_neither_mine_nor_left_unused():
    booked = [slot("a", -1, 3, THIRD), slot("b", 1, uid=THIRD), slot("a", 2), slot("a", 3, uid=THIRD)]
    state = machine(bookings=booked)
    assert [next_booking_of_others(ME, gpus, state) for gpus in ("a", "ab", "c")] == [booked[3], booked[1], None]


@pytest.mark.parametrize(
    ("fields", "hours_ahead", "severity"),
    [
        ({}, 25, None),
        ({}, 23, 60),
        ({}, 0.5, 80),
        ({}, -0.1, 80),
        ({}, -1, None),
        ({"ends_at": NOW + 9 * DAY, "length_by": "progress"}, 100, 60),
        ({"ends_at": NOW + 9 * DAY, "length_by": "progress"}, 23, 80),
        ({"ends_at": NOW + 9 * DAY, "length_by": "limit"}, 100, None),
        ({"ends_at": NOW + HOUR, "length_by": "limit"}, 2, None),
        ({"preemptible": True}, 0.5, None),
        ({"uid": ME}, 0.5, None),
    ],
)
def test_who_is_in_a_bookings_way(fields, hours_ahead, severity):
    state = seen(holder("a", **fields), holder("b"), booked=(slot("a", hours_ahead, 3),))
    assert [(each.job, each.severity) for each in booking_alerts(state)] == [("on-a", severity)] * bool(severity)


@pytest.fixture
def folders(tmp_path):
    (made := Folders(str(tmp_path / "lock"))).prepare()
    return made


def stored(folders, gpus, start, hours=1):
    bookings.store(folders, booking := slot(gpus, start, hours, os.geteuid(), int(time.time())))
    return booking


def in_force(folders, policy=Policy()):  # noqa: B008
    return [each.id for each in bookings.BookingReader(folders).in_force(policy, time.time())]


def test_readers_pass_over_what_would_have_been_refused(folders):
    for booking in (("a", 1), ("ab", 1.5), ("c", -2), ("c", 9000), ("d", 3, 800), ("bcd", 5), ("d", 7, 5)):
        stored(folders, *booking)
    assert in_force(folders) == ["a1", "bcd5", "d7"]
    assert in_force(folders, Policy(max_time=2 * HOUR, max_gpus_per_user=2)) == ["a1"]
    bookings.remove_ended(folders, time.time())
    assert len(names := (folders.my_records() / "bookings").names()) == 6 and "c2.json" not in names


def test_a_folder_of_junk_costs_only_itself(folders):
    stored(folders, "a", 1)
    folder = f"{folders.my_records().path}/bookings"
    good = {"at": time.time() + HOUR, "time_limit": 60, "gpus": ["b"], "name": "x\x1b[2J\n" + "y" * 900}
    changes = [{}, {"at": "9:00"}, {"time_limit": -1}, {"gpus": "c"}, {"at": 1e14}, {"gpus": ["c"], "x": "y" * 20000}]
    for at, content in enumerate([*(json.dumps(good | each) for each in changes), "", "[" * 9000]):
        with open(f"{folder}/j{at}.json", "w") as file:
            file.write(content)
    os.mkfifo(f"{folder}/fifo.json")
    os.symlink("j0.json", f"{folder}/link.json")
    found = bookings.BookingReader(folders).stored(time.time())
    assert {each.id for each in found} == {"a1", "j0"}
    assert all(each.name.isprintable() and len(each.name) <= 200 for each in found)


def test_a_user_has_only_so_many(folders, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for start in range(1, 120):
        stored(folders, "a", start)
    assert len(in_force(folders)) == slots.MOST_PER_USER


def test_a_reader_opens_nothing_until_a_folder_changes(folders, monkeypatch):
    reader, later = bookings.BookingReader(folders), time.time() + 5
    first = stored(folders, "a", 1)
    assert reader.stored(later) == [first._replace(user=reader.stored(later)[0].user)]
    with monkeypatch.context() as patch:
        patch.setattr("gputop_lock.base.files.Folder.read", None)
        assert len(reader.stored(later)) == 1
    time.sleep(0.02)  # a tick of the file system's clock
    bookings.remove(folders, first)
    assert reader.stored(later) == []


def test_a_length_changes_under_the_same_checks(folders):
    first, _ = stored(folders, "ab", 1), stored(folders, "b", 4)
    folders.records.replace("policy.toml", b'max_time = "5h"')
    assert change_length(folders, first, 3 * HOUR).until == first.at + 3 * HOUR
    with pytest.raises(BusyError, match=r"(?s)only 3h.*\[b4\]"):
        change_length(folders, first, 4 * HOUR)
    with pytest.raises(UsageError, match="max_time is 5h"):
        change_length(folders, first, 6 * HOUR)
    with pytest.raises(UsageError, match="only they"):
        change_length(folders, first._replace(uid=first.uid + 1), HOUR)
    kept = bookings.BookingReader(folders).in_force(Policy(), time.time())
    assert [each.time_limit for each in kept] == [3 * HOUR, HOUR]


def test_a_rival_that_is_published_between_the_look_and_the_write_is_seen(folders, monkeypatch):
    first, store = stored(folders, "a", 1), bookings.store

    def store_after_a_rival(folders, booking):
        monkeypatch.setattr(bookings, "store", store)
        stored(folders, "a", 3)
        store(folders, booking)

    monkeypatch.setattr(bookings, "store", store_after_a_rival)
    with pytest.raises(BusyError, match="a3"):
        change_length(folders, first, 5 * HOUR)
    assert sorted(each.time_limit for each in bookings.BookingReader(folders).stored(time.time())) == [HOUR, HOUR]
