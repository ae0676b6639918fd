"""Folders that the release prepared or packed still open, and their jobs still continue."""

import json
import os

import pytest

from . import folders
from .recordings import assert_same, recorded

LONG_AGO = 1_000_000_000

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # such as that a folder has lost rows


@pytest.mark.parametrize("name", recorded("folders"))
def test_a_folder_opens_whole(tmp_path, name):
    contents = folders.contents(folders.copy_of(name, tmp_path))
    if name == "prepared-codes":  # the release also counted the delay's padding: one BOS and one EOS in each row
        for batch in contents["batches"]:
            batch["targets"] += 2 * len(batch["ids"])
    assert_same(contents, recorded("folders")[name]["contents"])


@pytest.mark.parametrize("name", recorded("folders"))
def test_a_state_over_a_folder_continues(tmp_path, name):
    folder = folders.copy_of(name, tmp_path)
    expected = recorded("folders")[name]
    assert folders.rest_of_epoch(folder, expected["state"]) == expected["rest"]
    assert folders.saved_state(folder) == expected["state"]


def interrupt(folder):
    """Leave a finished folder as a kill after its first shard would have."""
    for file in [*folder.glob("*000001.tar"), folder / "receipts/000001.json", *folder.glob("*.jsonl")]:
        file.unlink()
    state = json.loads((folder / "wavefeed.json").read_text())
    begun = {key: state[key] for key in ("version", "job", "settings", "corpus")}
    (folder / "wavefeed.json").write_text(json.dumps(begun | {"finished": False}))


@pytest.mark.parametrize("interrupted", [False, True], ids=["finished", "interrupted"])
@pytest.mark.parametrize("name", recorded("reruns"))
def test_a_rerun_does_no_work_again(tmp_path, name, interrupted):
    folder = folders.copy_of(name, tmp_path)
    if interrupted:
        interrupt(folder)
    done = list(folder.glob("*.tar"))
    for shard in done:
        os.utime(shard, (LONG_AGO, LONG_AGO))

    with folders.source_in_memory() as corpus:
        result = folders.MEMORY_JOBS[name](corpus, folder)

    assert [shard.stat().st_mtime for shard in done] == [LONG_AGO] * (1 if interrupted else 2)
    assert len(list(folder.glob("*.tar"))) == 2
    assert_same(folders.stored_values(result), recorded("reruns")[name])
