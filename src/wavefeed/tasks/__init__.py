"""The built-in tasks. A task turns rows into the batch that one family of models takes.

| Task | Models |
| --- | --- |
| `ASR` | Recognisers that take padded features or samples, and any model of audio alone |
| `Whisper` | Whisper in transformers |
| `CTC` | wav2vec 2.0, HuBERT, WavLM |
| `Processor` | Wav2Vec2-BERT, Parakeet, Moonshine, Speech2Text; CSM, Dia |
| `Chat` | Qwen2-Audio, Qwen2.5-Omni, AudioFlamingo3, Gemma 3n, Voxtral |
| `SpeechLLM` | A speech encoder and a language model that you combine yourself |
| `Captioning` | Models that describe sounds or music, such as FUTGA and SALMONN |
| `Preference` | DPO and similar methods, on top of `Chat`, `SpeechLLM` or `CodecLM` |
| `CodecLM` | Orpheus, Llasa, or any language model over codec tokens |
| `CodecTTS` | Parler-TTS, CapSpeech, MusicGen |
| `CodecAudio` | A neural codec's encoder |
| `SpeechToSpeech` | SpeechT5, ArTST |

These rules hold for all tasks:

- In the tables of batch keys, B is the number of rows. Padding is on the right unless the table says otherwise.
- Masks come from lengths, never from the pad id. A row's values do not depend on the other rows in its batch.
- A row's **cost** is what it counts for in the loader's `batch_seconds` and `batch_tokens`. Token counts are computed
  once and cached.
- Nothing is truncated. A row over a **limit** raises an error when the loader is created. To drop such rows, use
  `Task.within_limits`.
- `batch.num_targets` is the number of items that the model's loss is averaged over. `wavefeed.loss_weights` uses it.
- A **sample augmentation** is one that changes the waveform, such as `Speed`, `Gain`, `Loudness`, `Noise` or `Reverb`.
  An augmentation that a task cannot apply raises an error.
- **Stored features** are features from `wavefeed.prepare`, or a matrix in a Kaldi ark. Of the built-in augmentations,
  they accept only `SpecAugment`.
- Tasks do not clean text. Use `corpus.with_columns` for that.
"""

from wavefeed.tasks.asr import ASR
from wavefeed.tasks.captioning import Captioning
from wavefeed.tasks.chat import Chat
from wavefeed.tasks.codec_audio import CodecAudio
from wavefeed.tasks.codec_lm import CodecLM
from wavefeed.tasks.codec_tts import CodecTTS
from wavefeed.tasks.ctc import CTC
from wavefeed.tasks.preference import Preference
from wavefeed.tasks.processor import Processor
from wavefeed.tasks.speech_llm import SpeechLLM
from wavefeed.tasks.speech_to_speech import SpeechToSpeech
from wavefeed.tasks.whisper import Whisper

__all__ = [
    "ASR",
    "CTC",
    "Captioning",
    "Chat",
    "CodecAudio",
    "CodecLM",
    "CodecTTS",
    "Preference",
    "Processor",
    "SpeechLLM",
    "SpeechToSpeech",
    "Whisper",
]
