"""One counter or bar of a job, followed over its passes."""

from gputop_lock.autopilot.training.marks import Mark


class Loop:
    def __init__(self, mark: Mark, epoch: int | None, losses: int) -> None:
        """`losses` counts the lines with a loss so far."""
        self.first = self.mark = mark
        self.nested = mark.nested
        self.epoch = epoch  # in which it last moved
        self.passes = 0  # that it has begun again
        self.earlier_steps = 0  # of those passes
        self.epoch_began_at = 0
        self.epoch_length = 0  # in steps, once an epoch has ended
        self.spans_epochs = False
        self.moves = 0
        self.moves_alone = 0  # since the job's main loop last moved
        self._stride = 1
        self._losses = losses
        self._proofs = 2 * mark.trains

    @property
    def trains(self) -> bool:
        """Whether it shows a loss or a label of training, or losses were printed while it went on."""
        return self._proofs >= 2

    @property
    def finished(self) -> bool:
        """A bar that is wiped, or a line that is printed each ten steps, need not show the last step."""
        total = self.mark.total
        return bool(total) and self.mark.done + max(min(2 * self._stride, total / 2), total / 50) >= total

    def is_continued_by(self, mark: Mark) -> bool:
        bars = self.mark.bar and mark.bar and mark.nested == self.nested
        return bars and mark.total == self.mark.total and mark.done >= self.mark.done

    def advance(self, counts: list[int]) -> bool:
        """Moves through counts that never fall, within one epoch. Whether it gained."""
        stops = list(dict.fromkeys([self.mark.done, *counts]))
        self.moves += len(stops) - 1
        self.mark = self.mark._replace(done=stops[-1])
        if gained := len(stops) > 1:
            self._stride = stops[-1] - stops[-2]
        return gained

    def move(self, mark: Mark, epoch: int | None, losses: int, new_pass: bool) -> None:
        last = self.mark
        if new_pass:
            self.passes += 1
            self.epoch_length = last.total or last.done
            self.earlier_steps += self.epoch_length
            self.epoch_began_at, self.spans_epochs = 0, False
        elif mark.done > last.done:
            self._proofs += losses != self._losses and not self.nested
            if epoch != self.epoch and last.done and not self.passes and not self.finished:
                if self.spans_epochs or self.first.done <= self._stride:
                    self.epoch_length = last.done - self.epoch_began_at
                self.epoch_began_at, self.spans_epochs = last.done, True
            self._stride = mark.done - last.done
        elif mark.done < last.done:
            self.first = mark  # resumed from an earlier checkpoint
        self._proofs += 2 * mark.trains
        self.moves += mark.done != last.done
        self.moves_alone += mark.done != last.done
        self.mark, self.epoch, self._losses = mark, epoch, losses
