"""Store encoder outputs once, then train a projector from them into a frozen language model.

The rows' `caption` is used, or else their text.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from common import DEVICE, setup, train
from transformers import AutoModelForCausalLM, AutoTokenizer, WhisperModel

import wavefeed as wf

LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SLOTS = 16

corpus, epochs = setup(__doc__)
encoder = WhisperModel.from_pretrained("openai/whisper-tiny").encoder.requires_grad_(False).to(DEVICE)
llm = AutoModelForCausalLM.from_pretrained(LLM, dtype=torch.float32).requires_grad_(False).to(DEVICE)
projector = torch.nn.Linear(encoder.config.d_model, llm.config.hidden_size)


def store_features(folder: Path) -> None:
    for batch in wf.Loader(corpus, wf.tasks.ASR(features=wf.features.WhisperMel()), batch_rows=4, device=DEVICE):
        encoded = encoder(batch["speech"].transpose(1, 2)).last_hidden_state.half().cpu().numpy()
        for key, frames, length in zip(batch.ids, encoded, batch["speech_lengths"].tolist(), strict=True):
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            np.savez(folder / f"{key}.npz", speech=frames[: (length + 1) // 2])


def loss_of(batch: wf.Batch) -> torch.Tensor:
    clips = (clip[:length].float() for clip, length in zip(batch["speech"], batch["speech_lengths"], strict=True))
    pooled = torch.cat([torch.nn.functional.adaptive_avg_pool1d(clip.T, SLOTS).T for clip in clips])
    embeddings = llm.get_input_embeddings()(batch["input_ids"])
    embeddings[batch["audio_mask"]] = projector(pooled)
    return llm(inputs_embeds=embeddings, attention_mask=batch["attention_mask"], labels=batch["labels"]).loss


with tempfile.TemporaryDirectory() as folder:
    store_features(Path(folder))
    task = wf.tasks.Captioning(
        AutoTokenizer.from_pretrained(LLM), feature_folder=folder, arrays=["speech"], slots=SLOTS
    )
    train(projector, wf.Loader(corpus, task, batch_tokens=300), loss_of, epochs=epochs, rate=1e-3)
