"""The whole product at once: several users, many jobs, and the dashboard looking on."""

import random

from tests.bench.chaos import JOB, Ask, violations
from tests.support import PATIENCE
from tests.support.machine import ML1, ML2, ML3


def test_three_users_push_24_mixed_jobs_through_four_gpus_while_the_dashboard_shows_it(machine, terminal):
    gate = machine.hold("--gpus", "all", name="gatekeeper", uid=ML1).running()
    dashboard = terminal("gpulock-tui --interval 0.5", columns=120, rows=50)
    records = machine.work / "records"
    records.touch()
    records.chmod(0o666)
    chance = random.Random(24)
    asks = [
        Ask(chance.choice([1, 1, 1, 2, 4]), chance.random() < 0.5, chance.choice([8000, 35_000])) for _ in range(24)
    ]
    jobs = []
    for number, ask in enumerate(asks):
        options = (
            "--name",
            f"mixed-{number}",
            "--gpus",
            str(ask.count),
            "--mem",
            str(ask.need_mib),
            *["--share"] * ask.shared,
        )
        command = "bash", "-c", JOB, records, str(number), "3"
        jobs.append(machine.start("run", *options, "--", *command, uid=(ML1, ML2, ML3)[number % 3]))
    dashboard.shows("gatekeeper", "24 waiting", str(ML2), str(ML3))
    gate.finish()
    assert [job.wait(PATIENCE) for job in jobs] == [0] * 24
    assert violations(asks, records.read_text().splitlines()) == (24, {})
    last = [event for event in machine.events() if event.kind == "ran"][-1]
    dashboard.shows("0 of 4 held", last.name)
