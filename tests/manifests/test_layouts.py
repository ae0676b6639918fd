"""The public corpora, each by an imitation of it."""

import warnings

import imitations
import pytest
from helpers import Draws, logged, only_batch, write_jsonl
from imitations import CORPORA, TEXTS, assert_rows, assert_same_samples, sound, write
from tokenizer_kinds import byte_bpe

import wavefeed as wf

# GigaSpeech and WenetSpeech are known as utterances, so a warning says that `segments` gives those.
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*(Giga|Wenet)Speech.json. its rows are whole")
DOUBTS = {"unread_transcripts", "doubtful_text", "unused_times", "times_not_in_seconds", "file_in_several_rows"}
WITH_RECIPES = (
    "Emilia LibriTTS VoxCeleb GigaSpeech WenetSpeech TED-LIUM MuST-C MLS VCTK AISHELL-1 SPGISpeech FLEURS VoxPopuli"
)


@pytest.fixture
def top(tmp_path_factory):
    return tmp_path_factory.mktemp("corpus")


@pytest.mark.parametrize("name", CORPORA)
def test_it_opens_rightly_with_no_option_and_no_warning(top, name):
    imitation = CORPORA[name](top)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*segments that overlap an unannotated")
        corpus = assert_rows(wf.open(imitation.path), imitation)
    checked = wf.check(corpus)
    assert checked.ok, checked.findings
    assert DOUBTS.isdisjoint(finding.kind for finding in checked.findings)


@pytest.mark.system
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*WITH_RECIPES.split(), "Speech Commands", "People's Speech"])
def test_the_rows_are_those_of_lhotses_recipe(top, tmp_path, monkeypatch, name):
    import lhotse.recipes.emilia
    import lhotse.recipes.must_c

    imitation = CORPORA[name](top)
    corpus = wf.open(imitation.path)
    monkeypatch.setattr(lhotse.audio.backend, "CURRENT_AUDIO_BACKEND", lhotse.audio.backend.LibsndfileBackend())
    made = imitation.recipe(lhotse.recipes, tmp_path)
    recordings = {own.id: own for own in made["recordings"]}
    theirs = sorted(made["supervisions"], key=lambda part: (part.recording_id, part.start))
    for row, part in zip(corpus.segments() if imitation.segmented else corpus, theirs, strict=True):
        assert ("".join(row.get("text", "").split()), row.get("speaker")) == (
            "".join((part.text or "").split()),
            part.speaker,
        )
        assert_same_samples(row, recordings[part.recording_id].load_audio(0, part.start, part.duration)[0])


@pytest.mark.parametrize(("name", "labels"), [("MLS", "transcripts.txt"), ("MuST-C", "en-de/data/dev/txt/dev.yaml")])
def test_the_file_of_labels_opens_too(top, name, labels):
    imitation = CORPORA[name](top)
    assert_rows(wf.open(imitation.path / labels), imitation)


@pytest.mark.parametrize(
    ("name", "split", "rows"), [("MLS", "test", 6), ("AISHELL-1", "train", 6), ("SPGISpeech", "train", 4)]
)
def test_the_top_folder_has_all_splits_and_one_can_be_chosen(top, name, split, rows):
    imitation = CORPORA[name](top)
    assert len(wf.open(top)) == rows
    assert_rows(wf.open(top, split=split), imitation)
    with pytest.raises(wf.Error, match=f"no split 'other'. Pass one of .*'{split}'"):
        wf.open(top, split="other")


def test_a_split_chooses_among_manifests_and_is_never_ignored(top):
    for split in ("train", "dev"):
        write_jsonl(top / f"{split}.jsonl", [{"id": split}])
    assert wf.open(top, split="dev")[0].id == "dev"
    with pytest.raises(wf.Error, match="no column or file for the split 'dev'"):
        wf.open(top / "train.jsonl", split="dev")


def test_what_is_left_out_is_counted_and_the_old_rows_can_be_had(top):
    imitation = imitations.vctk(top)
    sound(top / "wav48_silence_trimmed/p315/p315_001_mic1.flac", 3)
    old = wf.open(top, layouts=False, columns={"text": None})
    state = wf.Loader(old, Draws(), batch_rows=1).state_dict()
    with logged(r"clips without text are left out: 1, such as .*p315.*layouts=False"):
        corpus = assert_rows(wf.open(top), imitation)
    assert [row.id for row in corpus] == [row.id for row in old[:2]]
    with pytest.raises(wf.Error, match=r"rows was 3 and is 2.*allow_changes=True"):
        wf.Loader(corpus, Draws(), batch_rows=1).load_state_dict(state)


def test_an_edit_of_the_labels_is_seen_and_lines_without_audio_are_an_error(top):
    path = imitations.mls(top).path
    wf.open(path)
    write(path / "transcripts.txt", "10_20_000000\tedited", "11_20_000000\tb", "12_20_000000\tno audio")
    with pytest.raises(wf.Error, match=r"labels whose audio is not there, such as 12_20_000000.*on_error=\"skip\""):
        wf.open(path)
    with pytest.warns(UserWarning, match="labels whose audio is not there are left out: 1, such as 12_20_000000"):
        assert wf.open(path, on_error="skip")[0]["text"] == "edited"


def test_texts_that_are_not_line_for_line_are_refused(top):
    imitations.must_c(top)
    write(top / "en-de/data/dev/txt/dev.de", "erstens")
    with pytest.raises(wf.Error, match=r"dev\.de: it has 1 lines for 2 segments"):
        wf.open(top)


def test_audio_that_is_found_by_name_may_be_elsewhere_or_lacking(top, tmp_path):
    imitation = imitations.audiocaps(top)
    (top / "val").rename(tmp_path / "clips")
    with logged("audio files are not found.*root="):
        wf.open(imitation.path)
    assert_rows(wf.open(imitation.path, root=tmp_path), imitation)
    write(imitation.path, imitation.path.read_text(), "5,removed,0,gone from the web")
    with logged("rows whose audio is not found are left out: 1, such as removed"):
        assert_rows(wf.open(imitation.path, root=tmp_path), imitation)


def test_rows_that_nemo_would_skip_are_left_out_and_counted(top):
    marks = ["", "wrong language", 0, 1, None, False]
    path = write_jsonl(top / "m.json", [{"id": str(n), "_skipme": mark} for n, mark in enumerate(marks)])
    with logged("marked _skipme are left out: 2, such as line 2"):
        assert [row.id for row in wf.open(path)] == ["0", "2", "4", "5"]
    assert len(wf.open(path, layouts=False)) == 6


@pytest.mark.parametrize(
    ("lines", "text", "speaker"),
    [
        ([f"a{n}.wav|Sentence number {n}.|{7000 + n % 120}" for n in range(180)], "Sentence number 0.", "7000"),
        (["a.wav|One.|3", "b.wav|Two.|n/a"], "One.", "3"),
        (["a.wav|Hello.|3"], "Hello.", "3"),
        (["a|1|one", "b|2|two"], "one", None),
        (["a|Dr. Who|doctor", "b|No. 5|five"], "doctor", None),
        (["a|ni3 hao3|你好"], "你好", None),
    ],
)
def test_a_speaker_is_told_from_a_text(top, lines, text, speaker):
    row = wf.open(write(top / "list.txt", *lines))[0]
    assert (row["text"], row.get("speaker")) == (text, speaker)


def test_a_header_between_bars_is_never_a_row(top):
    corpus = wf.open(write(top / "t.csv", "clip|size|transcript", f"a.wav|1|{TEXTS[0]}"), columns={"audio": "clip"})
    assert [row["text"] for row in corpus] == [row["text"] for row in wf.open(top / "t.csv")] == TEXTS[:1]


@pytest.mark.parametrize("name", ["SpeechBrain, $data_root", "fairseq"])
def test_paths_stay_as_typed_and_segments_in_samples_can_be_packed(top, tmp_path, name):
    imitation = CORPORA[name](top)
    corpus = wf.open(imitation.path, root=top)
    assert corpus[0].get("wav", corpus[0]["audio"]) in imitation.path.read_text()
    for kind in (None, "nemo"):
        assert_rows(wf.pack(corpus, tmp_path / str(kind), to=kind, workers=0), imitation)


def test_the_tasks_language_stands_in_for_one_that_the_model_lacks(top):
    tokenizer = byte_bpe([f"<|{name}|>" for name in ("en", "transcribe", "notimestamps")])
    batch = only_batch(
        wf.open(imitations.common_voice(top).path), wf.tasks.Whisper(tokenizer, language="en"), workers=0
    )
    assert tokenizer.decode(batch["labels"][0, 0]) == "<|en|>"


@pytest.mark.parametrize("name", ["GigaSpeech", "WenetSpeech"])
def test_a_list_of_whole_recordings_opens_with_no_warning(top, name):
    imitation = CORPORA[name](top)
    with warnings.catch_warnings(action="error"):
        assert_rows(wf.open(imitation.path), imitation)
        assert_rows(wf.open(imitation.path, columns={"segments": "segments"}), imitation)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize("name", CORPORA)
def test_it_is_the_same_after_saving(top, tmp_path, name, suffix):
    imitation = CORPORA[name](top)
    corpus = wf.open(imitation.path)
    corpus.save(tmp_path / f"saved{suffix}")
    saved = wf.open(tmp_path / f"saved{suffix}")
    if "original_target" in saved.columns:  # as `target`, a class would be taken for the text
        saved = saved.with_columns(target=lambda row: row["original_target"])
    saved = assert_rows(saved, imitation)
    assert [row.id for row in saved] == [row.id for row in (corpus.segments() if imitation.segmented else corpus)]
