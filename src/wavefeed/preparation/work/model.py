"""Preparing a codec's codes or an encoder's outputs, with a model from transformers.

A model's output can depend on the padding beside a clip, so each clip goes through it alone.
"""

import hashlib
import inspect
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wavefeed.audio.load import Channel
from wavefeed.audio.samples import Samples
from wavefeed.errors import SettingError, whole_number
from wavefeed.export.standalone import Store
from wavefeed.preparation.work.precision import without_tf32
from wavefeed.preparation.work.work import Result, Work, channel_setting, for_each_channel, stored
from wavefeed.tables.field import Facts
from wavefeed.tables.prepared import CODES, FEATURES
from wavefeed.tables.row import Row

_WAVEFORM_CODECS = ("dac", "encodec", "mimi")
"""These take the bare samples. Any other codec gets what its feature extractor gives."""
_MODEL_FILES = (".safetensors", ".bin", "config.json")


def model_work(name: str, column: str | None, dtype: str | None, codebooks: int | None, channel: Channel) -> Work:
    source = _Source(name)
    if _is_codec(source.config):
        if dtype:
            raise SettingError("dtype= is for floats, and codes are integers. Leave it out.")
        return Codec(source, column or CODES, codebooks, channel)
    if codebooks is not None:
        raise SettingError(f"codebooks= is for a codec with discrete codes, and {name!r} is none.")
    return Encoder(source, column or FEATURES, dtype or "float32", channel)


def _is_codec(config: Any) -> bool:
    """Whether the model can encode, and has codebooks."""
    import transformers

    model = transformers.MODEL_MAPPING.get(type(config), None)
    has_codebooks = hasattr(config, "codebook_size") or hasattr(config, "quantization_levels")
    return has_codebooks and (hasattr(model, "encode") if model else False)


class _Source:
    """A model's folder, or one revision of it on the hub."""

    def __init__(self, name: str) -> None:
        folder = Path(name).expanduser()
        self._name = str(folder.absolute()) if folder.is_dir() else name
        self._revision: str | None = None
        self.config = self.loaded("AutoConfig")
        if folder.is_dir():
            self.identity = _digest(sorted(path for path in folder.iterdir() if path.name.endswith(_MODEL_FILES)))
        else:
            from transformers.utils import cached_file

            self._revision = Path(cached_file(name, "config.json")).parent.name
            self.identity = f"{name}@{self._revision}"

    def loaded(self, kind: str, **options: Any) -> Any:
        try:
            import transformers
        except ImportError:
            raise SettingError("a model needs another package. Install wavefeed[transformers].") from None
        transformers.logging.disable_progress_bar()
        try:
            loader = getattr(transformers, kind)
            return loader.from_pretrained(self._name, revision=self._revision, trust_remote_code=False, **options)
        except (OSError, ValueError, RuntimeError, ImportError) as error:
            raise SettingError(
                f"the model {self._name!r} cannot be loaded: {str(error).strip().splitlines()[0]}\n"
                "Give features such as 'fbank' or 'whisper-mel', or the name or folder of a codec or a speech encoder."
            ) from None


def _digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:24]


class _Model(Work):
    """Work that loads its model in each worker."""

    heavy = True
    _source: _Source

    def start(self, device: str) -> None:
        model, report = self._source.loaded("AutoModel", dtype=torch.float32, output_loading_info=True)
        # transformers would fill them with random numbers, and only log it.
        if missing := sorted(key for key in report["missing_keys"] if "masked_spec_embed" not in key):
            raise SettingError(f"the model's files lack {len(missing)} of its weights, such as {missing[0]}.")
        model = model.get_encoder() if getattr(model.config, "is_encoder_decoder", False) else model
        self._model = model.eval().to(device)
        self._device = device


class Codec(_Model):
    """A clip's codes, shaped (codebooks, frames)."""

    def __init__(self, source: _Source, column: str, codebooks: int | None, channel: Channel) -> None:
        config = source.config
        if getattr(config, "audio_channels", 1) != 1 or getattr(config, "normalize", False):
            raise SettingError(
                "this codec takes stereo, or needs a scale beside its codes. Use a mono one, as at 24 kHz, "
                "which takes each channel by itself with channel='all'."
            )
        self._source = source
        self._column = column
        self._extractor = None if config.model_type in _WAVEFORM_CODECS else source.loaded("AutoFeatureExtractor")
        self._rate = (self._extractor or config).sampling_rate
        self._size = getattr(config, "codebook_size", None) or math.prod(config.quantization_levels)
        self._hop, most, usual = _layout_of(config, self._extractor)
        self._codebooks = usual if codebooks is None else whole_number("codebooks", codebooks, least=1)
        if self._codebooks > most:
            raise SettingError(f"codebooks={codebooks}, but this codec has {most}.")
        self.settings = {"model": source.identity, "codebooks": self._codebooks, "column": column}
        self.settings |= channel_setting(channel)
        self._channel = channel

    def __call__(self, row: Row, store: Store) -> Result:
        codes = for_each_channel(self._codes_of, row.audio(self._rate, channel=self._channel))
        return Result(stored(store, self._column, codes, codes.shape[-1]), [self._column])

    def _codes_of(self, samples: Samples) -> NDArray[Any]:
        with torch.inference_mode(), without_tf32():
            codes = self._model.encode(**self._arguments(samples)).audio_codes
        # Each codebook encodes what those before it left, so the first few stand alone.
        codes = codes.reshape(-1, codes.shape[-1])[: self._codebooks].cpu().numpy()
        if len(codes) != self._codebooks:
            raise SettingError(
                f"the codec gives {len(codes)} codebooks, not {self._codebooks}. Set codebooks= to that."
            )
        return np.asarray(codes, np.int16 if self._size <= 2**15 else np.int32)

    def _arguments(self, samples: Samples) -> dict[str, Any]:
        """Those of the model's `encode`, for one clip."""
        if self._extractor:
            inputs = self._extractor(samples, sampling_rate=self._rate, return_tensors="pt").to(self._device)
            named = inspect.signature(self._model.encode).parameters
            return {key: value for key, value in inputs.items() if key in named}
        config = self._source.config
        wave = torch.from_numpy(np.pad(samples, (0, -len(samples) % self._hop))).to(self._device)[None, None]
        options = {"bandwidth": max(config.target_bandwidths)} if config.model_type == "encodec" else {}
        return {"input_values": wave, **options}

    def facts(self) -> Facts:
        return {
            "kind": "codes",
            "model": self._source.identity,
            "rate": self._rate,
            "frame_rate": self._rate / self._hop,
            "codebooks": self._codebooks,
            "codebook_size": self._size,
            "eos_id": self._size,
            "bos_id": self._size + 1,
        } | channel_setting(self._channel)


class _Layout(NamedTuple):
    hop: int
    most_codebooks: int
    usual_codebooks: int


def _layout_of(config: Any, extractor: Any) -> _Layout:
    if extractor:
        hop = getattr(config, "encoder_hop_length", None) or getattr(config, "hop_length", None)
        codebooks = getattr(config, "num_codebooks", None) or getattr(config, "num_quantizers", 1)
        return _Layout(hop or extractor.hop_length * getattr(extractor, "subsampling_factor", 1), codebooks, codebooks)
    if config.model_type == "dac":
        return _Layout(math.prod(config.downsampling_ratios), config.n_codebooks, config.n_codebooks)
    if config.model_type == "mimi":
        return _Layout(config.frame_size, config.num_quantizers, config.num_quantizers)
    bits_a_codebook = config.frame_rate * math.log2(config.codebook_size)  # EnCodec counts in bandwidths
    counts = [max(1, int(kilobits * 1000 // bits_a_codebook)) for kilobits in config.target_bandwidths]
    return _Layout(config.hop_length, min(max(counts), config.num_quantizers), counts[0])


class Encoder(_Model):
    """The last layer's output. Whisper's is cut to the clip, and a long clip goes through it 30 s at a time."""

    def __init__(self, source: _Source, column: str, dtype: str, channel: Channel) -> None:
        self._source = source
        self._column = column
        self._dtype = dtype
        self._extractor = source.loaded("AutoFeatureExtractor")
        self._rate = self._extractor.sampling_rate
        if source.config.model_type != "whisper" and any(
            hasattr(self._extractor, name) for name in ("n_samples", "max_length", "nb_max_samples")
        ):
            raise SettingError(
                f"a {source.config.model_type} model pads or cuts every clip to one length. "
                "Give prepare a function that runs it as you want."
            )
        self.settings = {"model": source.identity, "column": column, "dtype": dtype} | channel_setting(channel)
        self._channel = channel

    def __call__(self, row: Row, store: Store) -> Result:
        frames = for_each_channel(self._frames_of, row.audio(self._rate, channel=self._channel))
        return Result(stored(store, self._column, frames, frames.shape[-2], self._dtype), [self._column])

    def facts(self) -> Facts:
        return {"kind": "encoder", "model": self._source.identity, "rate": self._rate} | channel_setting(self._channel)

    def _frames_of(self, samples: Samples) -> Samples:
        window = getattr(self._extractor, "n_samples", None)
        if not window:
            return self._encoded(samples)
        pieces = []
        for first in range(0, len(samples), window):
            piece = samples[first : first + window]
            padded = self._encoded(piece)
            pieces.append(padded[: -(-len(piece) * len(padded) // window)])
        return np.concatenate(pieces)

    def _encoded(self, samples: Samples) -> Samples:
        inputs = self._extractor(samples, sampling_rate=self._rate, return_tensors="pt").to(self._device)
        with torch.inference_mode(), without_tf32():
            return np.asarray(self._model(**inputs).last_hidden_state[0].cpu())
