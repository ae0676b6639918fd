"""Real models on preference pairs, packed conversations and joined clips."""

import copy

import numpy as np
import pytest
import torch
import transformers as hf
from helpers import make_corpus, only_batch
from processors import processor_of

import wavefeed as wf
from wavefeed.tasks import Chat, Preference, Whisper


@pytest.fixture
def corpus(tmp_path):
    return wf.open(make_corpus(tmp_path, [0.4, 1.3, 0.7, 0.9]))


@pytest.fixture
def qwen():
    torch.manual_seed(0)
    tokenizer = processor_of("qwen2_audio").tokenizer
    encoder = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16}
    decoder = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": len(tokenizer)}
    decoder |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.3}
    audio_id = tokenizer.convert_tokens_to_ids("<|AUDIO|>")
    config = hf.Qwen2AudioConfig(audio_config=encoder, text_config=decoder, audio_token_index=audio_id)
    return hf.Qwen2AudioForConditionalGeneration(config).eval()


def test_packed_conversations_have_the_losses_that_they_have_alone(corpus, qwen):
    processor = processor_of("qwen2_audio")
    (batch,) = wf.Loader(corpus, Chat(processor, pack=400), batch_rows=2, workers=0)
    assert len(batch["input_ids"]) < 4
    losses = torch.nn.functional.cross_entropy(
        qwen(**batch).logits[:, :-1].mT, batch["labels"][:, 1:], reduction="none"
    )
    for number, row in enumerate(batch.rows):
        alone = only_batch(corpus[[row.index]], Chat(processor), workers=0)
        expected = qwen(**alone).loss * alone.num_targets
        torch.testing.assert_close(losses[batch["seq_idx"][:, 1:] == number].sum(), expected, rtol=1e-4, atol=0)


@pytest.mark.slow
def test_dpo_raises_the_margin_and_has_the_loss_of_trl(corpus, qwen, tmp_path):
    import datasets
    import trl

    processor = processor_of("qwen2_audio")
    pairs = corpus.with_columns(chosen=lambda row: row["text"], rejected="cab cab")
    batch, reference = only_batch(pairs, Preference(Chat(processor)), workers=0), copy.deepcopy(qwen)

    def margins(model):
        """From each side by itself, without `Preference`."""
        sides = (pairs, pairs.with_columns(text="cab cab"))
        alone = [only_batch(side[[n]], Chat(processor), workers=0) for side in sides for n in range(4)]
        with torch.no_grad():
            chosen, rejected = torch.stack([-model(**one).loss * one.num_targets for one in alone]).chunk(2)
        return chosen - rejected

    before = margins(qwen)
    settings = trl.DPOConfig(
        str(tmp_path / "out"), use_cpu=True, bf16=False, report_to="none", gradient_checkpointing=False
    )
    unused = datasets.Dataset.from_list([{"prompt": "a", "chosen": " b", "rejected": " c"}])
    trainer = trl.DPOTrainer(qwen, reference, settings, train_dataset=unused, processing_class=processor.tokenizer)
    optimizer = torch.optim.AdamW(qwen.parameters(), lr=1e-3)
    for _ in range(5):
        trainer.compute_loss(qwen, dict(batch)).backward()
        optimizer.step()
        optimizer.zero_grad()
    gains = margins(qwen) - before
    loss = trainer.compute_loss(qwen, dict(batch))
    print(f"margins rose by {gains.tolist()}, and the loss is {loss:.6f}")
    assert (gains > 1).all()
    torch.testing.assert_close(loss, -torch.nn.functional.logsigmoid(settings.beta * gains).mean(), rtol=1e-4, atol=0)


@pytest.mark.slow
def test_whisper_finds_the_times_of_joined_clips(samples):
    clips = wf.open(samples / "ljspeech")
    joined = clips.concatenate(30)
    processor = hf.AutoProcessor.from_pretrained("openai/whisper-tiny")
    model = hf.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()
    task = Whisper(processor, language="en", timestamps=True)
    batch = only_batch(joined, task, workers=0)
    is_time = batch["labels"] >= processor.tokenizer.convert_tokens_to_ids("<|0.00|>")

    def loss_on_times(shift):
        labels = batch["labels"] + is_time * round(shift / 0.02)
        with torch.no_grad():
            logits = model(input_features=batch["input_features"], labels=labels).logits
        return torch.nn.functional.cross_entropy(logits[is_time], labels[is_time]).item()

    right, moved, audio = loss_on_times(0), loss_on_times(2), np.mean(joined.durations) / 30
    steps = [len(wf.Loader(rows, Whisper(processor, language="en"), batch_rows=1)) for rows in (clips, joined)]
    print(
        f"{audio:.0%} audio against {np.mean(clips.durations) / 30:.0%}; steps {steps}; loss {right:.2f}, {moved:.2f}"
    )
    assert audio >= 0.75
    assert right < 0.75 * moved
