"""The drop-ins for FUTGA's captioning data."""

from functools import partial

import numpy as np
import pytest
from helpers import Numbers, assert_equal
from task_inputs import BPE, LINES, META, TIMED, caption_corpus, stored
from tokenizer_kinds import tokenizer_of

import wavefeed as wf
from wavefeed.compat import futga


@pytest.fixture
def make(tmp_path):
    return partial(caption_corpus, tmp_path)


def test_compat_preprocess():
    tokenizer, rest = tokenizer_of(BPE), "</Speech> Describe the music in detail.\nASSISTANT:\n"
    for result, caption in [
        (futga.preprocess("a <SpeechHere> dog", tokenizer, None), "a <SpeechHere> dog"),
        (futga.preprocess_v1(LINES, tokenizer, META), TIMED),
    ]:
        (left, right), (left_labels, right_labels) = result["input_ids"], result["labels"]
        assert_equal(left, tokenizer.encode("USER: <Speech>"))
        assert_equal(right, tokenizer.encode(rest + caption))
        assert_equal(left_labels, [futga.IGNORE_INDEX] * len(left))
        assert tokenizer.decode(right[right_labels != -100]) == caption
    merged = futga.preprocess("quick fox", tokenizer, None, prompt_pattern="<SpeechHere>the ")["labels"][1]
    assert tokenizer.decode(merged[merged != -100]) == " quick fox"
    assert len(futga.preprocess("dog " * 3000, tokenizer, None)["labels"][1]) == futga.MAX_LENGTH


def test_compat_data_module(make, tmp_path):
    make({"caption": ["3", "4 4"]}, {"caption": "5"}, {"caption": "5", "id": "../c0"})
    module = futga.make_supervised_data_module(
        Numbers(), futga.DataArguments(str(tmp_path / "data.json"), str(tmp_path))
    )
    dataset = module["train_dataset"]
    batch = module["data_collator"]([dataset[0], dataset[1]])
    assert (len(dataset), module["eval_dataset"], list(batch)) == (
        3,
        None,
        ["input_ids", "labels", "speeches", "audios"],
    )
    assert [audio.shape for audio in batch["audios"]] == [(1, 5, 3), (1, 4, 3)]
    np.testing.assert_array_equal(batch["speeches"][0], stored(5)["speech"], strict=True)
    assert {len(dataset[0]["labels"][1]) for _ in range(200)} == {1, 2}
    with pytest.raises(wf.Error, match="leads out"):
        dataset[2]
