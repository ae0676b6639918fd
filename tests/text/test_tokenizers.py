"""Token lists, seg dicts and Hugging Face's tokenizers."""

import json

import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from helpers import make_corpus, only_batch

import wavefeed as wf
from wavefeed.text import CharTokenizer


@pytest.fixture
def two(tmp_path):
    return wf.open(make_corpus(tmp_path, [0.5, 0.25]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tokens.txt", "<unk>\n \n你\n1\n"),
        ("tokens.txt", "\ufeff<unk>\r\n<space>\r\n你\r\n1\r\n\r\n"),
        ("units.txt", "1 3\n<unk> 0\n▁ 1\n你\t2\n"),
        ("tokens.json", json.dumps(["<unk>", " ", "你", "1"])),
        ("vocab.json", json.dumps({"1": 3, "<unk>": 0, " ": 1, "你": 2})),
    ],
)
def test_token_lists(tmp_path, name, content):
    (tmp_path / name).write_text(content, newline="")
    tokenizer = CharTokenizer(tmp_path / name)
    assert (tokenizer.encode("你 1?"), len(tokenizer)) == ([2, 1, 3, 0], 4)
    assert tokenizer.decode(torch.tensor([2, 1, 3, -1])) == "你 1"


def test_characters_that_the_list_lacks(two):
    assert CharTokenizer(["a", "|"]).encode("a a") == [0, 0]
    assert CharTokenizer(["a", "|"], space="|").encode("a a") == [0, 1, 0]
    with pytest.raises(wf.Error, match="row 'u1': the token list has neither 'b' nor '<unk>'"):
        only_batch(two, wf.tasks.ASR(tokenizer=CharTokenizer(["a", "c"])))
    with pytest.raises(wf.Error, match="'a' twice"):
        CharTokenizer(["a", "b", "a"])


def test_a_seg_dict(tmp_path):
    (tmp_path / "seg_dict").write_text("data\tda@@ ta\n你 你\n好 好\n")
    tokenizer = CharTokenizer(["<unk>", "da@@", "ta", "你", "好"], seg_dict=tmp_path / "seg_dict")
    assert tokenizer.encode("你好吗 Data is ?!") == [3, 4, 0, 1, 2, 0, 0, 0]
    assert tokenizer.decode([3, 1, 2]) == "你 data"


def test_published_token_files(samples):
    resources = samples / "wenet/test/resources"
    corpus = wf.open(resources / "dataset/data.list", root=samples / "wenet")
    characters = CharTokenizer(resources / "paraformer.words.txt")
    assert characters.decode(only_batch(corpus[:1], wf.tasks.ASR(tokenizer=characters))["text"][0]) == corpus[0]["text"]
    model = str(resources / "librispeech.train_960_unigram5000.bpemodel")
    pieces = sentencepiece.SentencePieceProcessor(model_file=model, add_bos=True, add_eos=True)
    for workers in (0, 1):
        ids = only_batch(corpus[1:], wf.tasks.ASR(tokenizer=pieces), workers=workers)["text"][0].tolist()
        assert ids == pieces.encode(corpus[1]["text"])[1:-1]


def test_hugging_face_tokenizers_add_and_cut_nothing(two):
    bare = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<s>": 0, "</s>": 1, "ab": 2, "c": 3}, unk_token="<s>"))
    bare.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    bare.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=bare, model_max_length=1)
    assert wrapped.encode("c") == [0, 3, 1]
    bare.enable_padding(length=9)
    for tokenizer, workers in [(bare, 0), (wrapped, 0), (wrapped, 1)]:
        assert only_batch(two, wf.tasks.ASR(tokenizer=tokenizer), workers=workers)["text"].tolist() == [[3, -1], [2, 3]]


def test_a_tokenizer_of_nemo_works_as_it_is(tmp_path):
    class OfNeMo:
        def text_to_ids(self, text):
            return [len(word) for word in text.split()]

    corpus = wf.open(make_corpus(tmp_path, [0.5])).with_columns(text="a long word")
    assert only_batch(corpus, wf.tasks.ASR(tokenizer=OfNeMo()), workers=0)["text"].tolist() == [[1, 4, 4]]
