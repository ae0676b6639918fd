"""FunASR's own training script on a tiny Paraformer: with its dataset, and then with ours, stopped and resumed."""

import json
from pathlib import Path

import funasr.utils.version_checker
import torch
from tones import WORDS, write_tones

funasr.utils.version_checker.check_for_update = lambda *_, **__: None

from funasr.bin.train import main  # noqa: E402
from funasr.models.paraformer.model import Paraformer  # noqa: E402
from funasr.register import tables  # noqa: E402

import wavefeed.compat.funasr  # noqa: E402

losses = []
forward = Paraformer.forward


def recorded(model, *arguments, **batch):
    result = forward(model, *arguments, **batch)
    if model.training:
        losses.append(result[0].item())
    return result


def train(folder, epochs):
    losses.clear()
    block = {"attention_heads": 2, "linear_units": 32, "num_blocks": 1, "dropout_rate": 0, "positional_dropout_rate": 0}
    main(
        model="Paraformer",
        model_conf={"ctc_weight": 0.0, "predictor_weight": 1.0, "predictor_bias": 1, "sampling_ratio": 0.0},
        encoder="SANMEncoder",
        encoder_conf=block | {"output_size": 32, "input_layer": "pe"},
        decoder="ParaformerSANMDecoder",
        decoder_conf=block | {"att_layer_num": 1},
        predictor="CifPredictorV2",
        predictor_conf={"idim": 32, "l_order": 1, "r_order": 1, "dropout": 0.0, "tail_threshold": 0.45},
        frontend="WavFrontend",
        frontend_conf={"lfr_m": 7, "lfr_n": 6, "dither": 0.0},
        tokenizer="CharTokenizer",
        tokenizer_conf={"token_list": ["<blank>", "<s>", "</s>", *WORDS, "<space>", "<unk>"]},
        optim_conf={"lr": 0.005},
        scheduler_conf={"warmup_steps": 5},
        dataset="AudioDataset",
        dataset_conf={"index_ds": "IndexDSJsonl", "batch_type": "example", "batch_size": 4, "num_workers": 2},
        train_conf={"max_epoch": epochs, "resume": True, "keep_nbest_models": 1, "avg_nbest_model": 1},
        train_data_set_list="train.jsonl",
        valid_data_set_list="train.jsonl",
        output_dir=folder,
        device="cpu",
        disable_update=True,
    )
    return list(losses)


class Letters:
    bos_token_id, eos_token_id, pad_token_id = 1, 2, 0

    def encode(self, text, add_special_tokens=True):
        return [1] * add_special_tokens + list(text.encode())


def llm_items():
    frontend = tables.frontend_classes["WavFrontend"](dither=0.0)
    return list(
        map(
            tables.dataset_classes["AudioLLMDataset"]("train.jsonl", "IndexDSJsonl", frontend, Letters()).__getitem__,
            range(4),
        )
    )


if __name__ == "__main__":
    with open("train.jsonl", "w") as manifest:
        for row in write_tones(Path.cwd()):
            lengths = {"source_len": row["samples"] // 160, "target_len": len(row["text"])}
            print(json.dumps({"source": row["audio"], "target": row["text"]} | lengths), file=manifest)
    Paraformer.forward = recorded
    theirs, their_items = train("theirs", 4), llm_items()
    wavefeed.compat.funasr.register()
    assert tables.dataset_classes["AudioDataset"] is wavefeed.compat.funasr.AudioDataset
    torch.testing.assert_close(llm_items(), their_items, rtol=0, atol=1e-3)
    Path("losses.json").write_text(
        json.dumps({"expected": theirs, "first": train("ours", 2), "rest": train("ours", 4)})
    )
