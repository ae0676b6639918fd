import io
import json
import shutil
import warnings
from functools import partial

import kaldi_native_io
import numpy as np
import pytest
import soundfile
import webdataset
from command import run_in_process
from helpers import (
    Numbers,
    assert_same_batches,
    logged,
    make_corpus,
    matrix_bytes,
    noise,
    only_batch,
    run_tool,
    write_ark,
    write_jsonl,
    write_shards,
)

import wavefeed as wf
from wavefeed.tasks import ASR, SpeechLLM, SpeechToSpeech

pack = partial(wf.pack, workers=0)


@pytest.fixture
def awkward(tmp_path):
    """Rows of each kind that needs its own treatment."""
    folder = tmp_path / "my data"
    folder.mkdir()
    soundfile.write(folder / "a.wav", noise(1), 16_000)
    soundfile.write(folder / "it's.flac", noise(2, 8000), 8000)
    soundfile.write(folder / "deep.wav", noise(1) * np.float32(0.777), 16_000, "PCM_24")
    soundfile.write(folder / "two.wav", noise(1, channels=2), 16_000)
    soundfile.write(folder / "c.mp3", noise(1), 16_000)
    rows = [
        {"id": "plain", "audio": "a.wav", "speaker": "p", "language": "de", "meta": {"n": [1]}},
        {"id": "../dots.and/slashes", "audio": "it's.flac"},
        {"id": "with space", "audio": "it's.flac", "offset": 0.5, "duration": 1.0},
        {"id": "same", "audio": "deep.wav", "offset": 0.25},
        {"id": "same", "audio": "two.wav", "channel": 1},
        {"id": "stereo", "audio": "two.wav"},
        {"id": "é" * 200, "audio": "c.mp3"},
        {"id": "pipe", "audio": "sox a.wav -t wav -r 8000 - |"},
    ]
    return wf.open(write_jsonl(folder / "m.jsonl", [row | {"text": f'="é {n}'} for n, row in enumerate(rows)]))


def assert_same_audio(these, those, atol=0):
    for this, that in zip(these, those, strict=True):
        assert (this["text"], this.duration) == (that["text"], pytest.approx(that.duration, abs=1e-4))
        np.testing.assert_allclose(this.audio(), that.audio(), rtol=0, atol=atol)


def test_packed_rows_are_the_same_rows_without_their_source(awkward, tmp_path):
    packed = pack(awkward, tmp_path / "out", shard_rows=3)
    assert_same_audio(packed[:-1], awkward[:-1])
    assert_same_audio(packed[-1:], awkward[-1:], atol=2**-23)
    assert [row.id for row in packed] == [row.id for row in awkward]
    assert (packed[0]["meta"], packed[0]["speaker"]) == ({"n": [1]}, "p")
    expected = only_batch(packed, ASR())
    shutil.rmtree(tmp_path / "my data")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert_same_batches([only_batch(wf.open(moved), ASR())], [expected])
    assert_same_audio(wf.open(moved / "*.tar"), wf.open(moved))


def test_webdataset_and_tar_read_the_shards(awkward, tmp_path):
    pack(awkward, tmp_path / "out", shard_rows=3)
    samples = list(webdataset.WebDataset(str(tmp_path / "out/shard-{000000..000002}.tar"), shardshuffle=False))
    assert [sample["txt"].decode() for sample in samples] == [row["text"] for row in awkward]
    assert [json.loads(sample["json"])["id"] for sample in samples] == [row.id for row in awkward]
    assert (samples[0]["__key__"], samples[0]["wav"]) == ("plain", (tmp_path / "my data/a.wav").read_bytes())
    assert samples[6]["mp3"] == (tmp_path / "my data/c.mp3").read_bytes()
    assert (soundfile.read(io.BytesIO(samples[2]["flac"]))[0] == noise(2, 8000)[4000:12_000]).all()
    assert b"/" not in run_tool("tar", "tf", tmp_path / "out/shard-000000.tar")


@pytest.mark.parametrize(("codec", "minimum"), [(None, 80), ("wav", 80), ("opus", 15), ("mp3", 15)])
def test_resampling_and_encoding(tmp_path, codec, minimum):
    soundfile.write(tmp_path / "a.flac", 0.5 * np.sin(2 * np.pi * 300 * np.arange(88_200) / 44_100), 44_100)
    options = ["--codec", codec] if codec else []
    assert run_in_process("pack", tmp_path / "a.flac", tmp_path / "out", "--rate", 16_000, *options).returncode == 0
    (sample,) = webdataset.WebDataset(str(tmp_path / "out/shard-000000.tar"), shardshuffle=False)
    assert soundfile.info(io.BytesIO(sample[codec or "flac"])).samplerate == 16_000
    error = wf.open(tmp_path / "out")[0].audio() - 0.5 * np.sin(2 * np.pi * 300 * np.arange(32_000) / 16_000)
    assert 10 * np.log10(0.125 / np.mean(error[500:-500] ** 2)) > minimum


def test_a_segment_that_is_its_whole_file_is_copied(tmp_path):
    soundfile.write(tmp_path / "a.mp3", noise(1.004), 16_000)
    rows = [{"audio": "a.mp3", "offset": 0, "duration": seconds, "channel": 0, "text": ""} for seconds in (1.0, 0.9)]
    corpus = wf.open(write_jsonl(tmp_path / "m.jsonl", rows))
    assert_same_audio(pack(corpus, tmp_path / "out"), corpus, atol=2**-23)
    whole, part = webdataset.WebDataset(str(tmp_path / "out/shard-000000.tar"), shardshuffle=False)
    assert (whole["mp3"], "flac" in part) == ((tmp_path / "a.mp3").read_bytes(), True)


def test_parquet_is_packed_and_shards_are_read_in_windows(tmp_path):
    write_shards(manifest := make_corpus(tmp_path / "data", [0.2] * 12), 5)
    packed = pack(wf.open(tmp_path / "data/parquet"), tmp_path / "out")
    assert_same_audio(packed, wf.open(manifest))
    assert packed.view.tables[0].origin.summary.group_bytes


def test_every_file_that_a_row_names_goes_along(tmp_path):
    data = make_corpus(tmp_path / "data", [0.2, 0.3]).parent
    np.save(data / "speaker.npy", np.arange(512.0))
    clips = "<|startofspeech|>!1.wav<|endofspeech|> 5 <|startofspeech|>!0.wav<|endofspeech|>"
    (matrix,) = write_ark(data / "f.ark", {"a": matrix_bytes(noise(0.01).reshape(2, 80))}).values()
    cases = [
        (
            {"audio": "0.wav", "target_audio": "1.wav", "speaker_embedding": "speaker.npy"},
            SpeechToSpeech(layout="huggingface"),
        ),
        (
            {"messages": [{"role": "user", "content": clips}, {"role": "assistant", "content": "7"}]},
            SpeechLLM(Numbers()),
        ),
        ({"audio": matrix}, ASR(features=wf.features.Fbank(lfr=(3, 2)))),
    ]
    corpora = [
        (wf.open(write_jsonl(data / f"{n}.jsonl", [row | {"id": "a"}])), task) for n, (row, task) in enumerate(cases)
    ]
    corpora.append((wf.prepare(wf.open(data / "train.jsonl"), "fbank", data / "fbank", workers=0), ASR()))
    expected = [only_batch(corpus, task) for corpus, task in corpora]
    packed = [(pack(corpus, tmp_path / str(n)), task) for n, (corpus, task) in enumerate(corpora)]
    shutil.rmtree(data)
    assert_same_batches([only_batch(corpus, task) for corpus, task in packed], expected)


def test_a_rerun_mends_only_the_shard_that_had_a_failure(tmp_path):
    corpus, out = wf.open(make_corpus(tmp_path / "data", [0.2] * 9)), tmp_path / "out"
    whole = (clip := tmp_path / "data/4.wav").read_bytes()
    clip.write_bytes(whole[:999])
    with pytest.warns(UserWarning, match="left out: 1"):
        assert len(pack(corpus, out, shard_rows=3, on_error="skip")) == 8
    assert "truncated" in json.loads((out / "failed.jsonl").read_text())["cause"]
    times = [path.stat().st_mtime_ns for path in sorted(out.glob("*.tar"))]
    clip.write_bytes(whole)
    assert_same_audio(pack(corpus, out, shard_rows=3), corpus)
    assert [path.stat().st_mtime_ns in times for path in sorted(out.glob("*.tar"))] == [True, False, True]
    for other, options in [(corpus, {"rate": 8000}), (corpus, {"shard_rows": 4}), (corpus.with_columns(text="x"), {})]:
        with pytest.raises(ValueError, match=r"other (settings|rows)"):
            pack(other, out, **({"shard_rows": 3} | options))


@pytest.mark.parametrize(
    ("to", "name"),
    [("nemo", "manifest.json"), ("funasr", "data.jsonl"), ("kaldi", "wav.scp"), ("lhotse", "cuts.jsonl.gz")],
)
@pytest.mark.parametrize("options", [{}, {"codec": "flac"}])
def test_an_export_opens_as_the_same_rows(awkward, tmp_path, to, name, options):
    with warnings.catch_warnings(action="ignore"):
        assert_same_audio(pack(awkward, tmp_path / "out", to=to, **options), awkward, atol=2**-15)
    exported = sorted(wf.open(tmp_path / "out" / name), key=lambda row: row["text"])
    assert_same_audio(exported, awkward, atol=2**-15)
    assert exported[0].id == ("p!plain" if to == "kaldi" else "plain")  # where ids must sort by speaker
    assert bool(options) != (str(tmp_path / "my data/a.wav") == exported[0]["audio"])


def test_lhotse_validates_and_loads_its_export(awkward, tmp_path):
    import lhotse

    with logged("given a number: 1"):
        pack(awkward, tmp_path / "out", to="lhotse")
    cuts = lhotse.CutSet.from_file(tmp_path / "out/cuts.jsonl.gz").to_eager()
    lhotse.validate(cuts, read_data=True)
    for cut, row in zip(cuts, awkward, strict=True):
        assert cut.supervisions[0].text == row["text"]
        np.testing.assert_allclose(cut.load_audio()[0], row.audio(), atol=2**-15)
    assert (cuts[0].supervisions[0].speaker, cuts[0].supervisions[0].meta) == ("p", {"n": [1]})


def test_kaldis_own_reader_takes_its_export(awkward, tmp_path):
    run_tool("flac", "--version")
    whole = awkward.select([0, 1, 5, 6])
    pack(whole, tmp_path / "out", to="kaldi")
    assert not (tmp_path / "out/segments").exists()
    with kaldi_native_io.SequentialWaveReader(f"scp,s:{tmp_path / 'out/wav.scp'}") as reader:
        waves = {key: wave.data.numpy()[0] / 32768 for key, wave in reader}
    assert list(waves) == sorted(row.id for row in whole)
    for row in whole:
        np.testing.assert_allclose(waves[row.id], row.audio(), atol=2**-15)


def test_funasr_and_nemo_get_their_own_keys(awkward, tmp_path):
    from funasr.datasets.audio_datasets.index_ds import IndexDSJsonlRankFull

    for to in ("funasr", "nemo"):
        assert run_in_process("pack", tmp_path / "my data/m.jsonl", tmp_path / to, "--to", to).returncode == 0
    item = IndexDSJsonlRankFull(str(tmp_path / "funasr/data.jsonl"))[2]
    assert (item["target"], item["source_len"], soundfile.info(item["source"]).duration) == ('="é 2', 100, 1)
    line = json.loads((tmp_path / "nemo/manifest.json").read_text().splitlines()[2])
    assert {key: value for key, value in line.items() if not key.startswith("wavefeed:")} == {
        "audio_filepath": str(tmp_path / "my data/it's.flac"),
        "duration": 1,
        "offset": 0.5,
        "text": '="é 2',
        "id": "with space",
    }


@pytest.mark.parametrize(("first", "second"), [(None, "mono"), ("mono", None)])
def test_a_rerun_with_other_channels_is_an_error(tmp_path, first, second):
    soundfile.write(tmp_path / "a.wav", np.full((800, 2), [0.1, 0.3]), 8_000)
    corpus = wf.open([{"audio": str(tmp_path / "a.wav")}])
    wf.pack(corpus, tmp_path / "out", codec="flac", channel=first, workers=0)
    with pytest.raises(wf.Error, match=f"channel was {first!r} and is {second!r}"):
        wf.pack(corpus, tmp_path / "out", codec="flac", channel=second, workers=0)
