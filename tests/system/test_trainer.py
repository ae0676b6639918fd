"""Hugging Face's Trainer in one process. A loader's rank= and world_size= stand for other ranks."""

import json
import shutil
from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers
from helpers import ids_of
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
    with pytest.raises(wf.Error, match=r"import that from wavefeed\.integrations\.transformers"):
        trainer.train()
