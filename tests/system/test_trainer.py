"""Hugging Face's Trainer in one process. A loader's rank= and world_size= stand for other ranks."""

import json
import os
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import ids_of, torchrun
from regression import RATE, Classifier, points, trained_plainly

import wavefeed as wf
from wavefeed.integrations.transformers import Seq2SeqTrainer, Trainer


class Watched(Trainer):
    def training_step(self, model, batch, num_items_in_batch=None):
        self.seen.append(batch)
        self.rates.append(self.optimizer.param_groups[0]["lr"])
        return super().training_step(model, batch, num_items_in_batch)


def arguments(folder, kind=transformers.TrainingArguments, **options):
    usual = {"num_train_epochs": 2, "gradient_accumulation_steps": 2, "learning_rate": RATE, "save_steps": 1}
    quiet = {"report_to": "none", "disable_tqdm": True, "use_cpu": True, "optim": "sgd", "max_grad_norm": 0}
    return kind(str(folder / "out"), **usual | quiet | options)


def run(folder, loader, step=None, kind=Watched, **options):
    trainer = kind(Classifier(), arguments(folder, **options), train_dataset=loader)
    trainer.seen, trainer.rates = [], []
    trainer.train(resume_from_checkpoint=step and str(folder / "out" / f"checkpoint-{step}"))
    return trainer


class OwnLoss(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        return model(**inputs)["loss"]


def with_loss_function(*given, **options):
    class Fixed(Classifier):
        def forward(self):
            return self.scores

    def loss(scores, labels, num_items_in_batch):
        return -scores.log_softmax(0)[labels[labels >= 0]].sum() / num_items_in_batch

    trainer = Trainer(Fixed(), *given[1:], compute_loss_func=loss, **options)
    return trainer


@pytest.mark.parametrize("kind", [Trainer, OwnLoss, with_loss_function])
@pytest.mark.parametrize("accumulate", [1, 3])
def test_every_target_counts_the_same_and_fillers_not_at_all(tmp_path, kind, accumulate):
    options = {"bad": range(4, 8), "batch_seconds": None, "batch_rows": 2, "shuffle": False, "rows": 19}
    trainer = run(
        tmp_path,
        points(tmp_path, **options),
        None,
        kind,
        gradient_accumulation_steps=accumulate,
        lr_scheduler_type="constant",
        save_strategy="no",
    )
    torch.testing.assert_close(trainer.model.scores, trained_plainly(points(tmp_path, **options), 2, accumulate))


@pytest.mark.parametrize(
    "options", [{}, {"max_steps": 11}, {"num_train_epochs": 1.5, "gradient_accumulation_steps": 4}]
)
def test_a_resume_from_any_checkpoint_ends_with_the_same_weights(tmp_path, options):
    whole = run(tmp_path, points(tmp_path), **options)
    for step in range(1, whole.state.global_step + 1):
        resumed = run(tmp_path, points(tmp_path), step, save_strategy="no", **options)
        assert torch.equal(resumed.model.scores, whole.model.scores), step
        assert resumed.state.global_step == whole.state.global_step


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 1), (1, 4), (5, 2)])
@pytest.mark.parametrize("accumulate", [1, 3])
def test_other_ranks_take_over_the_rest_of_the_data_and_of_the_schedule(tmp_path, before, after, accumulate):
    def loader(world_size):
        return points(tmp_path, 70, rank=0, world_size=world_size)

    first = run(tmp_path, loader(before), gradient_accumulation_steps=accumulate)
    for step in range(1, first.state.global_step, 7 // accumulate):
        state = json.loads((tmp_path / f"out/checkpoint-{step}/wavefeed_state.json").read_text())["loader"]
        (plain := loader(after)).load_state_dict(state)
        epochs = [list(plain) for _ in range(state["epoch"], 2)]
        resumed = run(tmp_path, loader(after), step, gradient_accumulation_steps=accumulate, save_strategy="no")
        assert [batch.ids for batch in resumed.seen] == [batch.ids for epoch in epochs for batch in epoch]
        steps = sum(-(-len(epoch) // accumulate) for epoch in epochs)
        assert resumed.state.global_step == resumed.state.max_steps == step + steps
        assert resumed.state.epoch == 2
        planned = 2 * -(-len(plain) // accumulate)
        assert list(dict.fromkeys(resumed.rates)) == pytest.approx(
            [RATE * left / planned for left in range(steps, 0, -1)]
        )


def test_with_max_steps_the_step_and_the_rate_go_on(tmp_path):
    options = {"max_steps": 12, "gradient_accumulation_steps": 1}
    first = run(tmp_path, points(tmp_path), **options)
    resumed = run(tmp_path, points(tmp_path, rank=0, world_size=4), 3, **options)
    assert (resumed.state.global_step, resumed.rates) == (12, first.rates[3:])
    assert all(a.ids != b.ids for a, b in pairwise(resumed.seen))


def test_a_checkpoint_without_a_state_or_of_other_data(tmp_path):
    run(tmp_path, points(tmp_path), max_steps=2)
    with pytest.raises(wf.Error, match="seed was 0 and is 1"):
        run(tmp_path, points(tmp_path, seed=1), 2)
    shutil.move(tmp_path / "out/checkpoint-2/wavefeed_state.json", tmp_path)
    with pytest.raises(wf.Error, match="ignore_data_skip=True"):
        run(tmp_path, points(tmp_path), 2)
    assert ids_of(run(tmp_path, points(tmp_path), 2, ignore_data_skip=True).seen)[:24] == ids_of(points(tmp_path))


def test_evaluation_has_each_row_once_in_order_and_a_loss_over_all_targets(tmp_path):
    loader = points(tmp_path, shuffle=False, bad=range(3, 20), batch_rows=2)
    batches = list(loader)
    assert any(batch.filler for batch in batches)
    rows = {
        int(key[1:]): own[own >= 0]
        for b in batches
        if not b.filler
        for key, own in zip(b.ids, b["labels"], strict=True)
    }
    loader.set_epoch(0)
    trainer = Trainer(
        Classifier(),
        arguments(tmp_path, include_for_metrics=["loss"]),
        eval_dataset={"dev": loader},
        compute_metrics=lambda found: {"rows": len(found.losses), "best": found.predictions.max()},
        preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1),
    )
    output = trainer.predict(loader)
    assert [own[own >= 0].tolist() for own in output.label_ids] == [rows[n].tolist() for n in sorted(rows)]
    assert output.metrics["test_loss"] == pytest.approx(
        Classifier()(torch.cat(list(rows.values()))[None])["loss"].item()
    )
    assert trainer.evaluate().items() >= {"eval_dev_rows": 7, "eval_dev_best": 4}.items()


def test_a_sequence_to_sequence_model_trains_and_generates(tmp_path):
    class Copy(wf.Task):
        def example(self, row, rng):
            return torch.full((int(row.duration),), 3)

        def collate(self, examples):
            pad = torch.nn.utils.rnn.pad_sequence
            return {"input_ids": pad(examples, True), "labels": pad(examples, True, -100)}

    config = transformers.T5Config(
        vocab_size=8, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=1, decoder_start_token_id=0
    )
    loader = wf.Loader(points(tmp_path)._corpus, Copy(), batch_seconds=16, workers=0)
    options = {"predict_with_generate": True, "generation_max_length": 5, "save_strategy": "no", "num_train_epochs": 6}
    torch.manual_seed(0)
    model = transformers.T5ForConditionalGeneration(config)
    trainer = Seq2SeqTrainer(
        model, arguments(tmp_path, transformers.Seq2SeqTrainingArguments, **options), train_dataset=loader
    )
    trainer.train()
    assert np.array_equal(trainer.predict(loader).predictions[:, 1], [3] * 24)


def test_a_search_for_the_batch_size_is_refused(tmp_path):
    with pytest.raises(wf.Error, match=r"auto_find_batch_size cannot"):
        run(tmp_path, points(tmp_path), auto_find_batch_size=True)


def test_the_stock_trainer_says_what_to_use(tmp_path):
    trainer = transformers.Trainer(Classifier(), arguments(tmp_path), train_dataset=points(tmp_path))
    with pytest.raises(wf.Error, match=r"import Trainer from wavefeed\.integrations\.transformers"):
        trainer.train()


@pytest.mark.parametrize("options", [{}, {"max_steps": 4}, {"gradient_accumulation_steps": 1, "num_train_epochs": 0.5}])
def test_a_stream_is_one_epoch_and_resumes_from_any_checkpoint(tmp_path, options):
    whole = run(tmp_path, points(tmp_path, steps=11), lr_scheduler_type="constant", **options)
    assert len(whole.seen) == (8 if "max_steps" in options else 11)
    assert whole.state.global_step == whole.state.max_steps
    accumulate = whole.args.gradient_accumulation_steps
    torch.testing.assert_close(
        whole.model.scores, trained_plainly(points(tmp_path, steps=len(whole.seen)), 1, accumulate)
    )
    whole = run(tmp_path, points(tmp_path, steps=11), **options)
    for step in range(1, whole.state.global_step + 1):
        resumed = run(tmp_path, points(tmp_path, steps=11), step, save_strategy="no", **options)
        assert torch.equal(resumed.model.scores, whole.model.scores), step
        assert resumed.state.global_step == whole.state.global_step


def test_max_steps_past_a_stream_are_refused_with_the_steps_that_they_need(tmp_path):
    with pytest.raises(wf.Error, match="Give the loader steps=14"):
        run(tmp_path, points(tmp_path, steps=7), max_steps=7)
    assert len(run(tmp_path, points(tmp_path, steps=14), max_steps=7).seen) == 14


KILLED_AND_CHANGED = """
import json, os, signal, sys
from pathlib import Path

import torch
import transformers
from regression import Classifier, Points
from streams import lognormal, source

import wavefeed as wf
from wavefeed.integrations.transformers import Trainer

folder, second = Path(sys.argv[1]), sys.argv[2] == "second"
parts = {name: source(name, lognormal(2000), bad=[False] * 2000) for name in ("abc" if second else "ab")}
loader = wf.Loader(wf.mix(parts), Points(), batch_seconds=40 if second else 80, steps=40, workers=0, allow_changes=True)

class Watched(Trainer):
    def training_step(self, model, batch, num_items_in_batch=None):
        step = self.state.global_step
        if step == 13 and not second:
            os.kill(os.getpid(), signal.SIGKILL)
        padded = len(batch.ids) * max(row.duration for row in batch.rows)
        with open(folder / f"{sys.argv[2]}-{self.args.process_index}", "a") as log:
            print(json.dumps([step, batch.ids, padded, self.optimizer.param_groups[0]["lr"]]), file=log)
        return super().training_step(model, batch, num_items_in_batch)

arguments = transformers.TrainingArguments(
    str(folder / "out"), save_steps=5, gradient_accumulation_steps=2, learning_rate=0.1, optim="sgd", use_cpu=True,
    ddp_backend="gloo", report_to="none", disable_tqdm=True,
)
Watched(Classifier(), arguments, train_dataset=loader).train(resume_from_checkpoint=second or None)
torch.distributed.destroy_process_group()
"""


def test_two_killed_ranks_go_on_as_three_with_a_smaller_budget_and_a_new_source(tmp_path):
    (tmp_path / "train.py").write_text(KILLED_AND_CHANGED)
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    assert torchrun(2, tmp_path / "train.py", tmp_path, "first", PYTHONPATH=path).returncode != 0
    done = torchrun(3, tmp_path / "train.py", tmp_path, "second", PYTHONPATH=path)
    assert done.returncode == 0, done.stderr
    assert "the source 'c' is new" in done.stderr
    assert "batch_seconds was 80.0 and is 40.0" in done.stderr

    def logged(name):
        return [json.loads(line) for file in tmp_path.glob(f"{name}-?") for line in file.read_text().splitlines()]

    first = [own for own in logged("first") if own[0] < 10]
    second = logged("second")
    assert (len(first), sorted(own[0] for own in second)) == (40, sorted([*range(10, 20)] * 6))
    assert max(own[2] for own in second) <= 40 < max(own[2] for own in first)
    assert [own[3] for own in second] == pytest.approx([0.1 * (20 - own[0]) / 20 for own in second])
    ids = [key for own in first + second for key in own[1]]
    assert len(set(ids)) == len(ids)
    assert {key[0] for own in second for key in own[1]} == set("abc")
