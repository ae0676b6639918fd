"""Preparing a codec's codes or an encoder's outputs, with a model from transformers.

A model's output can depend on the padding beside a clip. So each clip goes through the model alone, unless
`batched_codec.py` finds that batching is safe.
"""

import hashlib
import inspect
import math
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wavefeed.audio.samples import Samples
from wavefeed.errors import SettingError, whole_number
from wavefeed.export.standalone import Store
from wavefeed.preparation.work.precision import without_tf32
from wavefeed.preparation.work.source import AudioChoice, no_array
from wavefeed.preparation.work.work import RowResult, Work, for_each_channel, stored
from wavefeed.tables.field import PreparedFacts
from wavefeed.tables.prepared import CODES, FEATURES
from wavefeed.tables.row import Row
from wavefeed.tasks.parts.padding import pad

_PARLER_DAC = "dac_on_the_hub"
_PARLER_HOP = 512  # its wrapper of DAC has no setting for the strides
_WAVEFORM_CODECS = ("dac", "encodec", "mimi", _PARLER_DAC)
"""The codecs that take raw samples. Any other codec gets the output of its feature extractor."""
_MODEL_FILES = (".safetensors", ".bin", "config.json")


def model_work(name: str, column: str | None, dtype: str | None, codebooks: int | None, source: AudioChoice) -> Work:
    checkpoint = _Checkpoint(name)
    if _is_codec(checkpoint.config):
        if dtype:
            raise SettingError("dtype= is for floats, and codes are integers. Remove it.")
        return CodecWork(checkpoint, column or source.column(CODES), codebooks, source)
    if codebooks is not None:
        raise SettingError(f"codebooks= is for a codec with discrete codes, and {name!r} is not one. Remove it.")
    return EncoderWork(checkpoint, column or source.column(FEATURES), dtype or "float32", source)


def _is_codec(config: Any) -> bool:
    """Return whether the model can encode, and has codebooks."""
    import transformers

    if config.model_type == _PARLER_DAC:
        return True
    model = transformers.MODEL_MAPPING.get(type(config), None)
    has_codebooks = hasattr(config, "codebook_size") or hasattr(config, "quantization_levels")
    return has_codebooks and (hasattr(model, "encode") if model else False)


class _Checkpoint:
    """A model's folder, or one revision of it on the hub."""

    def __init__(self, name: str) -> None:
        folder = Path(name).expanduser()
        self._name = str(folder.absolute()) if folder.is_dir() else name
        self._revision: str | None = None
        self.config = self.loaded("AutoConfig")
        if type(self.config).__name__ == "DACConfig":
            self.config.model_type = _PARLER_DAC
        if folder.is_dir():
            self.identity = _digest(sorted(path for path in folder.iterdir() if path.name.endswith(_MODEL_FILES)))
        else:
            from transformers.utils import cached_file

            self._revision = Path(cached_file(name, "config.json")).parent.name
            self.identity = f"{name}@{self._revision}"

    def loaded(self, class_name: str, **options: Any) -> Any:
        try:
            import transformers
        except ImportError:
            raise SettingError("a model needs another package. Install wavefeed[transformers].") from None
        transformers.logging.disable_progress_bar()
        try:
            loader = getattr(transformers, class_name)
            settings, _ = transformers.PretrainedConfig.get_config_dict(self._name, revision=self._revision)
            if settings.get("architectures") == ["DACModel"]:  # Parler's, which transformers mistakes for its own DAC
                loader = getattr(
                    import_module("parler_tts"), {"AutoConfig": "DACConfig", "AutoModel": "DACModel"}[class_name]
                )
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
    _checkpoint: _Checkpoint

    def start(self, device: str) -> None:
        import transformers

        options = (
            {} if transformers.__version__.startswith("4.") else {"dtype": torch.float32}
        )  # the default in version 4
        model, report = self._checkpoint.loaded("AutoModel", output_loading_info=True, **options)
        # transformers would fill missing weights with random numbers, and only log that.
        if missing := sorted(key for key in report["missing_keys"] if "masked_spec_embed" not in key):
            raise SettingError(
                f"the model's files lack {len(missing)} of its weights, such as {missing[0]}. Use a full checkpoint."
            )
        model = model.get_encoder() if getattr(model.config, "is_encoder_decoder", False) else model
        self._model = model.eval().to(device)
        self._device = device


class CodecWork(_Model):
    """Work that stores a clip's codes, shaped (codebooks, frames)."""

    def __init__(self, checkpoint: _Checkpoint, column: str, codebooks: int | None, source: AudioChoice) -> None:
        config = checkpoint.config
        if getattr(config, "audio_channels", 1) != 1 or getattr(config, "normalize", False):
            raise SettingError(
                "this codec takes stereo, or needs a scale factor with its codes. Use a mono codec, such as EnCodec "
                "at 24 kHz. To encode each channel separately, pass channel='all'."
            )
        self._checkpoint = checkpoint
        self._column = column
        self._extractor = None if config.model_type in _WAVEFORM_CODECS else checkpoint.loaded("AutoFeatureExtractor")
        self.rate = (self._extractor or config).sampling_rate
        self._size = getattr(config, "codebook_size", None) or math.prod(config.quantization_levels)
        self.hop, max_codebooks, default_codebooks = _codec_shape(config, self._extractor)
        self._codebooks = default_codebooks if codebooks is None else whole_number("codebooks", codebooks, minimum=1)
        if self._codebooks > max_codebooks:
            raise SettingError(f"codebooks={codebooks}, but this codec has {max_codebooks}. Ask for at most that many.")
        self.settings = {"model": checkpoint.identity, "codebooks": self._codebooks, "column": column}
        self.settings |= source.settings
        self.source = source

    @property
    def is_causal(self) -> bool:
        config = self._checkpoint.config
        is_chunked = getattr(config, "chunk_length_s", None) is not None
        return self._extractor is None and getattr(config, "use_causal_conv", False) and not is_chunked

    def __call__(self, row: Row, store: Store) -> RowResult:
        samples = self.source.samples(row, self.rate)
        codes = None if samples is None else for_each_channel(lambda clip: self.codes_of([clip])[0], samples)
        return self.result(codes, store)

    def result(self, codes: NDArray[Any] | None, store: Store) -> RowResult:
        if codes is None:
            return no_array(self._column)
        return RowResult(stored(store, self._column, codes, codes.shape[-1]), [self._column])

    def codes_of(self, clips: list[Samples]) -> list[NDArray[Any]]:
        """Encode one clip, or several as a padded batch."""
        if not clips:
            return []
        with torch.inference_mode(), without_tf32():
            codes = self._model.encode(**self._arguments(clips)).audio_codes
        # Each codebook encodes the residual of the earlier ones, so the first few are valid without the rest.
        codes = codes.reshape(len(clips), -1, codes.shape[-1])[:, : self._codebooks].cpu().numpy()
        if codes.shape[1] != self._codebooks:
            raise SettingError(
                f"the codec gives {codes.shape[1]} codebooks, not {self._codebooks}. Pass codebooks={codes.shape[1]}."
            )
        codes = np.asarray(codes, np.int16 if self._size <= 2**15 else np.int32)
        if len(clips) == 1:
            return [codes[0]]
        return [padded[:, : -(-len(clip) // self.hop)] for padded, clip in zip(codes, clips, strict=True)]

    def _arguments(self, clips: list[Samples]) -> dict[str, Any]:
        """Return the arguments for the model's `encode`."""
        if self._extractor:
            (samples,) = clips
            inputs = self._extractor(samples, sampling_rate=self.rate, return_tensors="pt").to(self._device)
            named = inspect.signature(self._model.encode).parameters
            return {key: value for key, value in inputs.items() if key in named}
        config = self._checkpoint.config
        wave = torch.from_numpy(pad(clips, multiple=self.hop)).to(self._device)[:, None]
        options = {"bandwidth": max(config.target_bandwidths)} if config.model_type == "encodec" else {}
        return {"input_values": wave, **options}

    def facts(self) -> PreparedFacts:
        return {
            "kind": "codes",
            "model": self._checkpoint.identity,
            "rate": self.rate,
            "frame_rate": self.rate / self.hop,
            "codebooks": self._codebooks,
            "codebook_size": self._size,
            "eos_id": self._size,
            "bos_id": self._size + 1,
        } | self.source.settings


class _CodecShape(NamedTuple):
    hop: int
    max_codebooks: int
    default_codebooks: int


def _codec_shape(config: Any, extractor: Any) -> _CodecShape:
    if extractor:
        hop = getattr(config, "encoder_hop_length", None) or getattr(config, "hop_length", None)
        codebooks = getattr(config, "num_codebooks", None) or getattr(config, "num_quantizers", 1)
        return _CodecShape(
            hop or extractor.hop_length * getattr(extractor, "subsampling_factor", 1), codebooks, codebooks
        )
    if config.model_type == "dac":
        return _CodecShape(math.prod(config.downsampling_ratios), config.n_codebooks, config.n_codebooks)
    if config.model_type == _PARLER_DAC:
        return _CodecShape(_PARLER_HOP, config.num_codebooks, config.num_codebooks)
    if config.model_type == "mimi":
        return _CodecShape(
            round(config.sampling_rate / config.frame_rate), config.num_quantizers, config.num_quantizers
        )
    bits_per_codebook = config.frame_rate * math.log2(config.codebook_size)  # EnCodec counts in bandwidths
    counts = [max(1, int(kilobits * 1000 // bits_per_codebook)) for kilobits in config.target_bandwidths]
    return _CodecShape(math.prod(config.upsampling_ratios), min(max(counts), config.num_quantizers), counts[0])


class EncoderWork(_Model):
    """Work that stores the output of an encoder's last layer.

    Whisper takes a long clip 30 s at a time, and its output is cut to the clip's length.
    """

    def __init__(self, checkpoint: _Checkpoint, column: str, dtype: str, source: AudioChoice) -> None:
        self._checkpoint = checkpoint
        self._column = column
        self._dtype = dtype
        self._extractor = checkpoint.loaded("AutoFeatureExtractor")
        self.rate = self._extractor.sampling_rate
        if checkpoint.config.model_type != "whisper" and any(
            hasattr(self._extractor, name) for name in ("n_samples", "max_length", "nb_max_samples")
        ):
            raise SettingError(
                f"a {checkpoint.config.model_type} model pads or cuts every clip to one length. "
                "Give prepare a function that runs it as you want."
            )
        self.settings = {"model": checkpoint.identity, "column": column, "dtype": dtype} | source.settings
        self.source = source

    def __call__(self, row: Row, store: Store) -> RowResult:
        samples = self.source.samples(row, self.rate)
        if samples is None:
            return no_array(self._column)
        frames = for_each_channel(self._frames_of, samples)
        return RowResult(stored(store, self._column, frames, frames.shape[-2], self._dtype), [self._column])

    def facts(self) -> PreparedFacts:
        return {"kind": "encoder", "model": self._checkpoint.identity, "rate": self.rate} | self.source.settings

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
        inputs = self._extractor(samples, sampling_rate=self.rate, return_tensors="pt").to(self._device)
        with torch.inference_mode(), without_tf32():
            return np.asarray(self._model(**inputs).last_hidden_state[0].cpu())
