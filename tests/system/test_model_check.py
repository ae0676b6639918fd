"""Both trainers refuse a model that would take a batch and ignore its audio."""

import lightning
import pytest
import torch
import transformers
from helpers import Numbers

import wavefeed as wf
from wavefeed.integrations.lightning import LoaderCallback
from wavefeed.integrations.transformers import Trainer

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


class Module(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch):
        return self.model(**batch).loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def by_lightning(model, loader, folder):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(max_steps=1, accelerator="cpu", callbacks=[LoaderCallback()], **quiet)
    trainer.fit(Module(model), loader)
    return trainer.global_step


def by_transformers(model, loader, folder):
    quiet = {"report_to": "none", "disable_tqdm": True, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(str(folder), max_steps=1, use_cpu=True, **quiet)
    return Trainer(model, arguments, train_dataset=loader).train().global_step


class Hearing(transformers.LlamaForCausalLM):
    def forward(self, input_ids, labels, speech, **others):
        return super().forward(input_ids, labels=labels)


@pytest.mark.parametrize("train", [by_lightning, by_transformers])
def test_forward_must_name_the_audio(manifest, tmp_path, train):
    loader = wf.Loader(wf.open(manifest), wf.tasks.SpeechLLM(Numbers(), slots=lambda _: 2), batch_rows=2, workers=0)
    config = transformers.LlamaConfig(vocab_size=10, **SIZES)
    with pytest.raises(ValueError, match=r"'speech', but LlamaForCausalLM\.forward does not name"):
        train(transformers.LlamaForCausalLM(config), loader, tmp_path)
    assert train(Hearing(config), loader, tmp_path) == 1
