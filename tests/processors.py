"""Hugging Face's own processors, with default extractors and small tokenizers, so that nothing is downloaded."""

import json
import tempfile
from functools import cache
from pathlib import Path

import tokenizers
import torch
import transformers as hf
from tokenizer_kinds import SENTENCES, byte_bpe

_FLAMINGO = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% for part in m.content %}{{ '<sound>' if part.type == 'audio' else part.text }}{% endfor %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_GEMMA = (
    "{{ bos_token }}{% for m in messages %}<start_of_turn>{{ 'model' if m.role == 'assistant' else m.role }}\n"
    "{% if m.content is string %}{{ m.content | trim }}{% else %}"
    "{% for part in m.content %}{{ '<audio_soft_token>' if part.type == 'audio' else part.text | trim }}{% endfor %}"
    "{% endif %}<end_of_turn>\n{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)
_CSM = (
    "{% for m in messages %}<|im_start|>[{{ m.role }}]{{ m.content[0].text }}<|im_end|>"
    "{% if m.content | length > 1 %}<|AUDIO|><|audio_eos|>{% endif %}{% endfor %}"
)
_GEMMA_TOKENS = {
    "boi_token": "<start_of_image>",
    "boa_token": "<start_of_audio>",
    "eoi_token": "<end_of_image>",
    "image_token": "<image_soft_token>",
    "eoa_token": "<end_of_audio>",
    "audio_token": "<audio_soft_token>",
}


def _qwen2_audio():
    tokenizer = byte_bpe(["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"], pad_token="<|endoftext|>")
    return hf.Qwen2AudioProcessor(hf.WhisperFeatureExtractor(feature_size=128), tokenizer)


class _OmniWithoutVision(hf.Qwen2_5OmniProcessor):
    """Its processors of images and videos need torchvision."""

    def check_argument_for_proper_class(self, argument_name, argument):
        return None


def _qwen_omni():
    names = {"audio": "AUDIO", "image": "IMAGE", "video": "VIDEO"}
    names |= {name: name for name in ("audio_bos", "audio_eos", "vision_bos", "vision_eos")}
    tokens = {f"{name}_token": f"<|{spelling}|>" for name, spelling in names.items()}
    tokenizer = byte_bpe(pad_token="<|endoftext|>", extra_special_tokens=tokens)
    extractor = hf.WhisperFeatureExtractor(feature_size=128, chunk_length=300)
    template = _FLAMINGO.replace("<sound>", "<|audio_bos|><|AUDIO|><|audio_eos|>")
    return _OmniWithoutVision(hf.Qwen2VLImageProcessorPil(), None, extractor, tokenizer, template)


def _audio_flamingo():
    tokenizer = byte_bpe(["<sound>"], pad_token="<|endoftext|>")
    return hf.AudioFlamingo3Processor(hf.WhisperFeatureExtractor(feature_size=128), tokenizer, _FLAMINGO)


def _gemma_3n():
    """As in the published one, the tokens of images and then those of audio come last."""
    tokenizer = byte_bpe(
        ["<pad>", "<bos>", "<start_of_turn>", "<end_of_turn>"],
        pad_token="<pad>",
        bos_token="<bos>",
        extra_special_tokens=_GEMMA_TOKENS,
    )
    return hf.Gemma3nProcessor(hf.Gemma3nAudioFeatureExtractor(), hf.SiglipImageProcessorPil(), tokenizer, _GEMMA)


def _parakeet_ctc():
    return hf.ParakeetProcessor(hf.ParakeetFeatureExtractor(), byte_bpe(pad_token="<pad>"))


def _parakeet_tdt():
    tokenizer = byte_bpe(pad_token="<pad>")
    tokenizer.add_special_tokens({"additional_special_tokens": ["<blank>"]})
    return hf.ParakeetProcessor(hf.ParakeetFeatureExtractor(), tokenizer)


def _w2v_bert():
    tokens = ["<pad>", "<unk>", "|", *"abcdefghijklmnopqrstuvwxyz"]
    with tempfile.TemporaryDirectory() as folder:
        vocabulary = Path(folder, "vocab.json")
        vocabulary.write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
        tokenizer = hf.Wav2Vec2CTCTokenizer(vocabulary, bos_token=None, eos_token=None)
    return hf.Wav2Vec2BertProcessor(hf.SeamlessM4TFeatureExtractor(padding_value=1), tokenizer)


def _moonshine():
    """As the published one, its tokenizer writes <s> and no </s>, and names neither."""
    model = tokenizers.ByteLevelBPETokenizer()
    model.train_from_iterator(SENTENCES, vocab_size=300, special_tokens=["<unk>", "<s>", "</s>"], show_progress=False)
    model.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    extractor = hf.Wav2Vec2FeatureExtractor(do_normalize=False, return_attention_mask=True)
    return hf.Wav2Vec2Processor(extractor, hf.PreTrainedTokenizerFast(tokenizer_object=model._tokenizer))


def _speech2text():
    tokenizer = byte_bpe(pad_token="<pad>")
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A <|endoftext|>", special_tokens=[("<|endoftext|>", 0)]
    )
    return hf.Speech2TextProcessor(hf.Speech2TextFeatureExtractor(), tokenizer)


def _csm():
    tokenizer = byte_bpe(["<|AUDIO|>", "<|audio_eos|>"], pad_token="<|endoftext|>")
    return hf.CsmProcessor(hf.EncodecFeatureExtractor(), tokenizer, _CSM)


def _dia():
    torch.manual_seed(0)
    sizes = {"encoder_hidden_size": 2, "decoder_hidden_size": 16, "downsampling_ratios": [2, 4, 8, 8]}
    codec = hf.DacModel(hf.DacConfig(n_codebooks=9, sampling_rate=44_100, **sizes)).eval()
    return hf.DiaProcessor(hf.DiaFeatureExtractor(sampling_rate=44_100), hf.DiaTokenizer(), codec)


@cache
def processor_of(kind):
    """Tests share it, so they must not change it."""
    return globals()[f"_{kind}"]()


def assert_as_processor(batch, theirs, but=()):
    """The same keys, with equal integers and with features within 2e-3."""
    assert set(batch) - set(but) == set(theirs) - set(but)
    for key in set(theirs) - set(but):
        tolerance = 2e-3 if theirs[key].is_floating_point() else 0
        torch.testing.assert_close(batch[key], theirs[key], rtol=0, atol=tolerance, msg=lambda own: f"{key}: {own}")  # noqa: B023
