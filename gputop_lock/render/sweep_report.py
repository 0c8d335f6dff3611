"""A sweep's JSON report as text."""

import shlex
from collections import Counter
from collections.abc import Mapping
from typing import Any

from gputop_lock.base.text import clean, cut, plural
from gputop_lock.base.units import format_duration
from gputop_lock.render.tables import table

Json = Mapping[str, Any]
_MOST_ROWS = 30
_VALUE_CELLS = 30


def trial_line(trial: Json, best: bool, failed_like: int | None) -> str:
    value = _shown(trial["value"])
    endings = {"complete": value + " (the best so far)" * best, "pruned": f"pruned at {value}"}
    endings["failed"] = f"failed: {trial['reason']}" if failed_like is None else f"failed like trial {failed_like}"
    params = " ".join(f"{name}={_shown(each)}" for name, each in trial["params"].items())
    return f"trial {trial['number']} ({params}): {endings[trial['state']]}"


def sweep_text(report: Json, plot: str) -> str:
    trials = report["trials"]
    states = Counter(trial["state"] for trial in trials)
    states["unfinished"] += report["trial_count"] - len(trials)
    counts = [f"{states[state]:,} {state}" for state in ("complete", "pruned", "failed", "unfinished") if states[state]]
    closing = [f"{plural(report['trial_count'], 'trial')}: {', '.join(counts)}. In {clean(report['state_dir'])}/trials"]
    if states["unfinished"]:
        closing.append("The same command resumes the sweep.")
    sections = ("\n".join(_table(report)), plot, "\n".join([*closing, _best(report)]))
    return "\n\n".join(filter(None, sections))


def _best(report: Json) -> str:
    best = next((trial for trial in report["trials"] if trial["number"] == report["best_trial"]), None)
    if why := report["shared_failure"]:
        return f"The trials failed the same way: {why}"
    if best is None:
        failed = any(trial["state"] == "failed" for trial in report["trials"])
        return "No trial gave a result." + " Each has a trial.log; once the cause is mended, use --fresh." * failed
    values = " ".join(f"{name}={_exact(value)}" for name, value in (best["params"] | best["derived"]).items())
    return f"Best: {best['value']:.10g} in trial {best['number']}, with {values}"


def _table(report: Json) -> list[str]:
    """The best first."""
    sign = 1 if report["direction"] == "minimize" else -1
    order = {"complete": 0, "pruned": 1, "failed": 2, "unfinished": 3}
    trials = sorted(report["trials"], key=lambda trial: (order[trial["state"]], sign * (trial["value"] or 0)))
    names = list(dict.fromkeys(name for trial in trials for name in (*trial["params"], *trial["derived"])))
    rows = [
        (
            str(trial["number"]),
            _shown(trial["value"]),
            *(_shown((trial["params"] | trial["derived"]).get(name)) for name in names),
            "–" if trial["seconds"] is None else format_duration(trial["seconds"] + 0.5),
            ": ".join(filter(None, (trial["state"], None if report["shared_failure"] else trial["reason"]))),
        )
        for trial in trials[:_MOST_ROWS]
    ]
    more = [f"and {len(trials) - len(rows):,} more, which --output lists"] if len(trials) > len(rows) else []
    return [*table(("TRIAL", "VALUE", *names, "TIME", "STATE"), rows), *more]


def _exact(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else shlex.quote(clean(str(value)))


def _shown(value: object) -> str:
    return "–" if value is None else f"{value:.5g}" if isinstance(value, float) else cut(_exact(value), _VALUE_CELLS)
