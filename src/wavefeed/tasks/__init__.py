"""One task for each model family."""

from wavefeed.tasks.asr import ASR
from wavefeed.tasks.captioning import Captioning
from wavefeed.tasks.codec_audio import CodecAudio
from wavefeed.tasks.codec_tts import CodecTTS
from wavefeed.tasks.ctc import CTC
from wavefeed.tasks.speech_llm import SpeechLLM
from wavefeed.tasks.speech_to_speech import SpeechToSpeech
from wavefeed.tasks.whisper import Whisper

__all__ = ["ASR", "CTC", "Captioning", "CodecAudio", "CodecTTS", "SpeechLLM", "SpeechToSpeech", "Whisper"]
