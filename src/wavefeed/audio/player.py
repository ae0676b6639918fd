"""A clip as self-contained HTML: its spectrogram and an audio player."""

import base64
import io

import soundfile

from wavefeed.audio.clip import Clip
from wavefeed.audio.load import Span
from wavefeed.audio.resample import resample
from wavefeed.audio.spectrogram import png_of

_PLAYED_SECONDS = 20
_PLAYED_RATE = 24_000


def player_of(clip: Clip, seconds: float) -> str:
    """Return the HTML for a clip that lasts `seconds`. Only the start of a long clip is decoded."""
    played = clip.over(Span(clip.start or 0, min(seconds, _PLAYED_SECONDS)), clip.channel)
    samples, rate = played.decoded()
    mp3 = io.BytesIO()
    soundfile.write(mp3, resample(samples, rate, _PLAYED_RATE).clip(-1, 1), _PLAYED_RATE, format="MP3")
    part = f", of which the first {_PLAYED_SECONDS} are here" if seconds > _PLAYED_SECONDS else ""
    return (
        f'<p class="place">{seconds:.2f} s{part}; 0 to {rate / 2000:g} kHz</p>'
        f'<img alt="Spectrogram" src="data:image/png;base64,{base64.b64encode(png_of(samples)).decode()}">'
        f'<audio controls src="data:audio/mpeg;base64,{base64.b64encode(mp3.getvalue()).decode()}"></audio>'
    )
