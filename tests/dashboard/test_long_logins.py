"""Long logins stay distinct wherever they are cut."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop_lock.base import procfs
from gputop_lock.base.logins import short_logins
from gputop_lock.base.text import width
from gputop_lock.model import Event, GpuProcess, Job, Snapshot
from gputop_lock.monitor.remote import values
from gputop_lock.records.report import Report, Tally
from gputop_lock.render.band import band_line, band_rows
from gputop_lock.render.dashboard.view import Page
from gputop_lock.render.report_text import report_text
from gputop_lock.render.status_text import status_text
from gputop_lock.render.wording import addressed
from tests.dashboard.machines import NOW, gpu, machine, screen_of

LONG = "maria.fernanda.de.los.santos.garcia"
PAIRS = [
    ("CAMPUS\\abel", "CAMPUS\\abby"),
    ("ENGINEERING-CAMPUS\\abel", "ENGINEERING-CAMPUS\\abby"),
    ("CAMPUS-NORTH\\abel", "CAMPUS-SOUTH\\abel"),
    ("alexander.hamilton@cs.example.edu", "alexander.hamill@cs.example.edu"),
    ("alexander@cs.example.edu", "alexander@ee.example.edu"),
    (f"{LONG}1@example.edu", f"{LONG}2@example.edu"),
]
pairs = pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair[0])


@pytest.mark.parametrize(
    ("logins", "room", "forms"),
    [
        (PAIRS[0], 11, PAIRS[0]),
        (PAIRS[0], 8, ("abel", "abby")),
        (("maria.garcia", "maria.gomez"), 8, ("m…garcia", "ma…gomez")),
        (("abel", "CAMPUS\\abel"), 8, ("abel", "CA…\\abel")),
        (PAIRS[3], 12, ("ale…hamilton", "alexa…hamill")),
        (PAIRS[3], 8, ("a…amilt…", "a…hamill")),
        (PAIRS[3], 16, ("alexand…hamilton", "alexander.hamill")),
        (PAIRS[4], 12, ("alexander@c…", "alexander@e…")),
        (("CAMPUS\\you",), 8, ("…you",)),
    ],
)
def test_the_domain_goes_first_and_then_what_is_shared(logins, room, forms):
    assert tuple(map(short_logins(frozenset(logins), room).get, logins)) == forms


@given(st.frozensets(st.text("ab.@\\訓", min_size=1, max_size=14), max_size=9), st.integers(3, 12))
def test_any_logins_get_distinct_forms_that_fit(logins, room):
    forms = short_logins(logins, room).values()
    assert len(set(forms)) == len(logins) and all(0 < width(form) <= room for form in forms)


def server(first, second):
    """Two people who do just the same, so that nothing but their names can tell their rows apart."""
    people = list(enumerate((first, second)))
    process = [GpuProcess(7, 2048, True, 2000 + at, user, "work") for at, user in people]
    return machine(
        gpus=(
            *(gpu(at, processes=(process[at]._replace(job=f"j{at}"),)) for at in (0, 1)),
            *(gpu(2 + at, processes=(process[at]._replace(pid=8 + at),)) for at in (0, 1)),
        ),
        running=tuple(
            Job(f"j{at}", 2000 + at, user, cmd="work", gpus=(f"GPU-{at}",), since=NOW) for at, user in people
        ),
        waiting=(Job("w", 2000, first, cmd="next", gpus=("GPU-1",), since=NOW, reason=f"GPU 1 held by {second}"),),
        events=tuple(Event(NOW - 5, "ran", uid=2000 + at, user=user, cmd="ended") for at, user in people),
    )


def rows_that_do_not_tell(draw, pair):
    """The rows that name someone, and read the same when the two change places."""
    views = (draw(*logins).splitlines() for logins in (pair, pair[::-1], [login.swapcase() for login in pair]))
    return [row for row, swapped, others in zip(*views, strict=True) if row == swapped and row != others]


@pairs
@pytest.mark.parametrize("page", ["main", "processes"])
def test_every_pane_tells_them_apart_at_every_width(pair, page):
    for columns in range(24, 140, 3):
        assert not rows_that_do_not_tell(lambda *two: screen_of(server(*two), columns, 40, page=Page(page)), pair)  # noqa: B023


@pairs
@pytest.mark.parametrize("columns", [36, 44, 60, 80])
def test_status_and_the_band_tell_them_apart(pair, columns):
    def draw(*two):
        snapshot = server(*two)
        return "\n".join(
            [status_text(snapshot, None, columns), band_line(snapshot, columns), *band_rows(snapshot, columns)]
        )

    assert not rows_that_do_not_tell(draw, pair)


@pairs
def test_the_report_tells_them_apart(pair):
    def draw(*two):
        tallies = ([Tally(user, job, gpu_seconds=60) for user in two] for job in (None, "work"))
        return report_text(Report("node7", 0, 3600, 1, *tallies), 80)

    assert not rows_that_do_not_tell(draw, pair)


@pairs
def test_a_remote_hosts_logins_arrive_whole(pair):
    sent = json.loads(json.dumps(values.encode(server(*pair))))
    assert tuple(job.user for job in values.decoder(Snapshot)(sent).running) == pair


def test_a_login_of_over_32_characters_is_kept_whole(monkeypatch):
    monkeypatch.setattr("pwd.getpwuid", lambda uid: SimpleNamespace(pw_name=f"{LONG}{uid}"))
    assert procfs.user_name.__wrapped__(1) == f"{LONG}1"


def test_the_details_have_the_whole_login():
    assert PAIRS[5][0] in screen_of(server(*PAIRS[5]), page=Page("job", "j0"))


def test_a_login_with_a_domain_is_addressed_as_you():
    assert addressed("shared by CAMPUS\\abby, CAMPUS\\abel", "CAMPUS\\abel") == "shared by CAMPUS\\abby, you"


@pytest.mark.parametrize(
    ("sentence", "shown"),
    [
        ("preempted by ml1's k3f2ab (ml1's demo)", "preempted by your k3f2ab (ml1's demo)"),
        ("sft may run into ml1's booking k3f2ab", "sft may run into your booking k3f2ab"),
        ("sft is in the way of ml1's booking k3f2ab", "sft is in the way of your booking k3f2ab"),
        ("GPU 0 reserved by ml1; GPU 1 booked by ml1 until", "GPU 0 reserved by you; GPU 1 booked by you until"),
        ("sft is blocked: pid 7 of ml1 has GPU 2", "sft is blocked: pid 7 of yours has GPU 2"),
        ("preempted by ml12's k3f2ab", "preempted by ml12's k3f2ab"),
    ],
)
def test_preemptions_bookings_and_reservations_are_addressed_to_the_viewer(sentence, shown):
    assert addressed(sentence, "ml1") == shown
