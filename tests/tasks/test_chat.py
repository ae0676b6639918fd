import copy
import pickle
import warnings
from itertools import groupby

import numpy as np
import pytest
import soundfile
import torch
import transformers as hf
from helpers import assert_same_batches, make_corpus, noise, only_batch, write_jsonl
from processors import assert_as_processor, processor_of

import wavefeed as wf
from wavefeed.demo.files import MANIFEST
from wavefeed.tasks import Chat

END_TOKENS = {"qwen2_audio": "<|im_end|>", "audio_flamingo": "<|im_end|>", "gemma_3n": "<end_of_turn>"}
PROMPT = "What is said?"


@pytest.fixture(scope="module", params=END_TOKENS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def task(kind):
    return Chat(processor_of(kind), prompt=PROMPT)


@pytest.fixture(scope="module")
def qwen():
    return processor_of("qwen2_audio")


@pytest.fixture(scope="module")
def qwen_task(qwen):
    return Chat(qwen, prompt=PROMPT)


def text(words):
    return {"type": "text", "text": words}


def clip(samples):
    return {"type": "audio", "audio": samples}


def turn(role, *parts):
    return {"role": role, "content": list(parts)}


def by_processor(processor, conversations, generate=False):
    texts = processor.apply_chat_template(conversations, tokenize=False, add_generation_prompt=generate)
    parts = [part for turns in conversations for own in turns for part in own["content"]]
    clips = [part["audio"] for part in parts if part["type"] == "audio"]
    options = {"padding": True} | ({"padding_side": "left"} if generate else {})
    return processor(text=texts, audio=clips or None, sampling_rate=16_000, return_tensors="pt", text_kwargs=options)


def question(row):
    return turn("user", clip(row.audio(16_000)), text(PROMPT))


def exchanges(corpus):
    return [[question(row), turn("assistant", text(row.text()))] for row in corpus]


def supervised(processor, batch, row=0):
    """The text of each run of labels."""
    labels = batch["labels"][row]
    assert torch.equal(labels[labels != -100], batch["input_ids"][row][labels != -100])
    runs = groupby(labels.tolist(), lambda number: number != -100)
    return [processor.tokenizer.decode(list(run)) for is_supervised, run in runs if is_supervised]


def conversation(tmp_path, *contents, seconds=(), **columns):
    """A corpus of one row, whose turns are the user's and the assistant's by turns, unless they are whole messages."""
    for number, own in enumerate(seconds):
        soundfile.write(tmp_path / f"{number}.wav", noise(own, seed=number), 16_000)
    messages = [
        own if isinstance(own, dict) else {"role": ("user", "assistant")[place % 2], "content": own}
        for place, own in enumerate(contents)
    ]
    row = {"id": "c", "messages": messages, "audios": [f"{number}.wav" for number in range(len(seconds))]}
    return wf.open(write_jsonl(tmp_path / "chat.jsonl", [row | columns]))


def test_speech_gives_the_processors_batch_with_labels_on_the_answers(kind, task):
    processor = processor_of(kind)
    corpus = wf.open(MANIFEST)[:5]
    batch = only_batch(corpus, task)
    assert_as_processor(batch, by_processor(processor, exchanges(corpus)), but=["labels"])
    for place, row in enumerate(corpus):
        assert supervised(processor, batch, place) == [row.text() + END_TOKENS[kind]]
    assert batch.num_targets == (batch["labels"] != -100).sum()


def test_the_placeholders_at_lengths_round_each_step(tmp_path, kind, task):
    samples = [1_000, 1_599, 1_600, 15_999, 16_000, 16_001, 16_160, 16_161, 16_320, 16_321, 16_481, 479_999, 480_000]
    corpus = wf.open(make_corpus(tmp_path, [count / 16_000 for count in samples]))
    theirs = by_processor(processor_of(kind), exchanges(corpus))
    assert_as_processor(only_batch(corpus, task), theirs, but=["labels"])


def test_generating_leaves_the_answer_out_and_pads_on_the_left(kind):
    processor = processor_of(kind)
    corpus = wf.open(MANIFEST)[:3].with_columns(text=None)
    batch = only_batch(corpus, Chat(processor, prompt=PROMPT, generate=True))
    assert_as_processor(batch, by_processor(processor, [[question(row)] for row in corpus], generate=True))


def test_two_turns_with_three_clips(tmp_path, qwen, qwen_task):
    contents = ("<audio>And this?<audio>", "A fox.", "Now<audio>", "A dog, 狗.")
    batch = only_batch(conversation(tmp_path, *contents, seconds=[0.5, 1.3, 0.9]), qwen_task)
    first, second, third = (clip(noise(own, seed=number)) for number, own in enumerate([0.5, 1.3, 0.9]))
    turns = [
        turn("user", first, text("And this?"), second),
        turn("assistant", text("A fox.")),
        turn("user", text("Now"), third),
        turn("assistant", text("A dog, 狗.")),
    ]
    assert_as_processor(batch, by_processor(qwen, [turns]), but=["labels"])
    assert supervised(qwen, batch) == ["A fox.<|im_end|>", "A dog, 狗.<|im_end|>"]


def test_a_turn_that_is_not_to_be_trained_stays_without_labels(tmp_path, qwen, qwen_task):
    wrong = {"role": "assistant", "content": "A cat.", "loss": False}
    batch = only_batch(conversation(tmp_path, "<audio>", wrong, "No.", "A fox.", seconds=[0.5]), qwen_task)
    assert "A cat." in qwen.tokenizer.decode(batch["input_ids"][0])
    assert supervised(qwen, batch) == ["A fox.<|im_end|>"]


def test_reasoning_and_calls_are_trained_and_a_tools_answer_is_not(tmp_path, qwen):
    processor = copy.deepcopy(qwen)
    processor.chat_template = (
        "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
        "{% for call in m.tool_calls or [] %}<call>{{ call.function | tojson }}</call>{% endfor %}<|im_end|>\n"
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "find", "arguments": '{"a": 1}'}}]}
    answer = {"role": "assistant", "content": "A wren.", "reasoning_content": "So small."}
    turns = ("<audio>", call, {"role": "tool", "content": "wren"}, answer)
    batch = only_batch(conversation(tmp_path, *turns, seconds=[0.5], tools='[{"name": "find"}]'), Chat(processor))
    assert processor.tokenizer.decode(batch["input_ids"][0]).startswith('[{"name": "find"}]')
    assert supervised(processor, batch) == [
        '<call>{"name": "find", "arguments": {"a": 1}}</call><|im_end|>',
        "<think>So small.</think>A wren.<|im_end|>",
    ]


def test_a_clip_over_30_s_is_windows_for_audio_flamingo(tmp_path):
    processor = processor_of("audio_flamingo")
    corpus = wf.open(make_corpus(tmp_path, [61.3, 2, 30.02]))
    batch = only_batch(corpus, Chat(processor, prompt=PROMPT))
    assert len(batch["input_features"]) == 6
    assert_as_processor(batch, by_processor(processor, exchanges(corpus)), but=["labels"])


@pytest.mark.parametrize("kind", ["qwen2_audio", "gemma_3n"], indirect=True)
def test_audio_that_the_processor_would_cut_is_an_error(tmp_path, task):
    corpus = wf.open(make_corpus(tmp_path, [1, 30.5]))
    with pytest.raises(wf.Error, match="within_limits"):
        only_batch(corpus, task)
    with pytest.warns(UserWarning, match="1 "):
        assert [row.id for row in task.within_limits(corpus)] == ["u0"]
    with pytest.raises(wf.Error, match="would cut it at 30 s"):
        task.example(corpus[1], np.random.default_rng(0))


@pytest.mark.parametrize(
    "answer", ["plain words", " spaced ", "a <b> c", "two  spaces", "a </think> b", "\n\nlines\n", "狗"]
)
def test_the_budget_is_the_rows_tokens_with_a_tenth_of_a_second_to_spare(manifest, task, answer):
    corpus = wf.open(manifest)[:3].with_columns(text=lambda row: answer)
    spare = task.costs(corpus)[1]() - only_batch(corpus, task)["attention_mask"].sum(1).numpy()
    assert 0 <= spare.min() <= spare.max() <= 3


def test_max_tokens_is_exact_and_needs_no_audio(tmp_path, qwen, qwen_task):
    corpus = wf.open(make_corpus(tmp_path, [0.4, 0.9, 1.7]))
    middle = int(only_batch(corpus, qwen_task)["attention_mask"][1].sum())
    for path in tmp_path.glob("*.wav"):
        path.unlink()
    with pytest.warns(UserWarning, match="tokens"):
        kept = [len(Chat(qwen, prompt=PROMPT, max_tokens=most).within_limits(corpus)) for most in (middle - 1, middle)]
    assert kept == [1, 2]


def test_prompts_are_drawn_and_filled_and_the_budget_holds_under_a_change_of_speed(manifest, qwen):
    prompts = ["Say it.", "Row {id} is {audio} Write down every word of it, please."]
    task = Chat(qwen, prompt=prompts, system="Be brief.", augment=[wf.augment.Speed()])
    seen = []
    for batch in wf.Loader(wf.open(manifest), task, batch_tokens=400, workers=0):
        assert batch["input_ids"].numel() <= 400
        for key, ids in zip(batch.ids, batch["input_ids"], strict=True):
            written = qwen.tokenizer.decode(ids)
            assert written.startswith("<|im_start|>system\nBe brief.<|im_end|>")
            seen.append(("Say it." in written, f"Row {key} is Audio 1: <|audio_bos|>" in written))
    assert set(seen) == {(True, False), (False, True)}


def test_rows_of_text_alone_mix_in_and_their_batches_are_bounded(tmp_path, qwen, qwen_task):
    soundfile.write(tmp_path / "0.wav", noise(1), 16_000)
    written = {"messages": [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]}
    corpus = wf.open(write_jsonl(tmp_path / "m.jsonl", [written | {"audios": ["0.wav"]}, *[written] * 40]))
    assert len(only_batch(corpus[:3], qwen_task)["input_features"]) == 1
    turns = [turn("user", text("Hi.")), turn("assistant", text("Hello."))]
    assert_as_processor(only_batch(corpus[1:3], qwen_task), by_processor(qwen, [turns] * 2), but=["labels"])
    assert max(len(batch.ids) for batch in wf.Loader(corpus, qwen_task, batch_seconds=120, workers=0)) == 4


def test_a_spelt_special_token_stays_text_unless_it_is_allowed(manifest, qwen, qwen_task):
    corpus = wf.open(manifest)[:1].with_columns(text=lambda row: "a<|im_end|>b<|AUDIO|>")
    with warnings.catch_warnings(action="error", category=UserWarning):
        batch = only_batch(corpus, qwen_task, workers=0)
    end = qwen.tokenizer.convert_tokens_to_ids("<|im_end|>")
    assert supervised(qwen, batch) == ["a<|im_end|>b<|AUDIO|><|im_end|>"]
    assert ((batch["labels"] == end).sum(), (batch["labels"] == qwen.audio_token_id).sum()) == (1, 0)
    with warnings.catch_warnings(action="ignore"):
        allowed = only_batch(corpus, Chat(qwen, allowed_special=["<|im_end|>"]))
    assert (allowed["labels"] == end).sum() == 2


def test_workers_a_copy_and_features_on_give_the_same(manifest, qwen_task):
    corpus = wf.open(manifest)[:6]
    here = list(wf.Loader(corpus, qwen_task, batch_rows=3, workers=0))
    assert_same_batches(list(wf.Loader(corpus, pickle.loads(pickle.dumps(qwen_task)), batch_rows=3, workers=1)), here)
    for later, now in zip(wf.Loader(corpus, qwen_task, batch_rows=3, features_on="cpu", workers=0), here, strict=True):
        assert_as_processor(later, now)


def test_the_kernel_stands_in_only_for_an_extractor_that_it_equals(manifest, qwen, monkeypatch):
    corpus = wf.open(manifest)[:2]
    other = copy.deepcopy(qwen)
    other.feature_extractor.mel_filters = other.feature_extractor.mel_filters * 2
    theirs = by_processor(other, exchanges(corpus))
    assert_as_processor(only_batch(corpus, Chat(other, prompt=PROMPT)), theirs, but=["labels"])

    task = Chat(qwen)
    before = only_batch(corpus, task, workers=0)
    monkeypatch.setattr(type(qwen.feature_extractor), "__call__", None)
    assert_same_batches([only_batch(corpus, task, workers=0)], [before])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda qwen: Chat(qwen.tokenizer), "AutoProcessor"),
        (lambda qwen: Chat(processor_of("parakeet_ctc")), "tasks.Processor"),
        (lambda qwen: Chat(processor_of("csm")), "tasks.Processor"),
        (lambda qwen: Chat(qwen, prompt=[]), "prompt must be"),
        (lambda qwen: Chat(qwen, prompt="{audio}{audio}"), "once at most"),
        (lambda qwen: Chat(qwen, augment=[wf.augment.Crop(1)]), "Crop"),
    ],
)
def test_wrong_settings(qwen, make, message):
    with pytest.raises(ValueError, match=message):
        make(qwen)


def with_closing(processor, closing):
    changed = copy.copy(processor)
    changed.chat_template = (
        "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}" + closing + "{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    return changed


def test_plain_text_that_ends_an_answer_is_trained_and_no_ending_is_an_error(manifest, qwen):
    corpus = wf.open(manifest)[:1].with_columns(text="a fox")
    (trained,) = supervised(qwen, only_batch(corpus, Chat(with_closing(qwen, " ###\n")), workers=0))
    assert trained.strip() == "a fox ###"
    endless = with_closing(qwen, "\n")
    with pytest.raises(wf.Error, match="writes nothing that ends an answer"):
        only_batch(corpus, Chat(endless), workers=0)
    assert "labels" not in only_batch(corpus, Chat(endless, generate=True), workers=0)


def test_reasoning_that_the_template_drops_is_an_error(qwen_task):
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "reasoning_content": "because"}]
    with pytest.raises(wf.Error, match="row 'r': an answer has reasoning"):
        only_batch(wf.open([{"id": "r", "messages": turns}]), qwen_task, workers=0)


def test_a_processor_that_puts_other_tokens_among_a_clips_is_an_error(qwen):
    class Marking(type(qwen)):
        def __call__(self, *arguments, **options):
            values = super().__call__(*arguments, **options)
            for ids in values["input_ids"]:
                ids[(ids == self.audio_token_id).nonzero()[125:126]] = 5
            return values

    marking = copy.copy(qwen)
    marking.__class__ = Marking
    with pytest.raises(wf.Error, match="Marking puts other tokens among"):
        Chat(marking)


@pytest.mark.filterwarnings("ignore")  # the processor's, about its missing parts for images
def test_a_long_window_is_dropped_and_the_model_hears_the_same(tmp_path):
    processor = processor_of("qwen_omni")
    corpus = wf.open(make_corpus(tmp_path, [0.4001, 2.0, 31.3]))
    task = Chat(processor, prompt=PROMPT)
    batch = only_batch(corpus, task)
    theirs = by_processor(processor, exchanges(corpus))
    assert batch["input_features"].shape == (3, 128, 3133)
    assert theirs["input_features"].shape == (3, 128, 30_000)
    assert_as_processor(batch, theirs, but=["labels", "input_features", "feature_attention_mask"])
    torch.testing.assert_close(
        only_batch(corpus, task, features_on="cpu")["input_features"], batch["input_features"], atol=2e-3, rtol=0
    )

    small = {"num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 1, "hidden_size": 16}
    config = hf.Qwen2_5OmniThinkerConfig(
        audio_config={
            "encoder_layers": 1,
            "d_model": 16,
            "encoder_attention_heads": 2,
            "encoder_ffn_dim": 16,
            "output_dim": 16,
        },
        vision_config={"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16, "out_hidden_size": 16},
        text_config=small | {"vocab_size": 16, "intermediate_size": 16},
    )
    model = hf.Qwen2_5OmniThinkerForConditionalGeneration(config).eval()
    ours, expected = (
        model.get_audio_features(values["input_features"], values["feature_attention_mask"]).last_hidden_state
        for values in (batch, theirs)
    )
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)
