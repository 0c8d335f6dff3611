"""Bookings, with real processes and several users."""

import re
import shutil

from tests.support.machine import ML1, ML2, ML3, ML4


def book(machine, at, *options, uid=ML1, time="3h"):
    return machine.gpulock("reserve", "--at", at, "--time", time, *options, uid=uid)


def booked(machine, *arguments, **options):
    done = book(machine, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_booking_needs_no_process_and_a_clash_names_the_next_free_slot(machine):
    done = book(machine, "tomorrow 9:00", "--gpus", "3", "--name", "demo")
    assert re.search(r"booked GPU 0-2 for 3h, from \w+ \d{4}-\d\d-\d\d 09:00:00 .* 12:00:00", done.stderr)
    assert not machine.processes() and not list((machine.dir / "jobs").iterdir())
    for each in machine.dir.iterdir():  # a reboot
        if each.name != "records":
            shutil.rmtree(each) if each.is_dir() else each.unlink()
    refused = book(machine, "tomorrow 11:00", "--gpus", "2", uid=ML2)
    assert refused.returncode == 75 and not refused.stdout
    assert f"{ML1} has booked GPU 0-2" in refused.stderr and f"demo [{done.stdout.strip()}]" in refused.stderr
    booked(machine, re.search("next free slot is --at '(.* 12:00:00.*)'", refused.stderr)[1], "--gpus", "2", uid=ML2)
    first, second = machine.status()["bookings"]
    assert (first["id"], first["name"], first["count"]) == (done.stdout.strip(), "demo", 3)
    assert second["at"] == first["at"] + first["time_limit"]


def test_what_cannot_be_booked_is_refused_with_the_cause(machine):
    machine.policy('max_time = "4h"\nmax_gpus_per_user = 2\n[short]\ndevices = [0]')
    assert machine.gpulock("drain", "1", "--reason", "fan").returncode == 0
    own = booked(machine, "+1h")
    assert machine.status()["bookings"][0]["gpus"] == [2]
    for options, cause in (
        (["+2h", "--gpus", "2"], f"max_gpus_per_user is 2, and you have booked 1 then ({own})"),
        (["+9h", "--time", "5h"], "max_time is 4h"),
        (["+9h", "--gpus", "3"], "GPU 0 is kept for short jobs; GPU 1 is drained (fan)"),
        (["03/04"], "ambiguous"),
        (["+9h", "--share"], "leave out --share"),
    ):
        done = book(machine, *options)
        assert done.returncode == 2 and cause in done.stderr, done.stderr


def test_of_those_who_book_at_once_each_card_goes_to_one(machine):
    machine.driver.gpus(2)
    options = "reserve", "--at", "tomorrow 9:00", "--time", "1h"
    rivals = [machine.start(*options, uid=uid) for uid in (ML1, ML2, ML3, ML4)]
    ids = [each.communicate()[0].strip() for each in rivals]
    assert sorted(each.returncode for each in rivals) == [0, 0, 75, 75]
    assert sorted(path.stem for path in machine.dir.glob("records/*/bookings/*")) == sorted(filter(None, ids))
    assert sorted(each["gpus"] for each in machine.status()["bookings"]) == [[0], [1]]


def test_the_owner_starts_at_once_in_the_slot_and_a_preemptible_job_gives_way(one_gpu):
    one_gpu.record(ML1, seconds=90000)
    slot = booked(one_gpu, "now")
    waiter = one_gpu.hold("--time", "1m", uid=ML2).queued()
    assert f"booked by {ML1} until" in waiter.reason
    one_gpu.hold("--preemptible", uid=ML3).running()
    assert one_gpu.is_free(uid=ML1) and not waiter.started
    assert one_gpu.gpulock("cancel", slot, uid=ML1).returncode == 0
    assert waiter.finish() == 0


def test_both_people_are_told_of_a_job_in_the_way_and_it_is_not_stopped(one_gpu):
    holder = one_gpu.hold(name="long", uid=ML2).running()
    done = book(one_gpu, "+1s")
    assert f"warning: {ML2}'s job {holder.id} (long) is on GPU 0 and has no known end" in done.stderr
    both = rf"long \({ML2}, job {holder.id}\) .* {ML1}'s booking {done.stdout.strip()}"
    assert re.search(both, holder.process.stderr.readline())
    [alert] = [each for each in one_gpu.status(uid=ML1)["alerts"] if each["kind"] == "booking"]
    assert re.search(both, alert["message"]) and alert["job"] == holder.id
    owners = one_gpu.hold(uid=ML1).queued()
    assert holder.finish() == 0 and owners.finish() == 0


def test_a_run_inside_a_reservation_is_told_of_the_booking_after_it(one_gpu):
    slot = booked(one_gpu, "+2h")
    assert one_gpu.gpulock("reserve", "--time", "1h", uid=ML2).returncode == 0
    assert f"may run into {ML1}'s booking {slot}" in one_gpu.gpulock("run", "--", "true", uid=ML2).stderr
    assert slot not in one_gpu.gpulock("run", "--time", "1h", "--", "true", uid=ML2).stderr


def test_a_booking_does_not_trouble_0_1_0(one_gpu, released):
    booked(one_gpu, "now")
    assert one_gpu.call(released, "run", "--wait", "0", "--", "true", uid=ML2).returncode == 0


def test_its_owner_or_root_withdraws_a_booking(machine):
    first, _, third = (booked(machine, f"+{days}d", "--name", f"day{days}") for days in (1, 2, 3))
    theirs = booked(machine, "+4d", uid=ML2)
    assert first in machine.gpulock("completion", "--words", "gpulock", "cancel", "", uid=ML1).stdout.split()
    twin = machine.hold(name="day1", uid=ML1).running()
    assert "several ids" in machine.gpulock("cancel", "day1", uid=ML1).stderr and twin.finish() == 0
    refused = machine.gpulock("cancel", first, theirs, uid=ML1)
    assert refused.returncode == 2 and f"belongs to {ML2}" in refused.stderr
    assert machine.gpulock("cancel", "day2", first[:5], uid=ML1).returncode == 0
    assert [each["id"] for each in machine.status()["bookings"]] == [third, theirs]
    assert machine.gpulock("cancel", "--all", uid=ML1).returncode == 0
    assert machine.gpulock("cancel", theirs).returncode == 0
    assert machine.status()["bookings"] == []
    [told] = [event for event in machine.events(alerts=True) if event.owner_uid == ML2]
    assert f"booking {theirs} of {ML2} was cancelled by root" in told.cause


def test_its_owner_is_told_when_a_new_policy_rules_a_booking_out(machine):
    booking = booked(machine, "tomorrow 9:00")
    machine.policy('max_time = "1h"')
    [problem] = (mine := machine.status(uid=ML1))["problems"]
    assert booking in problem and "max_time is 1h" in problem and mine["bookings"] == []
    assert machine.status(uid=ML2)["problems"] == []


def test_jobs_points_to_my_bookings(machine):
    booked(machine, "+1h")
    assert "1 booking, which `gpulock status` shows" in machine.gpulock("jobs", uid=ML1).stderr
    assert not machine.gpulock("jobs", uid=ML2).stderr + machine.gpulock("jobs", "--json", uid=ML1).stderr
