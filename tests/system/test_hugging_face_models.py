"""Small untrained models of each class take `model(**batch)`, hear the audio, and learn."""

from unittest import mock

import numpy as np
import pytest
import torch
import transformers as hf
from helpers import only_batch
from models import mimi_config
from processors import processor_of
from tokenizer_kinds import byte_bpe

import wavefeed as wf
from wavefeed.demo.files import MANIFEST
from wavefeed.tasks import Chat, CodecLM, CodecTTS, Processor

pytestmark = pytest.mark.slow
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = SIZES | {"num_key_value_heads": 2}


def qwen2_audio():
    processor = processor_of("qwen2_audio")
    config = hf.Qwen2AudioConfig(
        audio_config={"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 1, "encoder_ffn_dim": 16},
        text_config={"model_type": "qwen2", "vocab_size": len(processor.tokenizer), **DECODER},
        audio_token_index=processor.audio_token_id,
    )
    return Chat(processor), hf.Qwen2AudioForConditionalGeneration(config), "audio_tower.conv1"


def audio_flamingo():
    processor = processor_of("audio_flamingo")
    config = hf.AudioFlamingo3Config(
        audio_config=SIZES,
        text_config={"model_type": "qwen2", "vocab_size": len(processor.tokenizer), **DECODER},
        audio_token_id=processor.audio_token_id,
    )
    return Chat(processor), hf.AudioFlamingo3ForConditionalGeneration(config), "audio_tower.conv1"


def gemma_3n():
    """Its tower for images needs timm and is never called, so it is left out."""
    processor = processor_of("gemma_3n")
    tokenizer = processor.tokenizer
    names = ("boi", "eoi", "image", "boa", "eoa", "audio")
    text = {"vocab_size": len(tokenizer), "vocab_size_per_layer_input": tokenizer.eoi_token_id, "head_dim": 16}
    layers = {"num_kv_shared_layers": 0, "layer_types": ["full_attention"], "activation_sparsity_pattern": [0.0]}
    audio = {"hidden_size": 16, "conf_num_hidden_layers": 1, "sscp_conv_channel_size": [4, 4]}
    config = hf.Gemma3nConfig(
        text_config=DECODER | text | layers | {"hidden_size_per_layer_input": 8, "laurel_rank": 4},
        vision_config={"hidden_size": 8, "vocab_size": 2, "vocab_offset": tokenizer.eoi_token_id},
        audio_config=audio | {"vocab_size": 2, "vocab_offset": tokenizer.eoa_token_id},
        **{f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in names},
    )
    from_config = hf.AutoModel.from_config

    def unless_for_images(own):
        return torch.nn.Identity() if isinstance(own, hf.Gemma3nVisionConfig) else from_config(own)

    with mock.patch.object(hf.AutoModel, "from_config", unless_for_images):
        return Chat(processor), hf.Gemma3nForConditionalGeneration(config), "audio_tower.subsample"


def _parakeet_options(processor):
    encoder = SIZES | {"subsampling_conv_channels": 8, "layerdrop": 0, "subsampling_factor": 4}
    tokenizer = processor.tokenizer
    return {"encoder_config": encoder, "vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}


def parakeet_ctc():
    processor = processor_of("parakeet_ctc")
    model = hf.ParakeetForCTC(hf.ParakeetCTCConfig(**_parakeet_options(processor)))
    return Processor(processor), model, "encoder.subsampling"


def parakeet_tdt():
    processor = processor_of("parakeet_tdt")
    decoder = {"decoder_hidden_size": 16, "num_decoder_layers": 1, "blank_token_id": processor.blank_token_id}
    model = hf.ParakeetForTDT(hf.ParakeetTDTConfig(**_parakeet_options(processor), **decoder))
    return Processor(processor), model, "encoder.subsampling"


def w2v_bert():
    processor = processor_of("w2v_bert")
    options = {"ctc_loss_reduction": "mean", "layerdrop": 0, "vocab_size": len(processor.tokenizer)}
    return Processor(processor), hf.Wav2Vec2BertForCTC(hf.Wav2Vec2BertConfig(**SIZES, **options)), "feature_projection"


def moonshine():
    processor = processor_of("moonshine")
    sides = {
        f"{side}_num_{name}": 1 for side in ("encoder", "decoder") for name in ("hidden_layers", "attention_heads")
    }
    config = hf.MoonshineConfig(vocab_size=300, hidden_size=32, intermediate_size=32, pad_token_id=2, **sides)
    return Processor(processor), hf.MoonshineForConditionalGeneration(config), "encoder.conv1"


def speech2text():
    processor = processor_of("speech2text")
    sides = {
        f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")
    }
    ids = {"pad_token_id": processor.tokenizer.pad_token_id, "decoder_start_token_id": 0}
    config = hf.Speech2TextConfig(vocab_size=len(processor.tokenizer), d_model=32, conv_channels=16, **sides, **ids)
    return Processor(processor), hf.Speech2TextForConditionalGeneration(config), "encoder.conv"


def csm():
    processor = processor_of("csm")
    codes = {"num_codebooks": 4, "vocab_size": 2051}
    config = hf.CsmConfig(
        depth_decoder_config=DECODER | codes | {"backbone_hidden_size": 32},
        codec_config=mimi_config(),
        text_vocab_size=len(processor.tokenizer),
        audio_token_id=processor.audio_token_id,
        audio_eos_token_id=processor.audio_eos_token_id,
        pad_token_id=0,
        bos_token_id=1,
        **DECODER | codes,
    )
    return Processor(processor), hf.CsmForConditionalGeneration(config), "embed_audio_tokens"


def dia():
    sizes = DECODER | {"head_dim": 16}
    cross = {"cross_num_attention_heads": 2, "cross_num_key_value_heads": 2, "cross_head_dim": 8}
    config = hf.DiaConfig(encoder_config=sizes, decoder_config=sizes | cross | {"cross_hidden_size": 32})
    return Processor(processor_of("dia")), hf.DiaForConditionalGeneration(config), "decoder.embeddings"


def musicgen():
    tokenizer = byte_bpe(pad_token="<pad>")
    ids = {"vocab_size": 64, "pad_token_id": 64, "bos_token_id": 64}
    config = hf.MusicgenConfig(
        text_encoder=hf.T5Config(vocab_size=len(tokenizer), d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2),
        audio_encoder=hf.EncodecConfig(hidden_size=8, num_filters=2),
        decoder=hf.MusicgenDecoderConfig(hidden_size=32, ffn_dim=32, num_hidden_layers=1, **ids),
    )
    config.decoder.decoder_start_token_id = 64
    task = CodecTTS(tokenizer, codebooks=4, eos_id=64, bos_id=64)
    return task, hf.MusicgenForConditionalGeneration(config), "decoder.embed_tokens"


def llama():
    tokenizer = byte_bpe()
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=len(tokenizer) + 4 * 64, **DECODER))
    return CodecLM(tokenizer, codebook_size=64, pack=400), model, "embed_tokens"


RECOGNISERS = [parakeet_ctc, parakeet_tdt, w2v_bert, moonshine, speech2text]


def rows(make=None):
    corpus = wf.open(MANIFEST)[1:4].with_columns(
        text=lambda row: "".join(letter for letter in row.text().lower() if letter.isalpha() or letter == " "),
        codes=lambda row: np.random.default_rng(row.index).integers(64, size=(4, 10 + row.index)),
    )
    return corpus.with_columns(caption=wf.Row.text).with_columns(text=None) if make is musicgen else corpus


@pytest.mark.parametrize("make", [qwen2_audio, audio_flamingo, gemma_3n, *RECOGNISERS, csm, dia, musicgen, llama])
def test_the_model_takes_the_batch_as_it_is_and_learns(make):
    torch.manual_seed(0)
    task, model, audio_side = make()
    (batch,) = wf.Loader(rows(make), task, batch_rows=3, workers=0)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    losses = []
    for _ in range(15):
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"{make.__name__}: loss {losses[0]:.2f} to {losses[-1]:.2f}")
    gradients = [weight.grad for name, weight in model.named_parameters() if audio_side in name]
    assert any(gradient is not None and gradient.any() for gradient in gradients)
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize("make", [qwen2_audio, parakeet_ctc, parakeet_tdt, w2v_bert, moonshine, musicgen])
def test_num_targets_is_what_the_loss_is_a_mean_over(make):
    torch.manual_seed(0)
    task, model, _ = make()
    corpus = rows(make)
    together = only_batch(corpus, task, workers=0)
    alone = list(wf.Loader(corpus, task, batch_rows=1, workers=0))
    assert together.num_targets == sum(batch.num_targets for batch in alone)
    with torch.no_grad():
        summed = sum(model.eval()(**batch).loss.item() * batch.num_targets for batch in alone)
        assert model(**together).loss.item() * together.num_targets == pytest.approx(summed, rel=2e-3)
