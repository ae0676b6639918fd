"""The position, and every rule about epochs and resuming."""

from wavefeed.errors import Error, whole_number
from wavefeed.plan.order import Position


class Cursor:
    """A position that moves only when a batch is handed out, or when it is told to."""

    def __init__(self) -> None:
        self.position = Position(0, 0)
        self.jumps = 0
        """How often it was told to move. An iterator that began before a jump must not go on after it."""
        self._loaded = False
        self._finished_epoch: int | None = None

    def start(self) -> Position:
        """Where a new iterator begins: at a loaded position if one is waiting, or else at the top of the epoch."""
        return self.position if self._loaded else Position(self.position.epoch, 0)

    def expected_after(self, start: Position) -> Position | None:
        """Where the loop after one from `start` will probably begin.

        That is the next epoch, unless this loop repeats the epoch that was just finished, as validation often does.
        """
        repeats = start.epoch == self._finished_epoch and start.consumed == 0
        return start if repeats else Position(start.epoch + 1, 0)

    def followed(self, own: Position) -> Position:
        """Where an iterator goes on that has come to `own`. Each of an epoch's keeps to itself."""
        return own

    def hand_out(self, reached: Position, *, last: bool) -> None:
        """Count a batch. The last one moves to the next epoch, because trainers that know `len` ask for no more."""
        self.position = Position(reached.epoch + 1, 0) if last else reached
        self._loaded = False
        if last:
            self._finished_epoch = reached.epoch

    def set_epoch(self, epoch: int) -> None:
        """Go to the top of `epoch`, unless that is the current one."""
        if whole_number("epoch", epoch, least=0) != self.position.epoch:
            self.load(Position(int(epoch), 0))

    def load(self, position: Position) -> None:
        self.position = position
        self._loaded = True
        self.jumps += 1

    def check_no_jump_since(self, jumps: int) -> None:
        if jumps != self.jumps:
            raise Error("set_epoch or load_state_dict moved the loader under this iterator. Start a new loop over it.")


class StreamCursor(Cursor):
    """A stream has no epochs to begin again. Every loop goes on from the one position, which has the weights too."""

    def __init__(self, start: Position) -> None:
        super().__init__()
        self.position = start

    def start(self) -> Position:
        return self.position

    def expected_after(self, start: Position) -> None:
        return None

    def followed(self, own: Position) -> Position:
        return self.position

    def hand_out(self, reached: Position, *, last: bool) -> None:
        self.position = reached

    def set_epoch(self, epoch: int) -> None:
        """Trainers call this whatever the loader, so it does nothing."""
        whole_number("epoch", epoch, least=0)
