"""Small untrained models of the kinds that `prepare` loads, saved as transformers saves them."""

import torch
import transformers as hf


def _dac():
    config = hf.DacConfig(
        encoder_hidden_size=4,
        decoder_hidden_size=16,
        downsampling_ratios=[2, 4, 8, 8],
        n_codebooks=3,
        sampling_rate=44_100,
    )
    return hf.DacModel(config), None


def _encodec():
    return hf.EncodecModel(hf.EncodecConfig(hidden_size=8, num_filters=2, target_bandwidths=[1.5, 3.0])), None


def mimi_config():
    sizes = {"hidden_size": 16, "num_filters": 2, "upsample_groups": 16, "intermediate_size": 16, "codebook_dim": 8}
    heads = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
    return hf.MimiConfig(num_quantizers=4, vector_quantization_hidden_dimension=8, **sizes, **heads)


def _mimi():
    return hf.MimiModel(mimi_config()), None


def _wavtokenizer():
    sizes = {"num_filters": 2, "hidden_size": 32, "codebook_dim": 32, "decoder_num_layers": 1}
    config = hf.WavTokenizerConfig(decoder_hidden_size=32, decoder_intermediate_size=8, **sizes)
    return hf.WavTokenizerModel(config), hf.WavTokenizerFeatureExtractor()


def _xcodec():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    acoustic = {"encoder_hidden_size": 2, "decoder_hidden_size": 16, "downsampling_ratios": [8, 5, 4, 2]}
    config = hf.XcodecConfig(
        acoustic_model_config=hf.DacConfig(**acoustic), semantic_model_config=hf.HubertConfig(conv_dim=[4] * 7, **sizes)
    )
    return hf.XcodecModel(config), hf.DacFeatureExtractor(sampling_rate=16_000, hop_length=320)


def _liquid_codec():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "layer_types": ["conv"]}
    config = hf.LiquidCodecConfig(encoder_config=sizes | {"subsampling_conv_channels": 4}, decoder_config=sizes)
    return hf.LiquidCodecModel(config), hf.LiquidCodecFeatureExtractor()


def _whisper():
    sizes = {
        f"{side}_{name}": 1 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")
    }
    return hf.WhisperForConditionalGeneration(hf.WhisperConfig(d_model=8, **sizes)), hf.WhisperFeatureExtractor()


def _wav2vec2():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    return hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(conv_dim=[4] * 7, **sizes)), hf.Wav2Vec2FeatureExtractor()


def saved_model(kind, folder, seed=0):
    torch.manual_seed(seed)
    model, extractor = globals()[f"_{kind}"]()
    for name, buffer in model.named_buffers():
        if name.endswith(("embed", "embed_sum")):  # codebooks start as zeros, which would make every code 0
            buffer.normal_(std=0.05)
    model.save_pretrained(folder)
    if extractor:
        extractor.save_pretrained(folder)
    return model.eval()
