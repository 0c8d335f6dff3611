"""A sweep's set-up command, as a manifest of one task: it runs once, and again only if it failed or has changed."""

import os

from gputop_lock.batch.engine.worker import Site
from gputop_lock.batch.manifest.reader import Entry
from gputop_lock.batch.manifest.schedule import Schedule
from gputop_lock.batch.state import LOGS
from gputop_lock.batch.sweep.placeholders import fill_command
from gputop_lock.batch.sweep.spec import Spec
from gputop_lock.batch.tasks import NO_GPU, Task, digest_of


def setup_schedule(spec: Spec, folder: str, site: Site) -> Schedule:
    command = fill_command(spec.setup, spec.space.constants | {"spec_dir": spec.folder})
    task = Task("setup", command, spec.folder, os.path.join(folder, LOGS, "setup.log"), digest_of(command), NO_GPU)
    entries = [Entry(task, 0, (), ())] if spec.setup.strip() else []
    return Schedule(entries, site.journal.latest(), lambda _needs: "", lambda _entry: "", retries=0)
