"""Train a small SpeechT5 from scratch. Rows without a target learn to repeat their own audio."""

import numpy as np
import torch
from common import setup, train
from transformers import SpeechT5Config, SpeechT5ForSpeechToSpeech
from transformers.models.speecht5.modeling_speecht5 import SpeechT5SpectrogramLoss

import wavefeed as wf

corpus, epochs = setup(__doc__)
if "target_audio" not in corpus.columns:
    corpus = corpus.with_columns(target_audio=lambda row: row["audio"], speaker_embedding=lambda row: np.ones(512))

sizes = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in [("layers", 2), ("attention_heads", 2), ("ffn_dim", 128)]
}
config = SpeechT5Config(hidden_size=64, conv_dim=[32] * 7, use_guided_attention_loss=False, mask_time_prob=0.0, **sizes)
model, criterion = SpeechT5ForSpeechToSpeech(config), SpeechT5SpectrogramLoss(config)
task = wf.tasks.SpeechToSpeech(layout="huggingface", reduction_factor=config.reduction_factor)


def loss_of(batch: wf.Batch) -> torch.Tensor:
    """The model returns no loss by itself, and keeps its stop scores to itself."""
    hidden = model(**batch, output_hidden_states=True).decoder_hidden_states[-1]
    before, after, stop = model.speech_decoder_postnet(hidden)
    return criterion(batch["attention_mask"], before, after, stop, batch["labels"])


train(model, wf.Loader(corpus, task, batch_seconds=30), loss_of, epochs=epochs, rate=3e-3)
