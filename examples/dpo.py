"""Teach an audio LLM to prefer the right transcript, by DPO. A small untrained Qwen2-Audio stands in for a real one."""

import copy

import torch
from common import DEVICE, setup, small_qwen2_audio, train

import wavefeed as wf

BETA = 0.1

corpus, epochs = setup(__doc__)
pairs = corpus.with_columns(chosen=lambda row: row["text"], rejected=lambda row: " ".join(row["text"].split()[::-1]))
processor, model = small_qwen2_audio()
reference = copy.deepcopy(model).requires_grad_(False).to(DEVICE).eval()
loader = wf.Loader(pairs, wf.tasks.Preference(wf.tasks.Chat(processor)), batch_rows=2)


def log_probabilities(model: torch.nn.Module, batch: wf.Batch) -> torch.Tensor:
    logits = model(**{key: value for key, value in batch.items() if key != "completion_mask"}).logits
    is_answer = batch["completion_mask"][:, 1:].bool()
    losses = torch.nn.functional.cross_entropy(
        logits[:, :-1][is_answer], batch["input_ids"][:, 1:][is_answer], reduction="none"
    )
    return -torch.stack([answer.sum() for answer in losses.split(is_answer.sum(dim=1).tolist())])


def loss_of(batch: wf.Batch) -> torch.Tensor:
    chosen, rejected = (log_probabilities(model, batch) - log_probabilities(reference, batch)).chunk(2)
    return -torch.nn.functional.logsigmoid(BETA * (chosen - rejected)).mean()


train(model, loader, loss_of, epochs=epochs, rate=1e-2)
