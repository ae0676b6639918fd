"""Train a projector from Whisper's encoder into a language model. Both of those stay frozen."""

import torch
from common import DEVICE, setup, train
from transformers import AutoModelForCausalLM, AutoTokenizer, WhisperModel

import wavefeed as wf

LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
STACK = 5  # encoder frames in a slot; the encoder itself halves the frames


def slots(frames: int) -> int:
    return -(-frames // (2 * STACK))


corpus, epochs = setup(__doc__)
encoder = WhisperModel.from_pretrained("openai/whisper-tiny").encoder.requires_grad_(False).to(DEVICE)
llm = AutoModelForCausalLM.from_pretrained(LLM, dtype=torch.float32).requires_grad_(False).to(DEVICE)
projector = torch.nn.Linear(STACK * encoder.config.d_model, llm.config.hidden_size)
task = wf.tasks.SpeechLLM(AutoTokenizer.from_pretrained(LLM), features=wf.features.WhisperMel(), slots=slots)


def loss_of(batch: wf.Batch) -> torch.Tensor:
    encoded = encoder(batch["speech"].transpose(1, 2)).last_hidden_state
    projected = projector(encoded.reshape(len(encoded), -1, projector.in_features))
    clips = [clip[: slots(frames)] for clip, frames in zip(projected, batch["speech_lengths"].tolist(), strict=True)]
    embeddings = llm.get_input_embeddings()(batch["input_ids"])
    embeddings[batch["audio_mask"]] = torch.cat(clips)
    return llm(inputs_embeds=embeddings, attention_mask=batch["attention_mask"], labels=batch["labels"]).loss


train(projector, wf.Loader(corpus, task, batch_tokens=400), loss_of, epochs=epochs, rate=3e-4)
