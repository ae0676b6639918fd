import json
from itertools import islice, pairwise

import numpy as np
import pytest
import torch
import transformers
from helpers import Numbers, assert_equal, assert_same_batches, ids_of, make_corpus, on_ranks, table_of
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizer_kinds import byte_bpe

import wavefeed as wf
from wavefeed.demo.files import MANIFEST
from wavefeed.tasks import SpeechLLM

FORWARDED = ("attention_mask", "position_ids", "use_cache", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "labels")


def task_of(tokenizer=None, **options):
    return SpeechLLM(tokenizer or Numbers(), features=wf.features.Fbank(), slots=lambda n: -(-n // 10), **options)


def test_the_layout_of_three_rows(tmp_path):
    texts = {"u0": "7 8", "u1": "9", "u2": "5"}
    corpus = wf.open(make_corpus(tmp_path, [0.2, 0.1, 0.1])).with_columns(text=lambda row: texts[row.id])
    task = task_of(template="{audio}", audio_token_id=3, pack=10)
    batch = task.collate([task.example(row, None) for row in corpus])
    assert_equal(batch["input_ids"], [[1, 3, 3, 7, 8, 2, 1, 3, 9, 2], [1, 3, 5, 2, 2, 2, 2, 2, 2, 2]])
    assert_equal(batch["labels"].clamp(min=0), [[0, 0, 0, 7, 8, 2, 0, 0, 9, 2], [0, 0, 5, 2, 0, 0, 0, 0, 0, 0]])
    assert_equal(batch["position_ids"], [[0, 1, 2, 3, 4, 5, 0, 1, 2, 3], [0, 1, 2, 3, 0, 1, 2, 3, 4, 5]])
    assert_equal(batch["seq_idx"], [[0] * 6 + [1] * 4, [2] * 4 + [-1] * 6], torch.int32)
    assert_equal(batch["cu_seq_lens_q"], [0, 6, 10, 14, 20], torch.int32)
    assert_equal(batch["speech_rows"], [0, 1, 2])
    assert torch.equal(batch["audio_mask"], batch["input_ids"] == 3)
    assert (batch["max_length_k"], batch["use_cache"], "attention_mask" in batch) == (6, False, False)
    assert wf.Batch(batch).show_tokens(Numbers(), 1) == "1[audio × 1]⟦9 2⟧"


def test_one_sequence_is_what_hugging_faces_collator_gives(manifest):
    corpus = wf.open(manifest)[:5].with_columns(text="4 5 6")
    task = task_of(pack=1000)
    examples = [task.example(row, None) for row in corpus]
    collator = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)
    theirs = collator([{key: example[key].tolist() for key in ("input_ids", "labels")} for example in examples])
    ours = task.collate(examples)
    torch.testing.assert_close({key: ours[key] for key in theirs}, dict(theirs), rtol=0, atol=0)


def summed_loss(model, loader, keys=FORWARDED):
    """Each slot gets a projection of its clip's frames, so a clip in the wrong row changes the loss."""
    embed, total = model.get_input_embeddings(), 0.0
    projection = torch.randn(80, embed.embedding_dim, generator=torch.Generator().manual_seed(0)) / 200
    with torch.no_grad():
        for batch in loader:
            clips = zip(batch["speech"], batch["speech_lengths"], strict=True)
            vectors = embed(batch["input_ids"])
            vectors[batch["audio_mask"]] = torch.cat([frames[:length:10] @ projection for frames, length in clips])
            total += model(inputs_embeds=vectors, **{k: batch[k] for k in keys if k in batch}).loss * batch.num_targets
    return float(total)


def assert_same_loss(model, tokenizer, rows):
    corpus = wf.open(MANIFEST)[:rows]
    packed = wf.Loader(corpus, task_of(tokenizer, pack=512), batch_tokens=1024, workers=0)
    assert len(packed) < rows / 4
    alone = summed_loss(model, wf.Loader(corpus, task_of(tokenizer), batch_rows=1, workers=0))
    assert summed_loss(model, packed) == pytest.approx(alone, rel=1e-5)
    assert summed_loss(model, packed, ["labels"]) != pytest.approx(alone, rel=1e-3)  # the check can fail


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_packed_batch_has_the_loss_of_its_rows(attention):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=500, initializer_range=0.5, attn_implementation=attention, **sizes)
    assert_same_loss(transformers.LlamaForCausalLM(config).eval(), byte_bpe(), 24)


@pytest.mark.slow
def test_the_same_with_smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    assert_same_loss(model, transformers.AutoTokenizer.from_pretrained(name), 16)


@pytest.mark.parametrize("augment", [[], [wf.augment.Speed([0.7, 1.2])]])
def test_epochs_are_exact_within_budget_and_grouped_anew(manifest, augment):
    def make(workers=0, **ranks):
        task = task_of(pack=40, augment=augment)
        return wf.Loader(wf.open(manifest), task, batch_tokens=80, batch_seconds=6, workers=workers, **ranks)

    loader = make()
    epochs = [list(loader) for _ in range(5)]
    for batches in epochs:
        assert len(batches) == len(loader)
        assert sorted(ids_of(batches)) == sorted(f"u{n}" for n in range(40))
    for batch in [*loader.heaviest(), *(batch for batches in epochs for batch in batches)]:
        assert len(batch["input_ids"]) <= 2
        assert batch["input_ids"].shape[1] <= 40
        assert batch["speech"][..., 0].numel() <= 600
    assert all(a != b for a, b in pairwise({frozenset(batch.ids) for batch in batches} for batches in epochs))
    first = list(islice(loader := make(workers=1), 2))
    (resumed := make()).load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert_same_batches(first + list(resumed), epochs[0])
    first, state = on_ranks(make, 2, steps=1)
    assert sorted(ids_of(first + on_ranks(make, 7, state)[0])) == sorted(ids_of(epochs[0]))


class Stated(wf.Task):
    def __init__(self, pack):
        self.pack_tokens = pack

    def costs(self, corpus):
        return corpus.durations, [row["tokens"] for row in corpus]

    def example(self, row, rng):
        return row["tokens"], row.duration

    def collate(self, examples):
        sequences = [0]
        for tokens, _ in examples:
            sequences += [0] * (sequences[-1] + tokens > self.pack_tokens)
            sequences[-1] += tokens
        return {"sequences": sequences, "seconds": len(examples) * max(seconds for _, seconds in examples)}


@settings(max_examples=80)
@given(
    st.lists(st.tuples(st.integers(1, 50), st.floats(0.1, 9)), min_size=2, max_size=80),
    st.sampled_from(
        [{"batch_rows": 1}, {"batch_tokens": 170}, {"batch_seconds": 20}, {"batch_seconds": 30, "batch_rows": 2}]
    ),
    st.sampled_from([None, 0.3, 4]),
    st.integers(1, 4),
    st.booleans(),
)
def test_any_corpus_keeps_any_budget(tmp_path_factory, rows, budget, weight, world_size, shuffle):
    corpus = table_of(tmp_path_factory.mktemp("t") / "t.jsonl", [s for _, s in rows], tokens=lambda n: rows[n][0])
    corpus = wf.mix([corpus[::2], corpus[1::2]], weights=[weight, 1], by="rows") if weight else corpus

    def make(**ranks):
        return wf.Loader(corpus, Stated(50), shuffle=shuffle, workers=0, **budget, **ranks)

    batches, _ = on_ranks(make, world_size)
    assert len(batches) == world_size * len(make(rank=0, world_size=world_size))
    assert len(ids_of(batches)) == (sum(source["epoch_rows"] for source in corpus.sources) if shuffle else len(rows))
    assert (weight and shuffle) or len(set(ids_of(batches))) == len(rows)
    for batch in batches:
        assert len(batch["sequences"]) <= budget.get("batch_rows", budget.get("batch_tokens", 10**9) // 50)
        assert batch["seconds"] <= budget.get("batch_seconds", np.inf)


@pytest.mark.parametrize(("rows", "minimum"), [(300, 0.93), (20_000, 0.99)])
def test_sequences_are_nearly_full(tmp_path, rows, minimum):
    tokens = (30 + 16 * np.random.default_rng(0).lognormal(np.log(7), 0.6, rows).clip(1, 30)).astype(int).tolist()
    corpus = table_of(tmp_path / "t.jsonl", np.ones(rows), tokens=tokens.__getitem__)
    assert sum(tokens) / (2048 * len(wf.Loader(corpus, Stated(2048), batch_tokens=2048))) > minimum


def test_what_cannot_be_packed_is_refused(manifest):
    for options in ({"generate": True}, {"layout": "aligned"}):
        with pytest.raises(wf.Error, match="pack="):
            SpeechLLM(Numbers(), pack=100, **options)
    with pytest.raises(wf.Error, match="less than one sequence"):
        wf.Loader(wf.open(manifest), task_of(pack=100), batch_tokens=99)
    with pytest.raises(wf.Error, match="the limit is 8, and nothing is cut"):
        wf.Loader(wf.open(manifest), task_of(pack=8), batch_tokens=99)
