"""What both trainers get right with no setting: evaluation, summed losses, shared models and interruptions."""

import json
import os
import signal
from pathlib import Path

import lightning
import pytest
import torch
import transformers
from helpers import Numbers, ids_of, only_batch, torchrun
from regression import RATE, Classifier, points, trained_plainly

import wavefeed as wf
from wavefeed.demo.files import MANIFEST
from wavefeed.distributed.ranks import use_ranks
from wavefeed.integrations.lightning import LoaderCallback
from wavefeed.integrations.transformers import Seq2SeqTrainer, Trainer

pytestmark = pytest.mark.filterwarnings("ignore")


def arguments(folder, kind=transformers.TrainingArguments, **options):
    quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True, "save_strategy": "no", "max_grad_norm": 0}
    plain = {"optim": "sgd", "learning_rate": RATE, "lr_scheduler_type": "constant", "num_train_epochs": 1}
    return kind(str(folder / "out"), **quiet | plain | options)


def lightning_trainer(**options):
    quiet = ("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing")
    return lightning.Trainer(accelerator="cpu", **dict.fromkeys(quiet, False) | options)


class Module(lightning.LightningModule):
    def __init__(self, model, make_loader=None, factor=1):
        super().__init__()
        self.model, self.make_loader, self.factor, self.trained, self.evaluated = model, make_loader, factor, [], []

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch):
        self.trained.append(batch.ids)
        return self.model(**batch)["loss"] * self.factor

    def predict_step(self, batch):
        self.evaluated.append(batch)

    def test_step(self, batch):
        self.evaluated.append(batch)

    def validation_step(self, batch):
        self.evaluated.append(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), RATE)


class Energy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.heard = torch.nn.Parameter(torch.ones(())), []

    def forward(self, speech, speech_lengths, return_loss=True):
        self.heard += [float(row.square().sum()) for row in speech]
        return {"loss": self.scale * speech.square().mean()}


def halved(samples, rate, rng):
    return samples / 2


halved.in_evaluation = True


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"steps": 3}, {"drop_last": True}])
@pytest.mark.parametrize("way", ["evaluate", "fit", "validate", "test", "predict"])
def test_evaluation_hears_each_row_once_without_augmentation(manifest, tmp_path, options, way):
    corpus = wf.open(manifest).with_columns(text=None)
    task = wf.tasks.ASR(augment=[wf.augment.Speed(), halved, wf.augment.Gain()])
    loader = wf.Loader(wf.mix([corpus[:30], corpus[30:]], [1, 1]), task, batch_rows=3, workers=0, **options)
    if way == "evaluate":
        Trainer(model := Energy(), arguments(tmp_path, prediction_loss_only=True)).evaluate(loader)
        heard = model.heard
    else:
        module, trainer = Module(Energy()), lightning_trainer(max_epochs=1, num_sanity_val_steps=0)
        getattr(trainer, way)(module, *[loader] * (1 + (way == "fit")))
        heard = [float(row.square().sum()) for batch in module.evaluated for row in batch["speech"]]
        assert sorted(ids_of(module.evaluated)) == sorted(row.id for row in corpus)
    assert sorted(heard) == pytest.approx(sorted((row.audio() ** 2).sum() / 4 for row in corpus), rel=1e-4)


def ctc_model():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    drops = "hidden_dropout activation_dropout attention_dropout final_dropout layerdrop mask_time_prob"
    config = transformers.Wav2Vec2Config(conv_dim=[4] * 7, **sizes, **dict.fromkeys(drops.split(), 0.0))
    torch.manual_seed(0)
    return transformers.Wav2Vec2ForCTC(config)


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_a_summed_ctc_loss_gives_the_step_of_one_batch(manifest, tmp_path, rows):
    corpus, task = wf.open(manifest)[5:10].with_columns(text="3 4", start=0.0, duration=0.2), wf.tasks.CTC(Numbers())
    plain = ctc_model()
    loss = plain(**only_batch(corpus, task, workers=0)).loss
    loss.backward()
    expected = plain.lm_head.bias - RATE * plain.lm_head.bias.grad

    def loader():
        return wf.Loader(corpus, task, batch_rows=rows, workers=0)

    trainer = Trainer(ctc_model(), arguments(tmp_path, gradient_accumulation_steps=5), train_dataset=loader())
    assert trainer.evaluate(loader())["eval_loss"] == pytest.approx(loss.item() / 5, rel=1e-4)
    trainer.train()
    lightning_trainer(max_epochs=1, accumulate_grad_batches=5).fit(module := Module(ctc_model(), loader))
    for model in (trainer.model, module.model):
        torch.testing.assert_close(model.lm_head.bias, expected, atol=1e-4, rtol=1e-4)
    with pytest.raises(wf.Error, match="ctc_loss_reduction='mean'"):
        lightning_trainer(max_steps=1).fit(Module(ctc_model(), loader, factor=0.3))


def test_compute_loss_gets_the_rows_and_the_rate_counts_them(tmp_path):
    seen = []

    class Logging(Trainer):
        def compute_loss(self, model, inputs, *given, **options):
            seen.extend(inputs.ids)
            return super().compute_loss(model, inputs, *given, **options)

    metrics = Logging(Classifier(), arguments(tmp_path, max_steps=5), train_dataset=points(tmp_path)).train().metrics
    assert seen == ids_of(list(points(tmp_path))[:5])
    assert metrics["train_samples_per_second"] == pytest.approx(len(seen) / metrics["train_runtime"], rel=1e-3)


@pytest.mark.parametrize("moment", ["on_step_begin", "on_pre_optimizer_step", "on_step_end"])
@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("kind", [{}, {"steps": 8}])
def test_a_checkpoint_at_sigterm_loses_no_rows(tmp_path, moment, accumulate, kind):
    def trainer():
        settings = arguments(tmp_path, enable_jit_checkpoint=True, gradient_accumulation_steps=accumulate)
        return Trainer(Classifier(), settings, train_dataset=points(tmp_path, **kind))

    handler, first = signal.getsignal(signal.SIGTERM), trainer()
    (saving,) = (callback for callback in first.callback_handler.callbacks if hasattr(callback, "jit_manager"))

    def notice(args, state, control, **others):
        saving.jit_manager.is_checkpoint_requested = state.global_step == 2

    setattr(scheduler := transformers.TrainerCallback(), moment, notice)
    first.callback_handler.callbacks.insert(0, scheduler)
    first.train()
    (second := trainer()).train(resume_from_checkpoint=True)
    signal.signal(signal.SIGTERM, handler)
    assert first.state.global_step < second.state.global_step
    torch.testing.assert_close(second.model.scores, trained_plainly(points(tmp_path, **kind), 1, accumulate))


@pytest.mark.parametrize("size", ["get_tp_size", "get_cp_size"])
def test_trainers_processes_that_share_a_model_are_one_rank(tmp_path, monkeypatch, size):
    monkeypatch.setattr(Trainer, size, lambda trainer: 2)
    monkeypatch.setattr("accelerate.Accelerator.num_processes", 6)
    monkeypatch.setattr("accelerate.Accelerator.process_index", 3)
    expected = ids_of(points(tmp_path, rank=1, world_size=3))
    try:
        trainer = Trainer(Classifier(), arguments(tmp_path), train_dataset=points(tmp_path))
        assert ids_of(trainer.get_train_dataloader()) == expected
    finally:
        use_ranks(None)


TENSOR_PARALLEL = """
import json, sys
from pathlib import Path
import lightning, torch
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from regression import points

folder, seen = Path(sys.argv[1]), []

class Halves(lightning.LightningModule):
    def configure_model(self):
        self.up, self.down = torch.nn.Linear(1, 4), torch.nn.Linear(4, 1)
        plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
        parallelize_module(self, self.device_mesh["tensor_parallel"], plan)
    def train_dataloader(self):
        (own := folder / str(self.global_rank)).mkdir()
        return points(own)
    def training_step(self, batch):
        seen.extend(batch.ids)
        return self.down(self.up(batch["labels"].reshape(-1, 1).float())).mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)

strategy = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2)
quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy=strategy, max_epochs=1, **quiet)
trainer.fit(Halves())
(folder / f"{trainer.global_rank}.json").write_text(json.dumps(seen))
torch.distributed.barrier()
"""


def test_lightnings_tensor_parallel_ranks_get_the_same_batches(tmp_path):
    (tmp_path / "train.py").write_text(TENSOR_PARALLEL)
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    result = torchrun(2, tmp_path / "train.py", tmp_path, PYTHONPATH=path)
    assert result.returncode == 0, result.stderr
    assert [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)] == [ids_of(points(tmp_path))] * 2


@pytest.mark.parametrize("kind", [{}, {"steps": 12}])
def test_lightning_needs_no_callback_and_follows_reloaded_loaders(tmp_path, kind):
    def run(checkpoint=None, **options):
        limit = {"limit_train_batches": 4, "max_epochs": 3} if kind else {"max_epochs": 3}
        trainer = lightning_trainer(accumulate_grad_batches=2, reload_dataloaders_every_n_epochs=1, **limit | options)
        trainer.fit(module := Module(Classifier(), lambda: points(tmp_path, **kind)), ckpt_path=checkpoint)
        assert sum(isinstance(callback, LoaderCallback) for callback in trainer.callbacks) == 1
        return module

    expected = trained_plainly(points(tmp_path, **kind), 1 if kind else 3, 2)
    saving = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path / "out", every_n_train_steps=1, save_top_k=-1)
    torch.testing.assert_close(run(callbacks=[saving], enable_checkpointing=True).model.scores, expected)
    for checkpoint in sorted((tmp_path / "out").iterdir()):
        torch.testing.assert_close(run(checkpoint).model.scores, expected, msg=checkpoint.name)


def test_lightning_runs_other_data_as_it_would_without_wavefeed():
    class Plain(Module):
        def training_step(self, batch):
            return self.model.scale * batch.mean()

    data = torch.utils.data.DataLoader(torch.arange(4.0), batch_size=3)
    lightning_trainer(max_epochs=1, accumulate_grad_batches=2).fit(module := Plain(Energy()), data, data)
    assert module.model.scale.item() == pytest.approx(1 - RATE * (1 + 3) / 2)
    assert not module._forward_pre_hooks


def test_whisper_generates_each_row_in_its_language_and_task(manifest, tmp_path):
    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    wanted = {"language": ["de", "fr", "zh"], "task": ["transcribe", "translate", "transcribe"]}
    corpus = wf.open(MANIFEST)[:3]
    corpus = corpus.join({"id": [row.id for row in corpus], **wanted})
    loader = wf.Loader(corpus, wf.tasks.Whisper(processor), batch_rows=3, workers=0)
    settings = arguments(
        tmp_path, transformers.Seq2SeqTrainingArguments, predict_with_generate=True, generation_max_length=12
    )
    trainer = Seq2SeqTrainer(model, settings, processing_class=processor)
    features = only_batch(corpus, wf.tasks.Whisper(processor), workers=0)["input_features"]
    for given in ({}, {"language": "en", "task": "transcribe"}):
        found = processor.batch_decode(trainer.predict(loader, **given).predictions, skip_special_tokens=True)
        for row, own, text in zip(corpus, features, found, strict=True):
            options = {"language": row["language"], "task": row["task"]} | given
            assert text == processor.decode(
                model.generate(own[None], max_length=12, **options)[0], skip_special_tokens=True
            )
