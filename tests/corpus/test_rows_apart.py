"""Rows are told apart, or kept together, by what they really are."""

import pytest
import soundfile
from helpers import Draws, ids_of, make_corpus, noise, write_jsonl

import wavefeed as wf


def test_results_join_back_where_ids_repeat(tmp_path):
    sets = {name: wf.open(make_corpus(tmp_path / name, [0.2, 0.3, 0.4])) for name in ("clean", "other")}
    corpus = wf.mix(sets)
    results = wf.Results()
    for batch in wf.Loader(corpus, Draws(), batch_rows=2, workers=0):
        results.add(batch, [f"{row['source']} {row.id}" for row in batch.rows])
    for rows in corpus, corpus[::-1], corpus[3:]:
        assert [row["result"] for row in rows.join(results)] == [f"{row['source']} {row.id}" for row in rows]


def test_a_function_for_prepare_gets_each_rows_position(manifest, tmp_path):
    corpus = wf.open(manifest)[::-8]
    prepared = wf.prepare(corpus, lambda row: {"position": row.index}, tmp_path / "out", shard_rows=2, workers=0)
    assert prepared.column("position").to_pylist() == [0, 1, 2, 3, 4]


@pytest.fixture
def talks(tmp_path):
    for name in "abcd":
        soundfile.write(tmp_path / f"{name}.wav", noise(3), 16_000)
    return wf.open(write_jsonl(tmp_path / "m.jsonl", [{"id": name, "audio": f"{name}.wav"} for name in "abcd"]))


SHARING = {
    "chunks that overlap": lambda talks, folder: talks.chunks(1, hop=0.5),
    "random chunks": lambda talks, folder: talks.chunks(1, random=True),
    "packed chunks": lambda talks, folder: wf.pack(talks.chunks(1, hop=0.5), folder / "out", workers=0),
    "recordings and their chunks": lambda talks, folder: talks + talks.chunks(1),
    "two captions": lambda talks, folder: talks + talks.with_columns(audio=lambda row: row.path("audio")),
    "conversations": lambda talks, folder: wf.open(
        [
            {
                "id": f"{row.id}{n}",
                "messages": [{"role": "user", "content": [{"type": "audio", "audio": row.path("audio")}]}],
            }
            for row in talks
            for n in range(3)
        ]
    ),
}


@pytest.mark.parametrize("name", SHARING)
def test_split_keeps_shared_audio_in_one_part(talks, tmp_path, name):
    corpus = SHARING[name](talks, tmp_path)
    for seed in range(4):
        train, dev = ({row.id[0] for row in part} for part in corpus.split([3, 1], seed=seed))
        assert (len(train), len(dev), train & dev) == (3, 1, set())


def test_split_divides_a_recording_whose_rows_do_not_overlap(talks):
    assert list(map(len, talks[:1].chunks(0.5).split([4, 2]))) == [4, 2]
    with pytest.raises(wf.Error, match="2 parts cannot be made of 1 groups of rows that share audio"):
        talks[:1].chunks(1, hop=0.5).split([4, 2])


def test_a_state_tells_urls_apart_by_their_queries_but_not_by_their_signatures():
    def loader(clips, signature):
        rows = [{"audio": f"http://127.0.0.1:9/get?clip={n}&signature={signature}", "duration": 1} for n in clips]
        return wf.Loader(wf.open(rows), Draws(), batch_rows=1, workers=0)

    first = loader([1, 2, 3], "old")
    taken = next(iter(first)).ids
    renewed = loader([1, 2, 3], "new")
    renewed.load_state_dict(first.state_dict())
    assert len({*taken, *ids_of(renewed)}) == 3
    with pytest.raises(wf.Error, match="ids or their order differ"):
        loader([3, 2, 1], "old").load_state_dict(first.state_dict())


def test_numbers_in_a_csv_compare_by_value(tmp_path):
    lines = ["id,audio,text,speaker,votes,snr,take,note", "007,a.wav,10,19,10,-2.5,01,1", "8,b.wav,9,103,9,NA,2,x"]
    (tmp_path / "m.csv").write_text("\n".join([*lines, "9,c.wav,1e5,2,,1e1,3,2"]))
    corpus = wf.open(tmp_path / "m.csv")
    assert [[row[name] for name in lines[0].split(",")] for row in corpus] == [
        ["007", "a.wav", "10", "19", 10, -2.5, "01", "1"],
        ["8", "b.wav", "9", "103", 9, None, "2", "x"],
        ["9", "c.wav", "1e5", "2", None, 10.0, "3", "2"],
    ]
    assert [row.id for row in corpus.sort("votes")] == ["8", "007", "9"]


def test_a_replaced_column_never_overwrites_an_earlier_one():
    corpus = wf.open([{"audio": "a.wav", "duration": 1, "source": "web", "original_source": "radio"}])
    row = wf.mix({"mine": corpus})[0]
    assert [row[name] for name in ("source", "original_source", "original_original_source")] == ["mine", "radio", "web"]
