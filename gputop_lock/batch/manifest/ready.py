"""The tasks that could start now, in order, by what they need."""

from collections import Counter, defaultdict, deque

from gputop_lock.batch.tasks import Needs, Task


class ReadyTasks:
    def __init__(self) -> None:
        self._lines: defaultdict[Needs, deque[Task]] = defaultdict(deque)  # by their needs without the time
        self._times: defaultdict[Needs, Counter[float]] = defaultdict(Counter)  # of those that have a limit

    def add(self, task: Task, first: bool = False) -> None:
        kind = task.needs.untimed
        self._lines[kind].appendleft(task) if first else self._lines[kind].append(task)
        if task.needs.time:
            self._times[kind][task.needs.time] += 1

    def wanted(self) -> list[Needs]:
        """Those of each line's first task, and then of its shortest, which may fit where the first does not."""
        first = [line[0].needs for line in self._lines.values()]
        shortest = [kind._replace(time=min(times)) for kind, times in self._times.items()]
        return list(dict.fromkeys(first + shortest)) if shortest else first

    def take(self, needs: Needs) -> Task | None:
        """The first task that a grant for these needs can hold."""
        kind = needs.untimed
        line = self._lines.get(kind, deque())
        place = next((place for place, task in enumerate(line) if needs.has_time_for(task.needs)), None)
        if place is None:
            return None
        task = line[place]
        del line[place]
        if not line:
            del self._lines[kind]
        if time := task.needs.time:
            times = self._times[kind]
            times[time] -= 1
            if not times[time]:
                del times[time]
            if not times:
                del self._times[kind]
        return task
