"""Counting word by word gives exactly the length of the whole text's ids."""

import pickle
from functools import cache

import pytest
import tokenizers
import transformers
from helpers import only_batch
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizer_kinds import KINDS, SENTENCES, byte_bpe, tokenizer_of

import wavefeed as wf
from wavefeed.text.word_counts import splits_at_spaces

PARTS = [
    " ",
    " ",
    " ",
    " ",
    "\n",
    "\u00a0",
    "the",
    "fox",
    "a",
    "'s",
    "12",
    ".",
    "É",
    "\u0301",
    "狗",
    "<|im_end|>",
    "<x>",
]


def trained(pre_tokenizer, normalizer=None, added=()):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.normalizer = normalizer
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=["?"], show_progress=False)
    tokenizer.train_from_iterator([*SENTENCES, "the fox  a fox"], trainer)
    tokenizer.add_tokens(list(added))
    return tokenizer


def like_qwen2():
    backend = transformers.Qwen2Tokenizer().backend_tokenizer
    return trained(backend.pre_tokenizer, backend.normalizer, ["<x>"])


_pre = tokenizers.pre_tokenizers
BY_WORDS = {
    "gpt2": lambda: byte_bpe().backend_tokenizer,
    "qwen2": like_qwen2,
    "metaspace": lambda: trained(_pre.Metaspace(prepend_scheme="first"), added=["<x>"]),
    "bert": lambda: trained(_pre.BertPreTokenizer(), tokenizers.normalizers.BertNormalizer()),
}
WHOLE = {
    "no cuts": lambda: trained(_pre.Metaspace(split=False)),
    "cuts after spaces": lambda: trained(_pre.Split(" ", "merged_with_previous")),
    "prepends": lambda: trained(_pre.ByteLevel(), tokenizers.normalizers.Prepend("a")),
    "a phrase is a token": lambda: trained(_pre.ByteLevel(), added=["a fox"]),
    "a token takes spaces": lambda: trained(_pre.ByteLevel(), added=[tokenizers.AddedToken("<x>", rstrip=True)]),
}


@cache
def pair_of(kind):
    backend = (BY_WORDS | WHOLE)[kind]()
    return backend, pickle.loads(pickle.dumps(wf.text.Encoder(backend, allowed_special="all")))


@pytest.mark.parametrize("kind", BY_WORDS | WHOLE)
@settings(max_examples=150)
@given(parts=st.lists(st.sampled_from(PARTS), max_size=12))
def test_the_count_is_the_length_of_the_ids(kind, parts):
    backend, encoder = pair_of(kind)
    for text in ("".join(parts), " ".join(part for part in parts if part.strip())):
        assert encoder.count(text) == len(backend.encode(text, add_special_tokens=False))


@pytest.mark.parametrize("kind", BY_WORDS | WHOLE)
def test_which_tokenizers_are_counted_by_words(kind):
    assert splits_at_spaces(pair_of(kind)[0]) == (kind in BY_WORDS)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("generate", [False, True])
def test_a_speech_llms_budget_is_exact_for_any_answer(manifest, kind, generate):
    answers = ["the quick fox", " a fox ", "\nfox\n\n", "a <b> c", "two  spaces", "fox"]
    corpus = wf.open(manifest)[:6].with_columns(text=lambda row: answers[row.index])
    task = wf.tasks.SpeechLLM(tokenizer_of(kind), slots=lambda _: 3, generate=generate)
    assert task.costs(corpus)[1]().tolist() == only_batch(corpus, task)["attention_mask"].sum(1).tolist()
