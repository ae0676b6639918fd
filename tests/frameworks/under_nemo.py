"""The program of the guide for NeMo on a tiny Conformer: unbroken, and stopped and resumed."""

import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import lightning.pytorch as pl
import pytest
import sentencepiece
import torch
from manual import PROJECT, blocks_of
from nemo.collections.asr.data.audio_to_text import AudioToBPEDataset
from nemo.collections.asr.models import EncDecCTCModelBPE
from omegaconf import OmegaConf
from tones import write_tones

import wavefeed as wf

MODULES = "nemo.collections.asr.modules"
losses, rates = [], []
training_step = EncDecCTCModelBPE.training_step


class Stop(Exception):
    pass


def save_model(texts):
    Path("tokens").mkdir()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix="tokens/tokenizer", model_type="char", bos_id=-1, eos_id=-1
    )
    Path("tokens/vocab.txt").write_text("a\n")
    no_dropout = dict.fromkeys(["dropout", "dropout_pre_encoder", "dropout_emb", "dropout_att"], 0.0)
    config = {
        "sample_rate": 16_000,
        "tokenizer": {"dir": "tokens", "type": "bpe"},
        "preprocessor": {"_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor", "features": 80, "dither": 0.0},
        "encoder": {"_target_": f"{MODULES}.ConformerEncoder", "feat_in": 80, "n_layers": 1, "d_model": 32}
        | no_dropout,
        "decoder": {"_target_": f"{MODULES}.ConvASRDecoder", "feat_in": 32, "num_classes": -1, "vocabulary": []},
        "optim": {"name": "adamw", "lr": 0.005, "sched": {"name": "CosineAnnealing", "warmup_steps": 2}},
    }
    model = EncDecCTCModelBPE(OmegaConf.create(config))
    model.save_to("model.nemo")
    return model


def train(stop=None):
    def recorded(model, batch, index):
        if model.global_step == stop:
            raise Stop
        result = training_step(model, batch, index)
        losses.append(result["loss"].item())
        rates.append(model.trainer.optimizers[0].param_groups[0]["lr"])
        return result

    losses.clear()
    EncDecCTCModelBPE.training_step = recorded
    with suppress(Stop):
        program.main("model.nemo", "train.jsonl", steps=20, batch_seconds=5, save_steps=5)
    return list(losses)


def check_against_nemos_dataset(model):
    """Equal tensors give equal losses."""
    dataset = AudioToBPEDataset("train.jsonl", model.tokenizer, 16_000, use_start_end_token=False)
    for batch in wf.Loader(wf.open("train.jsonl"), wf.tasks.ASR(tokenizer=model.tokenizer), batch_seconds=5):
        theirs = dataset.collate_fn([dataset[row.index] for row in batch.rows])
        ours = program.Data(None).on_before_batch_transfer(batch, 0)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_dtype=False)


def check_that_the_schedule_is_not_lost(model):
    trainer = pl.Trainer(max_epochs=1, limit_val_batches=0, logger=False, enable_checkpointing=False)
    model.set_trainer(trainer)
    loader = wf.Loader(wf.open("train.jsonl"), wf.tasks.ASR(tokenizer=model.tokenizer), batch_seconds=5)
    with pytest.raises(wf.Error, match="max_steps="):
        trainer.fit(model, datamodule=program.Data(lambda: loader))


if __name__ == "__main__":
    (block,) = [one for one in blocks_of(PROJECT / "docs/guides/from-nemo.md") if one.file == "train_nemo.py"]
    Path(block.file).write_text(block.code)
    sys.path.insert(0, str(Path.cwd()))
    import train_nemo as program

    rows = write_tones(Path.cwd())
    lines = [{"audio_filepath": row["audio"], "duration": row["samples"] / 16_000, "text": row["text"]} for row in rows]
    Path("train.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    model = save_model([row["text"] for row in rows])
    check_against_nemos_dataset(model)
    check_that_the_schedule_is_not_lost(model)
    expected = train()
    assert rates[0] < max(rates) > 10 * rates[-1]
    shutil.rmtree("checkpoints")
    Path("losses.json").write_text(json.dumps({"expected": expected, "first": train(stop=10), "rest": train()}))
