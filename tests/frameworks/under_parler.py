"""Parler-TTS's own training script on a tiny model, with its data code and with ours. Then `prepare` and `CodecTTS`."""

import json
import math
import sys
from pathlib import Path

import datasets
import parler_tts
import tokenizers
import torch
import transformers
from tones import WORDS, write_tones
from training import run_parler_tts_training as script

import wavefeed as wf
from wavefeed.compat import parler

EOS, BOS, VOCABULARY = 1024, 1025, 1088
losses = []


def save_model():
    vocabulary = {word: number for number, word in enumerate(["<pad>", "<unk>", *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", unk_token="<unk>")
    text = transformers.T5Config(vocab_size=6, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, dropout_rate=0)
    codec = transformers.EncodecConfig([1.0], 16_000, hidden_size=8, num_filters=2, num_lstm_layers=1)
    sizes = {"num_hidden_layers": 1, "ffn_dim": 16, "num_attention_heads": 2, "hidden_size": 16, "num_codebooks": 2}
    ids = {"pad_token_id": EOS, "eos_token_id": EOS, "bos_token_id": BOS}
    decoder = parler_tts.ParlerTTSDecoderConfig(VOCABULARY, dropout=0.0, **sizes, **ids)
    config = parler_tts.ParlerTTSConfig.from_sub_models_config(text, codec, decoder, vocab_size=6)
    config.update({"pad_token_id": EOS, "decoder_start_token_id": BOS})
    model = parler_tts.ParlerTTSForConditionalGeneration(config)
    for layer in model.audio_encoder.quantizer.layers:
        layer.codebook.embed.normal_(0, 0.05)
    extractor = transformers.EncodecFeatureExtractor(sampling_rate=16_000)
    for part in (model, tokenizer, extractor):
        part.save_pretrained("model")
    model.audio_encoder.save_pretrained("codec")
    return model, tokenizer


def train(folder, *more):
    losses.clear()
    sys.argv[1:] = (
        f"""--model_name_or_path model --train_dataset_name data --train_dataset_config_name default
        --train_metadata_dataset_name captions --eval_metadata_dataset_name captions --id_column_name id
        --eval_split_name train --prompt_column_name text --description_column_name caption --bandwidth 1.0
        --save_to_disk {folder}/saved --temporary_save_to_disk {folder}/codes --output_dir {folder}/out
        --do_train --do_eval --eval_steps 100 --per_device_train_batch_size 16 --num_train_epochs 6 --save_steps 3
        --learning_rate 0.01 --dataloader_num_workers 2 --preprocessing_num_workers 1 --report_to none
        --logging_steps 1 --attn_implementation sdpa --use_cpu""".split()
        + list(more)
    )
    script.main()
    return list(losses)


def record(accelerator, metrics, prefix, **_):
    if prefix == "train":
        losses.append(metrics["loss"].item())


def check_the_task(model, tokenizer, rows):
    """With equal logits, Parler's summed loss tells how many targets it counts."""
    task = wf.tasks.CodecTTS(tokenizer)
    batch = next(iter(wf.Loader(wf.prepare(wf.open(rows), "codec", "prepared", workers=0), task, batch_rows=4)))
    for head in model.decoder.lm_heads:
        torch.nn.init.zeros_(head.weight)
    summed = sum(model(**batch, loss_reduction="sum").per_codebook_losses)
    assert round(summed.item() / math.log(VOCABULARY)) == task.count_targets(batch)


def check_the_wrapper(row):
    codec = parler_tts.DACModel(parler_tts.DACConfig(num_codebooks=2)).eval()
    codec.save_pretrained("dac")
    corpus = wf.open([row])
    wave = torch.as_tensor(corpus[0].audio(44_100))[None, None]
    with torch.no_grad():  # it would drop a last frame that is not whole
        expected = codec.encode(torch.nn.functional.pad(wave, (0, -wave.shape[2] % 512))).audio_codes[0, 0]
    assert wf.prepare(corpus, "dac", "by-dac", workers=0)[0].array("codes").tolist() == expected.tolist()


if __name__ == "__main__":
    torch.manual_seed(0)
    rows = [row | {"caption": "a b", "id": str(number)} for number, row in enumerate(write_tones(Path.cwd()))]
    model, tokenizer = save_model()
    check_the_task(model, tokenizer, rows)
    check_the_wrapper(rows[0])
    stored = [row | {"audio": {"bytes": Path(row["audio"]).read_bytes(), "path": None}} for row in rows]
    table = datasets.Dataset.from_list(stored).cast_column("audio", datasets.Audio())
    table.remove_columns("caption").to_parquet("data/train.parquet")
    table.select_columns(["id", "caption"]).to_parquet("captions/train.parquet")
    script.log_metric = record
    expected = train("theirs")
    for name in ("load_multiple_datasets", "DataCollatorParlerTTSWithPadding", "DataCollatorEncodecWithPadding"):
        setattr(script, name, getattr(parler, name))
    first = train("ours")[:3]
    (checkpoint,) = Path("ours/out").glob("checkpoint-3-*")
    rest = train("ours", "--resume_from_checkpoint", str(checkpoint))
    Path("losses.json").write_text(json.dumps({"expected": expected, "first": first, "rest": rest}))
