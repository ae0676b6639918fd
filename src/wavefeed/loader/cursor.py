"""The position, and every rule about where a loop begins."""

from collections.abc import Callable

from wavefeed.errors import Error, whole_number
from wavefeed.plan.order import Position


class Cursor:
    """A position that moves only when a batch is yielded, or when it is told to.

    A loop resumes where the last one stopped. A loop that takes a single batch is a **look**, and the next loop begins
    with that batch again. Of several looks in a row, that holds for the first alone.
    """

    def __init__(self, position: Position) -> None:
        self.position = position
        self.jumps = 0
        """How often it was told to move. An iterator that began before a jump must not continue after it."""
        self._restart: Position | None = None
        """Where the next loop begins, if not at the position."""
        self._look: object | None = None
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
        """Count the first batch of a loop, which may prove to be a look."""
        is_first_look, loaded = self._look is None, self._loaded
        self.count(reached, last=last)
        self._look = loop
        if is_first_look:
            self._restart, self._loaded = start, loaded

    def count(self, reached: Position, *, last: bool) -> None:
        """Count a batch. The last one moves to the next epoch, because trainers that know `len` ask for no more."""
        self.position = self._after_epoch(reached.epoch) if last else reached
        self._restart = self._restart_after(reached)
        self._look = self._loaded = None
        if last:
            self._finished_epoch = reached.epoch

    def confirm(self, loop: object, reached: Position) -> None:
        """Note that a loop is no look."""
        if self._look is loop:
            self._restart = self._restart_after(reached)
            self._look = self._loaded = None

    def followed(self, reached: Position) -> Position:
        """Return where a loop continues that has come to `reached`. Loops over an epoch keep to themselves."""
        return reached

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop begin at the top of `epoch`, or at a position in it that has just been loaded."""
        if whole_number("epoch", epoch, least=0) == self.position.epoch == self.start().epoch:
            self._restart = self._loaded or Position(int(epoch), 0)
            self._look = None
        elif self._loaded and self._loaded.epoch == epoch:
            self.load(self._loaded)
        else:
            self.load(Position(int(epoch), 0))

    def load(self, position: Position) -> None:
        self.position = self._loaded = position
        self._restart = self._look = None
        self.jumps += 1

    def check_no_jump_since(self, jumps: int) -> None:
        if jumps != self.jumps:
            raise Error("set_epoch or load_state_dict moved the loader under this iterator. Start a new loop over it.")

    def _after_epoch(self, epoch: int) -> Position:
        return Position(epoch + 1, 0)

    def _restart_after(self, reached: Position) -> Position | None:
        return None


class UnshuffledCursor(Cursor):
    """Every loop begins at the top, in the same epoch. The position counts epochs only for whoever sets them."""

    _is_told = False

    def expected_after(self, start: Position) -> Position | None:
        return super().expected_after(start) if self._is_told else Position(start.epoch, 0)

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._is_told = True

    def _after_epoch(self, epoch: int) -> Position:
        return Position(epoch + self._is_told, 0)

    def _restart_after(self, reached: Position) -> Position:
        return Position(reached.epoch, 0)


class EvaluationCursor(UnshuffledCursor):
    """Every loop is the same, whatever epoch a trainer is in."""

    def set_epoch(self, epoch: int) -> None:
        pass


class StreamCursor(Cursor):
    """A stream has no epochs. All loops share the one position, which has the weights too."""

    def expected_after(self, start: Position) -> None:
        return None

    def start_after(self, epoch: int) -> None:
        return None

    def count(self, reached: Position, *, last: bool) -> None:
        super().count(reached, last=False)

    def followed(self, reached: Position) -> Position:
        return self.start()

    def set_epoch(self, epoch: int) -> None:
        """Trainers call this whatever the loader, so it does nothing."""
        whole_number("epoch", epoch, least=0)

    def change(self, changed: Callable[[Position], Position]) -> None:
        """Apply new weights to the position, and to the one before a look."""
        self.position, self._restart = changed(self.position), self._restart and changed(self._restart)
