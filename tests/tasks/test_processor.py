import copy
import pickle

import pytest
import soundfile
import torch
import transformers
from helpers import assert_same_batches, make_corpus, noise, only_batch
from processors import assert_as_processor, processor_of
from tokenizer_kinds import byte_bpe

import wavefeed as wf
from wavefeed.demo.files import MANIFEST
from wavefeed.tasks import Processor

RECOGNISERS = ["parakeet_ctc", "parakeet_tdt", "w2v_bert", "moonshine", "speech2text"]
ON_THE_KERNEL = ["parakeet_ctc", "w2v_bert", "speech2text"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Speech over a faint hiss, which fills the bands that MP3 leaves empty. Those would hold only rounding."""
    folder = tmp_path_factory.mktemp("speech")
    for row in wf.open(MANIFEST)[:5]:
        speech = row.audio(16_000)
        soundfile.write(folder / f"{row.index}.wav", speech + noise(len(speech) / 16_000) / 100, 16_000)
        (folder / f"{row.index}.txt").write_text("the quick fox"[: 3 + 2 * row.index].strip())
    return wf.open(folder)


def by_processor(processor, corpus, **options):
    clips = [row.audio(16_000) for row in corpus]
    return processor(audio=clips, sampling_rate=16_000, padding=True, return_tensors="pt", **options)


def padded(rows, value):
    return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=value)


@pytest.mark.parametrize("kind", RECOGNISERS)
def test_the_audio_keys_are_the_processors(corpus, tmp_path, kind):
    processor = processor_of(kind)
    task = Processor(processor)
    odd_and_even = wf.open(make_corpus(tmp_path, [0.5, 0.51, 0.5199, 0.53]))
    for rows in (corpus, odd_and_even[:1], odd_and_even[:2], odd_and_even[:3], odd_and_even):
        assert_as_processor(only_batch(rows.with_columns(text=None), task), by_processor(processor, rows))


@pytest.mark.parametrize("kind", ON_THE_KERNEL)
def test_ljspeech_gives_the_processors_features(samples, kind):
    processor = processor_of(kind)
    rows = wf.open(samples / "ljspeech/metadata_wav.csv").with_columns(text=None)
    assert_as_processor(only_batch(rows, Processor(processor)), by_processor(processor, rows))


@pytest.mark.parametrize("kind", ["parakeet_ctc", "parakeet_tdt"])
def test_parakeets_labels_are_the_processors(corpus, kind):
    processor = processor_of(kind)
    batch = only_batch(corpus, Processor(processor))
    assert_as_processor(batch, by_processor(processor, corpus, text=[row.text() for row in corpus]))
    assert batch.num_targets == len(corpus)


def test_rnnt_labels_are_padded_with_the_blank(corpus):
    processor = processor_of("parakeet_tdt")
    rows = [processor.tokenizer.encode(row.text()) for row in corpus]
    batch = only_batch(corpus, Processor(processor, loss="rnnt"))
    assert torch.equal(batch["labels"], padded(rows, processor.blank_token_id))
    assert batch.num_targets == sum(map(len, rows))


def test_ctc_labels_are_padded_with_minus_100_and_count_rows(corpus):
    processor = processor_of("w2v_bert")
    batch = only_batch(corpus, Processor(processor))
    assert torch.equal(batch["labels"], padded([processor.tokenizer.encode(row.text()) for row in corpus], -100))
    assert batch.num_targets == len(corpus)


@pytest.mark.parametrize(("kind", "end"), [("moonshine", "</s>"), ("speech2text", "<|endoftext|>")])
def test_a_decoders_labels_have_no_start_token_and_one_end_token(corpus, kind, end):
    processor = processor_of(kind)
    task = Processor(processor)
    batch = only_batch(corpus, task)
    rows = [labels[labels != -100].tolist() for labels in batch["labels"]]
    assert list(map(processor.tokenizer.decode, rows)) == [row.text() + end for row in corpus]
    assert batch.num_targets == sum(map(len, rows))
    assert task.costs(corpus)[1]().tolist() == list(map(len, rows))


@pytest.mark.parametrize("kind", ON_THE_KERNEL)
def test_the_kernel_stands_in_for_the_extractor_in_workers_and_with_features_on(corpus, kind, monkeypatch):
    processor = processor_of(kind)
    task = Processor(processor)
    batch = only_batch(corpus, task, workers=0)
    assert_same_batches([only_batch(corpus, pickle.loads(pickle.dumps(task)), workers=1)], [batch])
    assert_as_processor(only_batch(corpus, task, features_on="cpu", workers=0), batch)
    monkeypatch.setattr(type(processor.feature_extractor), "__call__", None)
    assert_same_batches([only_batch(corpus, task, workers=0)], [batch])


def test_an_extractor_with_other_settings_is_called_itself(corpus):
    processor = copy.deepcopy(processor_of("parakeet_ctc"))
    processor.feature_extractor.preemphasis = 0.5
    batch = only_batch(corpus.with_columns(text=None), Processor(processor))
    assert_as_processor(batch, by_processor(processor, corpus))


def test_csm_gets_its_processors_batch(corpus):
    processor = processor_of("csm")
    conversations = [
        [
            {
                "role": "0",
                "content": [{"type": "text", "text": row.text()}, {"type": "audio", "audio": row.audio(24_000)}],
            }
        ]
        for row in corpus
    ]
    options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
    theirs = processor.apply_chat_template(conversations, **options, processor_kwargs={"output_labels": True})
    assert_as_processor(only_batch(corpus, Processor(processor)), theirs)


def test_what_csm_draws_follows_the_loaders_seed_alone(corpus):
    task = Processor(processor_of("csm"), options={"depth_decoder_labels_ratio": 0.5})
    state = torch.get_rng_state()
    first, again, other = (only_batch(corpus, task, seed=seed, workers=0)["labels"] for seed in (1, 1, 2))
    assert (torch.equal(first, again), torch.equal(first, other)) == (True, False)
    assert torch.equal(torch.get_rng_state(), state)


def test_dia_gets_its_processors_batch(corpus):
    processor = processor_of("dia")
    rows = corpus[:2]
    texts = [row.text() for row in rows]
    theirs = processor(text=texts, audio=[row.audio(44_100) for row in rows], generation=False, output_labels=True)
    assert_as_processor(only_batch(rows, Processor(processor), workers=0), theirs)


def test_a_transcript_that_the_tokenizer_does_not_know_is_caught(corpus):
    with pytest.raises(wf.Error, match="unknown to the tokenizer"):
        only_batch(corpus.with_columns(text=lambda row: "LOUD WORDS"), Processor(processor_of("w2v_bert")), workers=0)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("qwen2_audio", {}, "tasks.Chat"),
        ("w2v_bert", {"loss": "tdt"}, "loss"),
        ("w2v_bert", {"eos_id": 2}, "model with a decoder"),
        ("w2v_bert", {"loss": "decoder"}, "no end token"),
        ("csm", {"loss": "ctc"}, "for recognisers"),
    ],
)
def test_wrong_settings(kind, options, message):
    with pytest.raises(ValueError, match=message):
        Processor(processor_of(kind), **options)


def test_a_contrastive_models_processor_is_an_error():
    processor = transformers.ClapProcessor(transformers.ClapFeatureExtractor(), byte_bpe())
    with pytest.raises(wf.Error, match="ClapProcessor is for a contrastive model"):
        Processor(processor)
