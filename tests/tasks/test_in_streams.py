"""Each of our tasks gives a row the same values in a stream as in an epoch, also on the path of large corpora."""

from pathlib import Path

import pytest
import transformers
from helpers import Numbers, assert_same_batches, make_corpus, output_of, start_script
from processors import processor_of
from task_inputs import caption_corpus, codes_corpus, write_pairs

import wavefeed as wf
from wavefeed import tasks
from wavefeed.tables import view

pytestmark = pytest.mark.filterwarnings("ignore")


def speech(folder):
    return wf.open(make_corpus(folder, [0.3, 0.5, 0.4]))


def letters():
    return wf.text.CharTokenizer(["<unk>", *"abc "])


CASES = {
    "ASR": lambda folder: (speech(folder), tasks.ASR(tokenizer=letters(), features=wf.features.Fbank())),
    "CTC": lambda folder: (speech(folder).with_columns(text=None), tasks.CTC(transformers.Wav2Vec2FeatureExtractor())),
    "Whisper": lambda folder: (
        speech(folder),
        tasks.Whisper(transformers.AutoProcessor.from_pretrained("openai/whisper-tiny"), language="en"),
    ),
    "SpeechLLM": lambda folder: (
        speech(folder),
        tasks.SpeechLLM(letters(), features=wf.features.Fbank(), eos_id=1, pack=400),
    ),
    "Chat": lambda folder: (speech(folder), tasks.Chat(processor_of("qwen2_audio"))),
    "Preference": lambda folder: (
        speech(folder).with_columns(chosen="ab", rejected="c"),
        tasks.Preference(tasks.Chat(processor_of("qwen2_audio"), prompt="Listen.")),
    ),
    "Processor": lambda folder: (speech(folder), tasks.Processor(processor_of("moonshine"))),
    "CodecAudio": lambda folder: (speech(folder), tasks.CodecAudio(rate=8000)),
    "SpeechToSpeech": lambda folder: (wf.open(write_pairs(folder)), tasks.SpeechToSpeech()),
    "Captioning": lambda folder: (
        caption_corpus(folder, {"caption": "7 8"}, {"caption": "9"}),
        tasks.Captioning(Numbers(), feature_folder=folder),
    ),
    "CodecTTS": lambda folder: (codes_corpus(folder), tasks.CodecTTS(Numbers(), codebooks=3, eos_id=1024, bos_id=1025)),
    "CodecLM": lambda folder: (
        codes_corpus(folder).with_columns(speaker="one"),
        tasks.CodecLM(Numbers(), first_code_id=100, codebook_size=50, voice_prompt=True),
    ),
}


def test_these_are_all_our_tasks():
    assert set(CASES) == set(tasks.__all__)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.system] * (name == "Whisper")) for name in CASES]
)
def test_a_task_in_a_stream(name, tmp_path, monkeypatch):
    corpus, task = CASES[name](tmp_path)
    budget = {"batch_rows": 1} | (
        {"batch_tokens": 2000} if name in ("ASR", "Chat", "Captioning", "CodecTTS", "CodecLM") else {}
    )
    small = wf.Loader(corpus, task, steps=12, workers=0, **budget)
    batches = list(small)
    assert {key for batch in batches for key in batch.ids} == {row.id for row in corpus}
    assert small.heaviest()
    for batch in batches:
        alone = corpus if name == "CodecLM" else corpus.select(batch.ids)
        epoch = list(wf.Loader(alone, task, workers=0, **budget))
        same_rows = [own for own in epoch if own.ids == batch.ids]
        assert batch.num_targets == (same_rows or epoch)[0].num_targets
        if same_rows and name != "SpeechToSpeech":  # whose batches hold the rows' places
            assert_same_batches([batch], same_rows)

    monkeypatch.setattr(view, "_LARGE_ROWS", 0)
    large = wf.Loader(corpus, task, steps=12, workers=0, **budget)
    assert [batch.ids for batch in large] == [batch.ids for batch in batches]
    assert large.state_dict() == small.state_dict()


@pytest.mark.system
def test_our_tasks_have_one_fingerprint_in_all_processes(tmp_path):
    """Or each start of a large stream would find the costs again."""
    source = """
        import sys, tempfile, warnings
        from pathlib import Path
        sys.path[:0] = sys.argv[1:]
        from test_in_streams import CASES
        from wavefeed.fingerprints.fingerprint import fingerprint

        warnings.simplefilter("ignore")
        for name in sorted(CASES.keys() - {"Captioning"}):  # which holds its folder's path
            with tempfile.TemporaryDirectory() as folder:
                print(name, *fingerprint(CASES[name](Path(folder))[1]))
    """
    folders = Path(__file__).parents[0], Path(__file__).parents[1]
    processes = [start_script(tmp_path, source, *folders) for _ in range(2)]
    first, second = map(output_of, processes)
    assert first == second
    assert first.count("None") == len(CASES) - 1
