"""The published whisper-tiny, and OpenAI's own tokenizer, on a talk with subtitles."""

import numpy as np
import pytest
import soundfile
import torch
import transformers
from helpers import only_batch, word_error_rate

import wavefeed as wf

NAME = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def processor():
    return transformers.WhisperProcessor.from_pretrained(NAME)


@pytest.fixture
def model():
    return transformers.WhisperForConditionalGeneration.from_pretrained(NAME).eval()


@pytest.fixture(scope="module")
def talks(samples, tmp_path_factory):
    """A folder with LJSpeech's clips as one recording, between pauses, and its SRT file."""
    folder = tmp_path_factory.mktemp("talks")
    pause = np.zeros(9600, np.float32)
    pieces = []
    cues = []
    for number, row in enumerate(wf.open(samples / "ljspeech"), 1):
        start = (sum(map(len, pieces)) + len(pause)) / 16_000
        pieces += [pause, row.audio(16_000)]
        times = (f"00:{time // 60:02.0f}:{time % 60:06.3f}".replace(".", ",") for time in (start, start + row.duration))
        cues.append(f"{number}\n{' --> '.join(times)}\n{row['text']}\n")
    soundfile.write(folder / "talk.flac", np.concatenate([*pieces, pause]), 16_000)
    (folder / "talk.srt").write_text("\n".join(cues))
    return folder


def test_the_sequences_are_those_of_openais_tokenizer(talks, processor):
    from whisper.tokenizer import get_tokenizer

    theirs = get_tokenizer(multilingual=True, language="en", task="transcribe")
    task = wf.tasks.Whisper(processor, language="en-US", timestamps=True, context=True)
    windows = wf.open(talks).windows(20)
    previous = ""
    for place, row in enumerate(windows):
        wanted = [theirs.sot_prev, *theirs.encode(previous)[-223:]] if previous else []
        wanted += theirs.sot_sequence
        for segment in row["segments"]:
            start, end = (theirs.timestamp_begin + int(segment[key] * 50 + 0.5) for key in ("start", "end"))
            wanted += [start, *theirs.encode(f" {segment['text']}"), end]
        batch = only_batch(windows[place : place + 1], task, workers=0)
        assert batch["decoder_input_ids"][0].tolist() == wanted
        assert batch["labels"][0, -1] == theirs.eot
        previous += f" {row['text']}"
    silent = only_batch(windows[:1].with_columns(text="", segments=lambda row: []), task, workers=0)
    assert silent["labels"].tolist() == [[theirs.no_speech, theirs.eot]]


@pytest.mark.slow
def test_the_model_agrees_with_our_times_and_learns_from_them(talks, processor, model):
    corpus = wf.open(talks).windows(30)
    task = wf.tasks.Whisper(processor, language="en", timestamps=True)
    batch = only_batch(corpus, task, workers=0)
    is_time = batch["labels"] > processor.tokenizer.convert_tokens_to_ids("<|notimestamps|>")

    def loss_on_times(moved_seconds):
        labels = (batch["labels"] + is_time * moved_seconds * 50).clamp(max=model.config.vocab_size - 1)
        with torch.no_grad():
            logits = model(input_features=batch["input_features"], labels=labels).logits
        return torch.nn.functional.cross_entropy(logits[is_time], labels[is_time]).item()

    right, moved = loss_on_times(0), loss_on_times(2)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)
    losses = []
    for _ in range(5):
        loss = model(**batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"on times: {right:.2f}, moved {moved:.2f}, tuned {loss_on_times(0):.2f}; in all: {losses}")
    assert right < 0.7 * moved
    assert losses[-1] < 0.7 * losses[0]
    assert loss_on_times(0) < right


@pytest.mark.slow
def test_long_form_generation_hears_the_whole_talk(talks, processor, model):
    corpus = wf.open(talks)
    assert corpus[0].duration > 50
    batch = only_batch(corpus, wf.tasks.Whisper(processor, long_form=True), workers=0)
    heard = processor.batch_decode(model.generate(**batch, language="en", return_timestamps=True), True)
    error_rate = word_error_rate([" ".join(row["text"] for row in corpus.segments())], heard)
    print(f"long-form error rate: {error_rate:.1%}")
    assert error_rate < 0.12
