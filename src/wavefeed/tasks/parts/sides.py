"""A table of preference pairs as two tables of ordinary rows: one with the chosen answers, one with the rejected."""

import weakref
from dataclasses import dataclass
from typing import Any

from wavefeed.manifests import conversations
from wavefeed.manifests.conversations.answers import with_answer
from wavefeed.tables.column import ABSENT, Column, Derived, Either
from wavefeed.tables.field import Field
from wavefeed.tables.prepared import CODES, length_column
from wavefeed.tables.table import Table

SIDES = ("chosen", "rejected")
REJECTED = ("rejected", "rejected_response", "rejected_messages", "rejected_audios", "rejected_codes", "rejected_text")
"""The columns that can hold the rejected side. A pair needs one of them."""
_REPLACED = ("response", "audios", "text", CODES, length_column(CODES))
_sides_by_table = weakref.WeakKeyDictionary[Table, tuple[Table, Table]]()


def sides_of(table: Table) -> tuple[Table, Table]:
    if table not in _sides_by_table:
        _sides_by_table[table] = _side(table, SIDES[0]), _side(table, SIDES[1])
    return _sides_by_table[table]


def _side(table: Table, side: str) -> Table:
    def field(name: str) -> Field | None:
        return table.fields[table.names[name]] if name in table.names else None

    def with_fallback(name: str, new: Field) -> Field:
        """Return the field `new`, with the values of the column `name` in the rows where `new` has none."""
        old = field(name)
        return new._replace(column=Either(new.column, old.column) if old else new.column, aliases=())

    changes: dict[str, Field | None] = {
        name: with_fallback(name, new) for name in _REPLACED if (new := field(f"{side}_{name}"))
    }
    answers = [new.column for name in (f"{side}_messages", f"{side}_response", side) if (new := field(name))]
    if turns := [name for name in conversations.TURN_COLUMNS if name in table.names]:
        answer: Column = ABSENT
        for column in answers:
            answer = Either(answer, column)
        changes |= {name: table.fields[name]._replace(column=_Answered(table.column(name), answer)) for name in turns}
    if (answer_field := field(side)) and CODES not in changes:
        changes["chosen"] = with_fallback("chosen", answer_field)
        changes |= {name: None for name in ("output", "completion") if name in table.names}
        if not (turns or "instruction" in table.names or "text" in changes):
            changes["text"] = with_fallback("text", Field(_Texts(answer_field.column)))
    elif CODES in changes:  # "chosen" and "rejected" may then name the audio that the codes came from
        changes |= {name: None for name in SIDES if name in table.names}
    return table.with_fields(changes)


@dataclass(frozen=True, eq=False)
class _Answered(Derived, Column):
    messages: Column
    answers: Column

    def at(self, number: int) -> Any:
        return with_answer(self.messages.at(number), self.answers.at(number))


@dataclass(frozen=True, eq=False)
class _Texts(Derived, Column):
    answers: Column

    def at(self, number: int) -> str | None:
        value = self.answers.at(number)
        return value if isinstance(value, str) else None
