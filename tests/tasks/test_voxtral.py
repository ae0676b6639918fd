"""`Chat` with Mistral's tokenizer, on a vocabulary of bytes with Voxtral's control tokens and settings."""

import base64
import json

import pytest
import torch
import transformers as hf
from helpers import make_corpus, only_batch, write_jsonl
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from processors import assert_as_processor

import wavefeed as wf
from wavefeed.tasks import Chat


@pytest.fixture(scope="module")
def processor(tmp_path_factory):
    special = [token["token_str"].value for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    special += [*(f"<SPECIAL_{n}>" for n in range(20, 24)), "[AUDIO]", "[BEGIN_AUDIO]", "[TRANSCRIBE]"]
    spectrogram = {"num_mel_bins": 128, "hop_length": 160, "window_size": 400}
    settings = {
        "config": {
            "pattern": r" ?\S+|\s+",
            "version": "v7",
            "default_vocab_size": 296,
            "default_num_special_tokens": 40,
        },
        "vocab": [
            {"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode(), "token_str": None} for n in range(256)
        ],
        "special_tokens": [{"rank": n, "token_str": token, "is_control": True} for n, token in enumerate(special)],
        "audio": {
            "sampling_rate": 16_000,
            "frame_rate": 12.5,
            "audio_encoding_config": spectrogram,
            "chunk_length_s": 30.0,
        },
    }
    path = tmp_path_factory.mktemp("voxtral") / "tekken.json"
    path.write_text(json.dumps(settings))
    return hf.VoxtralProcessor(hf.WhisperFeatureExtractor(feature_size=128), hf.MistralCommonBackend(path))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return wf.open(make_corpus(tmp_path_factory.mktemp("data"), [0.7, 31]))


def question(row, text):
    return {
        "role": "user",
        "content": [{"type": "audio", "path": str(row.path("audio"))}, {"type": "text", "text": text}],
    }


def test_prompts_are_the_processors(processor, corpus):
    task = Chat(processor, prompt="Who is it?", generate=True)
    theirs = processor.apply_chat_template([[question(row, "Who is it?")] for row in corpus])
    batch = only_batch(corpus, task, workers=0)
    assert_as_processor(batch, theirs)
    assert task.costs(corpus)[1]().tolist() == batch["attention_mask"].sum(1).tolist()


def test_answers_are_labelled_and_a_model_takes_the_batch(processor, corpus, tmp_path):
    answers = [{"role": "assistant", "content": text} for text in ("A wren. ", "[INST] is text")]
    turns = [question(corpus[0], "Who?"), answers[0], {"role": "user", "content": "Sure?"}]
    talks = wf.open(write_jsonl(tmp_path / "talks.jsonl", [{"messages": [*turns, answers[1]]}]))
    task = Chat(processor)
    batch = only_batch(talks, task, workers=0)
    prompt = processor.apply_chat_template(turns)["input_ids"][0]
    assert torch.equal(batch["input_ids"][0, : len(prompt)], prompt)
    assert processor.decode(batch["labels"][batch["labels"] >= 0]) == "A wren.</s>[INST] is text</s>"
    assert (batch["input_ids"] == 3).sum() == 2
    assert task.costs(corpus)[1]().tolist() == only_batch(corpus, task, workers=0)["attention_mask"].sum(1).tolist()
    sizes = {"hidden_size": 8, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = sizes | {"num_key_value_heads": 2, "vocab_size": 296}
    config = hf.VoxtralConfig(audio_config=sizes | {"num_mel_bins": 128}, text_config=text, audio_token_id=24)
    assert hf.VoxtralForConditionalGeneration(config)(**batch).loss.isfinite()
