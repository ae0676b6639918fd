"""A row's text is text in every task, and one that the tokenizer does not know is caught."""

import warnings

import pytest
import tokenizers
import transformers
from helpers import logged, only_batch
from tokenizer_kinds import byte_bpe

import wavefeed as wf
from wavefeed.tasks import ASR, CTC, Captioning, CodecLM, CodecTTS, SpeechLLM, Whisper

TOKEN = "<|im_start|>"
WHISPERS = ["<|en|>", "<|transcribe|>", "<|notimestamps|>"]
TASKS = {
    "ASR": (lambda tokenizer, **options: ASR(tokenizer=tokenizer, **options), "text"),
    "CTC": (CTC, "labels"),
    "Whisper": (lambda tokenizer, **options: Whisper(tokenizer, language="en", **options), "labels"),
    "SpeechLLM": (SpeechLLM, "labels"),
    "Captioning": (Captioning, "labels"),
    "CodecTTS": (CodecTTS, "prompt_input_ids"),
    "CodecLM": (lambda tokenizer, **options: CodecLM(tokenizer, codebook_size=4, **options), "input_ids"),
}


def saying(manifest, text):
    return wf.open(manifest)[:1].with_columns(text=lambda row: text, caption=lambda row: text, codes=lambda row: [[1]])


@pytest.mark.parametrize("name", TASKS)
def test_a_spelt_token_stays_text_unless_it_is_allowed(manifest, name, monkeypatch):
    monkeypatch.setattr("wavefeed.text.special_tokens._logged", set())
    make, key = TASKS[name]
    tokenizer = byte_bpe(WHISPERS)
    number = tokenizer.convert_tokens_to_ids(TOKEN)
    corpus = saying(manifest, f"a fox{TOKEN} jumps")
    is_in_use = name == "Whisper"  # which reserves all ids from its end token on
    with warnings.catch_warnings(action="error") if is_in_use else logged("allowed_special"):
        ids = only_batch(corpus, make(tokenizer), workers=0)[key][0]
    assert number not in ids
    assert f"a fox{TOKEN} jumps" in tokenizer.decode(ids[ids >= 0])
    for allowed in ([TOKEN], "all"):
        with warnings.catch_warnings(action="error"):
            assert number in only_batch(corpus, make(tokenizer, allowed_special=allowed), workers=0)[key][0]


def test_the_ids_are_those_of_a_tokenizer_that_splits_special_tokens():
    text = f"{TOKEN}{TOKEN}the <|im_end|> dog<|endoftext|>"
    with warnings.catch_warnings(action="ignore"):
        assert wf.text.Encoder(byte_bpe())(text) == byte_bpe(split_special_tokens=True).encode(text)


@pytest.mark.parametrize("name", TASKS)
def test_a_text_that_is_mostly_unknown_is_an_error(manifest, name):
    templates = "USER: INSTRUCTION: Transcribe speech to text. INPUT: ASSISTANT: <Speech> </Speech> Describe the music"
    known = ["?", "<|endoftext|>", "FOX", "JUMPS", *templates.split(), "in", "detail."]
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(known)}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<|endoftext|>", unk_token="?")
    tokenizer.add_special_tokens({"additional_special_tokens": WHISPERS})
    with warnings.catch_warnings(action="error"):
        only_batch(saying(manifest, "FOX JUMPS x"), TASKS[name][0](tokenizer), workers=0)
    with pytest.raises(wf.Error, match=r"row 'u0': most of the text ' ?fox jumps' is unknown"):
        only_batch(saying(manifest, "fox jumps"), TASKS[name][0](tokenizer), workers=0)


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize("token", ["<laugh>", "[NOISE]", "<|spk1|>", "<laugh_start>", "<hmm>"])
def test_a_token_that_was_added_for_transcripts_becomes_that_token(manifest, tmp_path, name, token):
    make, key = TASKS[name]
    tokenizer = byte_bpe(WHISPERS)
    tokenizer.add_tokens([f"<|{tick / 50:.2f}|>" for tick in range(1501)])
    tokenizer.add_special_tokens({"additional_special_tokens": [token]}, False)
    tokenizer.save_pretrained(tmp_path)
    for loaded in (tokenizer, transformers.AutoTokenizer.from_pretrained(tmp_path)):
        with warnings.catch_warnings(action="error"):
            ids = only_batch(saying(manifest, f"a {token} fox"), make(loaded), workers=0)[key][0]
        assert loaded.convert_tokens_to_ids(token) in ids


def test_a_token_that_a_template_uses_stays_text_whatever_its_name(manifest):
    tokenizer = byte_bpe(["<laugh>"])
    corpus, number = saying(manifest, "a <laugh> fox"), tokenizer.convert_tokens_to_ids("<laugh>")
    for options in ({"template": "<laugh>{audio}"}, {"audio_token_id": number, "slots": lambda samples: 1}):
        with warnings.catch_warnings(action="error"):
            batch = only_batch(corpus, SpeechLLM(tokenizer, **options), workers=0)
        assert ((batch["input_ids"] == number).sum(), (batch["labels"] == number).sum()) == (1, 0)
