"""One task for each model family."""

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
