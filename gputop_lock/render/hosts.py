"""Several servers as `gpulock status --host` gives them."""

from collections.abc import Sequence
from typing import Any

from gputop_lock.base.units import format_size
from gputop_lock.model import WARNING, Gpu, Job, Snapshot
from gputop_lock.monitor.remote.host import Host
from gputop_lock.render.status_json import VERSION, status_json
from gputop_lock.render.status_text import status_text
from gputop_lock.render.tables import table
from gputop_lock.render.when import has_a_gpu_now, short_start
from gputop_lock.scheduling.outside import is_used_outside


def free_gpus(snapshot: Snapshot) -> list[Gpu]:
    """Those that a newcomer could have: neither held, kept, drained, out of service, nor worked on outside the lock."""
    return [
        gpu
        for gpu in snapshot.usable
        if not (gpu.withheld or gpu.drain is not None or snapshot.is_silent(gpu) or is_used_outside(gpu, ()))
        and not (snapshot.holders(gpu) or gpu.uuid in snapshot.kept)
    ]


def most_room(gpus: Sequence[Gpu]) -> str:
    return format_size(max((gpu.free_mib for gpu in gpus if gpu.free_mib is not None), default=None))


def hosts_text(hosts: Sequence[Host], own_release: str) -> str:
    headings = ("HOST", "FREE", "WHICH", "MOST ROOM", "FOR YOU", "RUNNING", "WAITING", "WARNINGS", "STATE")
    overview = "\n".join(table(headings, [_overview(host, own_release) for host in hosts]))
    details = [f"── {host.name} ──\n{status_text(host.snapshot)}" for host in hosts if host.snapshot]
    return "\n\n".join([overview, *details])


def _overview(host: Host, own_release: str) -> tuple[str, ...]:
    if (snapshot := host.snapshot) is None:
        return host.name, *"–" * 7, f"{host.state}: {host.cause}" if host.cause else host.state
    free = free_gpus(snapshot)
    notes = [
        host.state,
        "no readings" * (snapshot.driver.state != "ok"),
        f"gpulock {host.release}" * (host.release != own_release),
    ]
    return (
        host.name,
        f"{len(free)} of {len(snapshot.usable)}",
        ",".join(gpu.label for gpu in free) or "–",
        most_room(free),
        _when_free(snapshot),
        str(len(snapshot.running)),
        str(snapshot.queue_length),
        str(sum(alert.severity >= WARNING for alert in snapshot.alerts)),
        " · ".join(filter(None, notes)),
    )


def _when_free(snapshot: Snapshot) -> str:
    """When one more job of the viewer's would start there."""
    words = short_start(Job("", starts_at=snapshot.free_at, starts_by=snapshot.free_by), snapshot.at) or "?"
    return "now" if has_a_gpu_now(snapshot) else "soon" if words == "now" else words


def hosts_json(hosts: Sequence[Host]) -> dict[str, Any]:
    """Keys may be added, and never renamed or removed."""
    return {
        "version": VERSION,
        "hosts": [
            {
                "name": host.name,
                "state": host.state,
                "cause": host.cause or None,
                "release": host.release or None,
                "free": host.snapshot and [gpu.label for gpu in free_gpus(host.snapshot)],
                "status": host.snapshot and status_json(host.snapshot),
            }
            for host in hosts
        ],
    }
