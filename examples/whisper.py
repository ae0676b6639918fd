"""Fine-tune Whisper, and validate it against the references in each batch's rows."""

from common import DEVICE, setup, train
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import wavefeed as wf

NAME = "openai/whisper-tiny"

corpus, epochs = setup(__doc__)
processor, model = WhisperProcessor.from_pretrained(NAME), WhisperForConditionalGeneration.from_pretrained(NAME)
task = wf.tasks.Whisper(processor, language="en")
corpus = task.within_limits(corpus)
held_out = max(1, len(corpus) // 4)

train(
    model, wf.Loader(corpus[held_out:], task, batch_rows=2), lambda batch: model(**batch).loss, epochs=epochs, rate=1e-5
)

model.eval()
for batch in wf.Loader(corpus[:held_out], task, batch_rows=2, shuffle=False, device=DEVICE):
    tokens = model.generate(batch["input_features"], language="en", task="transcribe", max_new_tokens=100)
    for row, heard in zip(batch.rows, processor.batch_decode(tokens, skip_special_tokens=True), strict=True):
        print(f"{row.id}\n  reference: {row['text']}\n  heard:     {heard.strip()}")
