"""Train a language model to speak in Mimi's codes, and turn what it generates back into audio."""

import tempfile

import torch
from common import DEVICE, setup, train
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, MimiModel

import wavefeed as wf

corpus, epochs = setup(__doc__)
tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer) + 2048, **sizes))
options = {"codebooks": 1, "codebook_size": 2048}

with tempfile.TemporaryDirectory() as folder:
    codes = wf.prepare(corpus, "kyutai/mimi", folder, codebooks=1, workers=0)
    loader = wf.Loader(codes, wf.tasks.CodecLM(tokenizer, pack=256, **options), batch_rows=1)
    train(model, loader, lambda batch: model(**batch).loss, epochs=epochs, rate=1e-2)

task = wf.tasks.CodecLM(tokenizer, generate=True, **options)
prompt = next(iter(wf.Loader(corpus, task, batch_rows=1, shuffle=False, device=DEVICE)))
(ids,) = model.generate(**prompt, min_new_tokens=25, max_new_tokens=25, suppress_tokens=range(len(tokenizer)))
samples = MimiModel.from_pretrained("kyutai/mimi").decode(torch.from_numpy(task.codes_from(ids))[None]).audio_values
print(f"{samples.shape[-1] / 24_000:.1f} s of speech")
