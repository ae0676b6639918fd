"""The position, and every rule about where a loop begins."""

from collections.abc import Callable

from wavefeed.errors import Error, whole_number
from wavefeed.plan.order import Position


class Cursor:
    """A position that moves only when a batch is yielded, or through `set_epoch` or `load`.

    A loop resumes where the last one stopped. A loop that takes a single batch is a **peek**, and the next loop begins
    with that batch again. Of several peeks in a row, only the first is repeated.
    """

    def __init__(self, position: Position) -> None:
        self.position = position
        self.jumps = 0
        """The number of moves by `set_epoch` or `load`. An iterator that began before a jump must not continue."""
        self._restart: Position | None = None
        """Where the next loop begins, if not at the position."""
        self._peek: object | None = None
        """The latest loop, while it has taken only one batch."""
        self._loaded: Position | None = None
        self._finished_epoch: int | None = None

    def start(self) -> Position:
        """Return where a new loop begins."""
        return self._restart or self.position

    def expected_after(self, start: Position) -> Position | None:
        """Return where the loop after one from `start` will probably begin."""
        repeats = start.epoch == self._finished_epoch and start.consumed == 0
        return start if repeats else Position(start.epoch + 1, 0)

    def start_after(self, epoch: int) -> Position | None:
        """Return where a loop begins after one that has finished `epoch`, unless the cursor is moved."""
        return self._after_epoch(epoch)

    def count_first(self, loop: object, start: Position, reached: Position, *, last: bool) -> None:
        """Count the first batch of a loop, which may turn out to be a peek."""
        is_first_peek, loaded = self._peek is None, self._loaded
        self.count(reached, last=last)
        self._peek = loop
        if is_first_peek:
            self._restart, self._loaded = start, loaded

    def count(self, reached: Position, *, last: bool) -> None:
        """Count a batch. The last batch moves to the next epoch, because trainers that know `len` ask for no more."""
        self.position = self._after_epoch(reached.epoch) if last else reached
        self._restart = self._restart_after(reached)
        self._peek = self._loaded = None
        if last:
            self._finished_epoch = reached.epoch

    def confirm(self, loop: object, reached: Position) -> None:
        """Record that a loop is not a peek."""
        if self._peek is loop:
            self._restart = self._restart_after(reached)
            self._peek = self._loaded = None

    def followed(self, reached: Position) -> Position:
        """Return where a loop continues after `reached`. Loops over an epoch do not affect each other."""
        return reached

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop start at the beginning of `epoch`, or at a position in it that has just been loaded."""
        if whole_number("epoch", epoch, minimum=0) == self.position.epoch == self.start().epoch:
            self._restart = self._loaded or Position(int(epoch), 0)
            self._peek = None
        elif self._loaded and self._loaded.epoch == epoch:
            self.load(self._loaded)
        else:
            self.load(Position(int(epoch), 0))

    def load(self, position: Position) -> None:
        self.position = self._loaded = position
        self._restart = self._peek = None
        self.jumps += 1

    def check_no_jump_since(self, jumps: int) -> None:
        if jumps != self.jumps:
            raise Error(
                "set_epoch or load_state_dict moved the loader while this iterator was in use. "
                "Start a new loop over the loader."
            )

    def _after_epoch(self, epoch: int) -> Position:
        return Position(epoch + 1, 0)

    def _restart_after(self, reached: Position) -> Position | None:
        return None


class UnshuffledCursor(Cursor):
    """A cursor whose every loop starts at the beginning of the same epoch. Epochs advance only after a `set_epoch`."""

    _epoch_was_set = False

    def expected_after(self, start: Position) -> Position | None:
        return super().expected_after(start) if self._epoch_was_set else Position(start.epoch, 0)

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._epoch_was_set = True

    def _after_epoch(self, epoch: int) -> Position:
        return Position(epoch + self._epoch_was_set, 0)

    def _restart_after(self, reached: Position) -> Position:
        return Position(reached.epoch, 0)


class EvaluationCursor(UnshuffledCursor):
    """A cursor whose loops are all the same, whatever epoch a trainer is in."""

    def set_epoch(self, epoch: int) -> None:
        pass


class StreamCursor(Cursor):
    """The cursor of a stream, which has no epochs. All loops share one position, which also holds the weights."""

    def expected_after(self, start: Position) -> None:
        return None

    def start_after(self, epoch: int) -> None:
        return None

    def count(self, reached: Position, *, last: bool) -> None:
        super().count(reached, last=False)

    def followed(self, reached: Position) -> Position:
        return self.start()

    def set_epoch(self, epoch: int) -> None:
        """Do nothing. Trainers call this on every loader."""
        whole_number("epoch", epoch, minimum=0)

    def change(self, changed: Callable[[Position], Position]) -> None:
        """Apply new weights to the position, and to the position before a peek."""
        self.position, self._restart = changed(self.position), self._restart and changed(self._restart)
