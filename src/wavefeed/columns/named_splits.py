"""The splits that a corpus comes with, such as "train" and "test", in its column `split`."""

import json
from collections import defaultdict

import numpy as np

from wavefeed.columns.split import groups_by
from wavefeed.errors import SettingError
from wavefeed.manifests.splits import is_of_split, kind_of_split
from wavefeed.tables.view import View

SPLIT = "split"


def rows_of_split(view: View, split: str) -> View:
    """Return the rows whose split has this name, or else contains it as a word, as "train-clean-100" contains "train".

    If there is no column `split`, the names of the files must match the split.
    """
    if SPLIT not in view.columns:
        names = ([table.origin.name, *(file.name for file in table.origin.files)] for table in view.tables)
        if all(any(is_of_split(name, split) for name in table_names) for table_names in names):
            return view
        raise SettingError(f"{view.name}: it has no column or file for the split {split!r}. Remove split=.")
    groups = groups_by(view, SPLIT)
    values = [str(view.row(int(first))[SPLIT]) for first in np.unique(groups, return_index=True)[1]]
    is_chosen = np.array([value == split if split in values else is_of_split(value, split) for value in values], bool)
    if not is_chosen.any():
        raise SettingError(f"{view.name}: it has no split {split!r}. Pass one of {', '.join(map(repr, values))}.")
    return view.where(is_chosen[groups])


def check_no_held_out_rows(view: View) -> None:
    """Raise an error if one call of `open` gave both training rows and held-out rows, and the user has not chosen.

    A user who has dropped the test rows is assumed to want to train on the validation rows too.
    """
    openings = defaultdict(list)
    for table in view.tables if SPLIT in view.columns else ():
        openings[table.origin.opening].append(table)
    for opening, tables in openings.items():
        rows = view
        if len(openings) > 1:
            if all(table.column(SPLIT).is_constant and table.column(SPLIT).at(0) is None for table in tables):
                continue
            rows = view.where(view.gathered(lambda table, numbers: table.origin.opening == opening, bool))  # noqa: B023
        names = _splits_in(rows)
        kinds = set(map(kind_of_split, names))
        if "train" not in kinds or kinds.isdisjoint(["test", "validation"]):
            continue
        if "test" in kinds or "test" not in map(kind_of_split, _splits_in(View(tables))):
            train = next(name for name in names if kind_of_split(name) == "train")
            raise SettingError(
                f"{View(tables).name}: it has the splits {', '.join(map(repr, names))}, so a shuffled loader would "
                f"train on held-out rows. Choose one, as in wavefeed.open(..., split={train!r}), or filter the rows. "
                "To train on all of them, use corpus.with_columns(split=None)."
            )


def _splits_in(rows: View) -> list[str]:
    def find() -> list[str]:
        return sorted({name for block in rows.blocks() for name in block.codes(SPLIT)[1].to_pylist() if name})

    if not rows.is_large:
        return find()
    file = rows.cached(".json", [SPLIT], [SPLIT], lambda out: out.write(json.dumps(find()).encode()))
    return list(json.loads(file.read_bytes()))
