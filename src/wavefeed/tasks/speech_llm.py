"""Speech as input to a language model."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from wavefeed.audio.load import TOLERANCE_SECONDS
from wavefeed.augment.chain import Augmentation
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import SettingError, one_of, whole_number
from wavefeed.features.extractor import MakeFrames
from wavefeed.manifests import conversations
from wavefeed.plan.budget import LazyCosts
from wavefeed.tables.column import Seconds
from wavefeed.tables.row import Row, blame
from wavefeed.tables.sizes import conversation_seconds
from wavefeed.tasks.parts.audio_input import AudioInput, for_each_value
from wavefeed.tasks.parts.layout import Layout, Script
from wavefeed.tasks.parts.limit import Limit, check_length
from wavefeed.tasks.parts.packed_sequences import checked_lengths
from wavefeed.tasks.parts.padding import integers, lengths, pad, padded_columns
from wavefeed.tasks.parts.texts import MAX_CACHED_PROMPTS, RowCounts, token_counts
from wavefeed.tasks.task import Task
from wavefeed.text.answers import AnswerContext, split_answer, with_texts_changed
from wavefeed.text.encoding import Tokenizer
from wavefeed.text.marks import ANSWER, AUDIO, Turn
from wavefeed.text.special_tokens import AllowedSpecial

PROMPT = "Transcribe speech to text."
TEMPLATE = "USER: \nINSTRUCTION: {prompt}\nINPUT: {audio}\nASSISTANT: "


class _Exchange(NamedTuple):
    """The texts of a row that has one clip and its transcript."""

    prompt: str
    answer: str | None


class _Dialogue(NamedTuple):
    """The texts of a row that holds a conversation."""

    turns: list[Turn]
    tools: Any


_Source = _Exchange | _Dialogue


def aligned_prompt(prompt: str, template: str = TEMPLATE) -> str:
    """Return the text before the audio, in the aligned layout."""
    return template.partition("{audio}")[0].replace("{prompt}", prompt)


class SpeechLLM(Task):
    r"""A task for a model that you build from a speech encoder and a language model.

    The prompt and the answer form one sequence, with slots (placeholder tokens) where your model inserts the audio's
    embeddings. For a model that has a Hugging Face processor, use `Chat`.

    **Rows** need audio and `text`, and may have a `prompt`. A row may instead hold a conversation with any number of
    clips, in any format under "Conversations" in the manual.

    The **causal layout** is the default. L is the length of the longest sequence.

    | Key | Shape | Type | Padding |
    | --- | --- | --- | --- |
    | `input_ids` | (B, L): text, slots, text, answer, end token | int64 | the pad id, or else EOS |
    | `attention_mask` | (B, L) | int64 | 0 |
    | `labels` | (B, L): the assistant's text and end token, not shifted | int64 | -100 |
    | `audio_mask` | (B, L), true on the slots, which are in the order of the clips | bool | false |
    | `speech` | (clips, frames, width); without features, (clips, samples) | float32 | 0 |
    | `speech_lengths` | (clips,) | int64 | |
    | `speech_rows` | (clips,): the index of each clip's row | int64 | |

    Without a chat template, BOS comes first if the tokenizer has one. A Hugging Face tokenizer must also add BOS by
    default. The prompt and the answer are encoded separately, so the supervised ids decode to exactly the answer and
    its end token.

    The **aligned layout** is FunASR's, for a model that emits one vector for each token of the transcript. It does not
    read conversations, and every row gets the task's prompt. The batch has the four keys of `ASR` and the following,
    each shaped (B, L). The example has the prompt 1 5 6, the transcript 7 8, and EOS 2.

    | Key | Example | Type | Padding |
    | --- | --- | --- | --- |
    | `input_ids` | 1 5 6 -1 -1 -1 | int64 | -1 |
    | `attention_mask` | 1 1 1 1 1 1 | bool | false |
    | `labels_ids` | -100 -100 -100 7 8 2 | int64 | -100 |
    | `label_mask` | 0 0 0 1 1 1 | bool | false |
    | `audio_mask` | 0 0 0 1 1 0 | float32 | 0 |

    - **Cost:** the total seconds of the row's clips, or 30 s per clip with `WhisperMel`. The tokens are the text plus
      the slots, with a margin of 0.1 s for each clip. A row without audio costs no seconds, so a corpus with many such
      rows also needs `batch_tokens` or `batch_rows`.
    - **Limits:** `max_tokens` and `pack`, and 30 s per clip with `WhisperMel`.
    - **`num_targets`:** the labels that are not -100.
    - **Augmentations:** all sample augmentations. No `Crop`. `SpecAugment` only with features.
    - **Stored features** are used where the corpus has them. Prepared features are not used for a conversation.

    Args:
        tokenizer: The language model's tokenizer.
        layout: `"causal"` or `"aligned"`.
        features: The feature extractor: one of `wavefeed.features`, or a function from samples to frames. See
            `wavefeed.AudioInput`.
        slots: A function from a clip's number of frames to its number of slots, such as `lambda n: n // 5`. It gets the
            count without padding, in samples if there are no features. Its result must not decrease as the count rises.
            The default is one slot per frame. Only for the causal layout.
        prompt: The instruction for rows that have no `prompt` value. The aligned layout uses it for every row.
        template: The text before the answer, with `{prompt}` and one `{audio}`. By default the causal layout uses the
            tokenizer's chat template, if it has one. Otherwise the default is
            `"USER: \nINSTRUCTION: {prompt}\nINPUT: {audio}\nASSISTANT: "`. Without the chat template, a conversation is
            written as lines of `ROLE: text`.
        generate: Omit the last answer and `labels`, and pad on the left. Only for the causal layout.
        max_tokens: The maximum length of a row's sequence, in tokens.
        pack: Pack several rows into each sequence, of at most this many tokens. `Task.collate_packed` lists the keys.
            It needs transformers 4.53 or later, and cannot be combined with `generate=True`. Only for the causal
            layout.
        audio_token_id: The id that `input_ids` holds in the slots. The default is the pad id. Only for the causal
            layout.
        eos_id: The id of the end token. The default is the tokenizer's EOS.
        allowed_special: The control tokens that a row's text may contain, such as `["<sep>"]`, or `"all"`. See
            `wavefeed.text.Encoder`.
        rate: The sample rate in Hz that audio is resampled to. The default is the rate of `features`, or else 16,000.
        augment: The augmentations to apply, in order. See `wavefeed.AudioInput`.

    Examples:
        >>> import transformers
        >>> tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> task = wf.tasks.SpeechLLM(tokenizer, features=wf.features.Fbank(), slots=lambda frames: frames // 5)
        >>> batch = next(iter(wf.Loader(wf.open("demo/test.jsonl")[1:2], task, batch_rows=1, workers=0)))
        >>> print(batch.show_tokens(tokenizer))
        <|im_start|>system...Transcribe speech to text.\n[audio × 49]...⟦the night train ... harbour<|im_end|>⟧
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        layout: str = "causal",
        features: MakeFrames | None = None,
        slots: Callable[[int], int] | None = None,
        prompt: str = PROMPT,
        template: str | None = None,
        generate: bool = False,
        max_tokens: int | None = None,
        pack: int | None = None,
        audio_token_id: int | None = None,
        eos_id: int | None = None,
        allowed_special: AllowedSpecial = (),
        rate: int | None = None,
        augment: Sequence[Augmentation] = (),
    ) -> None:
        one_of("layout", layout, ("causal", "aligned"))
        self._aligned = layout == "aligned"
        if self._aligned and (generate or slots or pack or audio_token_id is not None):
            raise SettingError(
                "generate=, slots=, pack= and audio_token_id= belong to the causal layout. "
                'Remove them, or pass layout="causal".'
            )
        self.pack_tokens, self._max_tokens = checked_lengths(pack, max_tokens, generate=generate)
        if slots is not None and not callable(slots):
            raise SettingError(f"slots must be a function of a clip's frames, such as lambda n: n // 5, not {slots!r}.")
        if template is not None and template.count("{audio}") != 1:
            raise SettingError(f"template must hold {{audio}} once, as in {TEMPLATE!r}, but it is {template!r}.")
        self._speech = AudioInput(features=features, rate=rate, augment=augment)
        self._speech.refuse_crop("the text")
        self._layout = Layout(
            tokenizer,
            eos_id=eos_id,
            audio_token_id=audio_token_id,
            allowed_special=allowed_special,
            templates=[prompt, template or TEMPLATE],
        )
        self._chat = template is None and bool(getattr(tokenizer, "chat_template", None))
        self._slots = slots
        self._prompt = prompt
        self._template = template or TEMPLATE
        self._generate = bool(generate)
        self.reads_text = not generate

    def example(self, row: Row, rng: np.random.Generator) -> dict[str, Any]:
        with blame(row):
            in_messages = None if self._aligned else row.message_clips()
            if in_messages is None:
                clips = [self._speech.read(row, rng)]
            else:
                clips = [self._speech.read(row, rng, clip) for clip in in_messages]
            if self._aligned:
                arrays = self._layout.aligned(aligned_prompt(self._prompt, self._template), row.text())
            else:
                slots = [self._slot_count(clip.length, minimum=1) for clip in clips]
                arrays = self._layout.causal(self._script(self._source(row)), slots, generate=self._generate)
            check_length(len(arrays["input_ids"]), self._max_tokens)
            return {"clips": clips, **arrays}

    def collate_arrays(self, examples: list[dict[str, Any]]) -> dict[str, Any]:
        speech, speech_lengths = self._speech.collate([clip for example in examples for clip in example["clips"]])
        batch = {"speech": speech, "speech_lengths": speech_lengths}
        if self._aligned:
            texts = [example["labels_ids"][example["label_mask"]][:-1] for example in examples]
            batch |= {"text": pad(texts, -1), "text_lengths": lengths(texts)}
            return batch | padded_columns(examples, self._layout.aligned_padding())
        batch["speech_rows"] = integers([index for index, example in enumerate(examples) for _ in example["clips"]])
        if self.pack_tokens:
            return batch | self.collate_packed(examples, self._layout.causal_padding())
        side = "left" if self._generate else "right"
        return batch | padded_columns(examples, self._layout.causal_padding(), side=side)

    def count_targets(self, batch: dict[str, Any]) -> int | None:
        """Return the number of supervised tokens."""
        return int(batch["label_mask"].sum()) if "label_mask" in batch else super().count_targets(batch)

    def costs(self, corpus: Corpus) -> tuple[LazyCosts, LazyCosts]:
        """Return the total seconds of each row's clips, and the tokens of its text plus its slots."""
        return (
            lambda: reduce(np.add, self._speech.most_seconds(self._clip_seconds(corpus))),
            lambda: self._lengths(corpus, margin=TOLERANCE_SECONDS),  # a clip may be longer than stated
        )

    def length_limits(self, corpus: Corpus) -> list[Limit]:
        """Return the limits: 30 s per clip with Whisper's features, and `max_tokens` or `pack`."""
        limits = self._speech.limits(lambda: self._clip_seconds(corpus).max(axis=0), "seconds in a clip")
        if self._max_tokens:
            limits.append(Limit(self._lengths(corpus, margin=0), self._max_tokens, "tokens"))
        return limits

    def _source(self, row: Row) -> _Source:
        """Return the values that the row's text depends on, with special tokens escaped."""
        escaped = self._layout.encode.special.escaped
        if conversation := row.conversation():
            if not self._generate:
                conversation.check_not_rejected()
            return _Dialogue(*with_texts_changed([conversation.turns, conversation.tools], escaped))
        prompt = escaped(row.text("prompt")) if row.get("prompt") else self._prompt
        return _Exchange(prompt, None if self._generate else escaped(row.text()))

    def _script(self, source: _Source) -> Script:
        if isinstance(source, _Dialogue):
            return self._layout.conversation(*source, chat_template=self._chat, generate=self._generate)
        answers = [] if source.answer is None else [source.answer]
        if self._chat:
            question = Turn("user", f"{source.prompt}\n{AUDIO}" if source.prompt else AUDIO)
            return self._script(_Dialogue([question, *(Turn("assistant", answer) for answer in answers)], None))
        text = self._template.replace("{audio}", AUDIO).replace("{prompt}", source.prompt)
        return Script(
            text + ANSWER * len(answers), answers, questions=[] if source.prompt == self._prompt else [source.prompt]
        )

    def _text_length(self, contexts: dict[object, AnswerContext], source: _Source) -> int:
        """Return the row's number of tokens without its slots. `contexts` is a cache for the latest prompts."""
        layout = self._layout
        if isinstance(source, _Dialogue):
            return layout.text_length(self._script(source), generate=self._generate)
        parts = ("", "", "") if source.answer is None else split_answer(source.answer, layout.template_source)
        if parts is None:
            return layout.text_length(self._script(source), generate=self._generate)
        before, words, after = parts
        key = (source.prompt, before, after)
        if key not in contexts:
            if len(contexts) > MAX_CACHED_PROMPTS:
                contexts.clear()
            contexts[key] = self._answer_context(*key)
        context = contexts[key]
        return context.others + (layout.encode.count_of_escaped(context.before + words + context.after) if words else 0)

    def _answer_context(self, prompt: str, space_before: str, space_after: str) -> AnswerContext:
        """Return the context of an answer.

        An answer is encoded separately, so its only neighbours are the white space that the template keeps.
        """
        script = self._script(_Exchange(prompt, None if self._generate else f"{space_before}A{space_after}"))
        whole = self._layout.text_length(script, generate=self._generate)
        if not script.answers:
            return AnswerContext("", "", whole)
        before, _, after = script.answers[0].rpartition("A")
        return AnswerContext(before, after, whole - self._layout.encode.count_of_escaped(script.answers[0]))

    def _slot_count(self, frames: int, minimum: int = 0) -> int:
        return whole_number(f"slots({frames})", self._slots(frames) if self._slots else frames, minimum=minimum)

    def _lengths(self, corpus: Corpus, *, margin: float) -> RowCounts:
        """Return each row's number of tokens if each clip lasts `margin` seconds longer than stated."""
        layout = self._layout
        tokenizer = layout.encode.fingerprint
        if self._aligned:
            texts = token_counts(corpus, Row.text, layout.encode.count, "plain", tokenizer)
            return texts + len(layout.aligned(aligned_prompt(self._prompt, self._template), "")["input_ids"])

        settings = (self._chat, self._generate, self._prompt, self._template)
        counts = token_counts(
            corpus,
            self._source,
            partial(self._text_length, {}),
            "causal",
            tokenizer,
            settings,
            columns=[*conversations.COLUMNS, "prompt"],
        )
        prepared_frames = self._speech._prepared_lengths(corpus)
        if prepared_frames is not None:
            return counts + for_each_value(self._slot_count, prepared_frames)
        for seconds in self._clip_seconds(corpus):
            present = seconds > 0
            counts[present] += for_each_value(self._slot_count, self._speech.most_frames(seconds[present] + margin))
        return counts

    def _clip_seconds(self, corpus: Corpus) -> Seconds:
        """Return the seconds of each row's clips, shaped (clips, rows). 0 means that the row has no such clip."""
        return corpus.durations[None] if self._aligned else conversation_seconds(corpus.view)
