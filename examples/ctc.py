"""Fine-tune wav2vec 2.0."""

from common import setup, train
from transformers import AutoModelForCTC, AutoProcessor

import wavefeed as wf

NAME = "facebook/wav2vec2-base-960h"

corpus, epochs = setup(__doc__)
corpus = corpus.with_columns(text=lambda row: "".join(c for c in row["text"].upper() if c.isalpha() or c in " '"))
model = AutoModelForCTC.from_pretrained(NAME, ctc_loss_reduction="mean", mask_time_prob=0.0, layerdrop=0.0)
model.freeze_feature_encoder()

loader = wf.Loader(corpus, wf.tasks.CTC(AutoProcessor.from_pretrained(NAME)), batch_seconds=30)
train(model, loader, lambda batch: model(**batch).loss, epochs=epochs, rate=2e-5)
