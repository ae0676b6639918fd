"""Fine-tune an audio LLM on packed sequences. A small untrained Qwen2-Audio stands in for the real one."""

from common import setup, small_qwen2_audio, train

import wavefeed as wf

corpus, epochs = setup(__doc__)
processor, model = small_qwen2_audio()  # or from_pretrained("Qwen/Qwen2-Audio-7B-Instruct")
task = wf.tasks.Chat(processor, prompt=["Transcribe this.", "What is said here?"], pack=1024)
loader = wf.Loader(task.within_limits(corpus), task, batch_rows=1)
train(model, loader, lambda batch: model(**batch).loss, epochs=epochs, rate=1e-2)
