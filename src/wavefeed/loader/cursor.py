"""The position, and every rule about epochs and resuming."""

from dataclasses import dataclass

from wavefeed.errors import Error, whole_number


@dataclass(frozen=True)
class Position:
    epoch: int
    consumed: int
    """The rows of this epoch that have been handed out, on all ranks together."""


class Cursor:
    """Moves only when a batch is handed out, or when it is told to."""

    def __init__(self, rows: int) -> None:
        self.position = Position(0, 0)
        self.jumps = 0
        """How often it was told to move. An iterator that began before a jump must not go on after it."""
        self._rows, self._loaded = rows, False

    def start(self) -> Position:
        """Where a new iterator begins: at a loaded position if one is waiting, or else at the top of the epoch."""
        return self.position if self._loaded else Position(self.position.epoch, 0)

    def hand_out(self, reached: Position) -> None:
        """Count a batch. The last one moves to the next epoch, because trainers that know `len` ask for no more."""
        self.position = Position(reached.epoch + 1, 0) if reached.consumed == self._rows else reached
        self._loaded = False

    def set_epoch(self, epoch: int) -> None:
        """Go to the top of `epoch`, unless that is the current one."""
        if whole_number("epoch", epoch, least=0) != self.position.epoch:
            self.load(Position(int(epoch), 0))

    def load(self, position: Position) -> None:
        self.position, self._loaded = position, True
        self.jumps += 1

    def check_no_jump_since(self, jumps: int) -> None:
        if jumps != self.jumps:
            raise Error("set_epoch or load_state_dict moved the loader under this iterator. Start a new loop over it.")
