"""URLs in an index: the ids that are made of them, and who may read them."""

import os
import stat

import pytest
from helpers import Draws, write_jsonl

import wavefeed as wf
from wavefeed.manifests.chunk import CHUNK_ROWS

HOST = "http://127.0.0.1:9"  # nothing is fetched


def corpus_of(*paths):
    return wf.open([{"audio": f"{HOST}/{path}", "duration": 1.0} for path in paths])


def ids_of(*paths):
    return [row.id.removeprefix(f"{HOST}/") for row in corpus_of(*paths)]


def test_clips_that_differ_only_in_their_query_get_different_ids_that_give_nothing_away():
    ids = ids_of("clip?number=1&key=s3cr3t", "clip?number=2&key=s3cr3t", "clip", "other.wav?download=true")
    assert len(set(ids)) == 4
    assert "s3cr3t" not in "".join(ids)
    assert ids[2:] == ["clip", "other.wav"]


def test_a_renewed_signature_changes_no_id():
    def signed(signature):
        return ids_of(*(f"clip?n={n}&X-Amz-Date={signature}&X-Amz-Signature={signature}{n}" for n in range(2)))

    assert signed("old") == signed("new")
    assert ids_of("a.wav?sig=1&se=2", "a.wav?sig=3&se=4") == ["a.wav", "a.wav"]


def test_namesakes_are_found_however_far_apart_they_are():
    ids = ids_of("clip?n=1", *(f"{n}.wav?dl=1" for n in range(CHUNK_ROWS)), "clip?n=2")
    assert (len(set(ids)), ids[1]) == (len(ids), "0.wav")


def test_a_state_of_the_first_release_still_loads_for_such_rows():
    """That release named these rows as if they had no query."""
    saved = wf.Loader(corpus_of("clip", "clip"), Draws(), batch_rows=1).state_dict()
    loader = wf.Loader(corpus_of("clip?n=1", "clip?n=2"), Draws(), batch_rows=1)
    loader.load_state_dict(saved)
    assert loader.state_dict() == saved


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize(
    ("values", "mode"),
    [
        ({"audio": f"{HOST}/a.wav"}, 0o644),
        ({"audio": f"{HOST}/a.wav?sig=x"}, 0o600),
        ({"audio": "http://anna:x@127.0.0.1:9/a.wav"}, 0o600),
        ({"audio": "a.wav", "others": [{"at": f"{HOST}/a.wav?sig=x"}]}, 0o600),
    ],
)
def test_only_its_owner_may_read_what_holds_a_secret(tmp_path, cache, values, mode):
    wf.open(write_jsonl(tmp_path / "m.jsonl", [{"id": "a"} | values]))
    (index,) = cache.rglob("*.arrow")
    wf.open(write_jsonl(tmp_path / "ids.jsonl", [{"id": "a"}])).join([{"id": "a"} | values])
    (joined,) = cache.rglob("*.columns")
    assert [stat.S_IMODE(file.stat().st_mode) for file in (index, joined)] == [mode, mode]


def test_another_user_of_a_shared_cache_gets_an_index_of_their_own(tmp_path, cache, monkeypatch):
    path = write_jsonl(tmp_path / "m.jsonl", [{"audio": f"{HOST}/a.wav?sig=x"}])
    wf.open(path)
    (first,) = cache.rglob("*.arrow")
    first.write_bytes(b"not for this user")
    monkeypatch.setattr(os, "access", lambda file, mode: file != first)
    assert wf.open(path)[0]["audio"] == f"{HOST}/a.wav?sig=x"
