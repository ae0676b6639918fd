"""Parsing of Kaldi pipes that only decode audio, so that no program has to run.

Each known program has a function that takes the pipe so far and the words of its stage, and returns the pipe after that
stage. The function raises KeyError, ValueError or StopIteration if a word is unknown or missing.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile

from wavefeed.limits import SECONDS
from wavefeed.storage.access import Location
from wavefeed.storage.addresses import AUDIO_SUFFIXES, is_relative, joined

_QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*"|\\.""")
_SHELL = re.compile(r"""[$`;&<>(){}*?~#"'\[\n]""")
_SILENCED = re.compile(r"\s2>\s*/dev/null(?=\s*\|)")
_STANDARD_STREAMS = ("-", "pipe:", "pipe:0", "pipe:1", "/dev/stdin", "/dev/stdout")
_FLAC_SHORT_FORMS = {"--decode": "-d", "--stdout": "-c", "--silent": "-s", "--totally-silent": "-s"}
_SOX_SHORT_FORMS = {"--rate": "-r", "--channels": "-c", "--bits": "-b"}
# The options that ask for a WAV of 16 bits, which changes nothing here.
_SOX_WAV_OUTPUT = {("-t", "wav"), ("-b", "16"), ("-e", "signed"), ("-e", "signed-integer")}
_FFMPEG_WAV_OUTPUT = {("-f", "wav"), ("-acodec", "pcm_s16le"), ("-c:a", "pcm_s16le"), ("-sample_fmt", "s16")}
_FFMPEG_IGNORED = ("-v", "-loglevel", "-threads", "-ab", "-b:a")  # a bit rate means nothing for a WAV
_FAIRSEQ_SEGMENT = re.compile(r"(.+):(\d{1,18}):(\d{1,18})")


@dataclass(frozen=True)
class Pipe:
    """The effect of a command: the file that it reads, and the channel, sample rate and time span that it outputs."""

    file: str = ""
    channel: int | None = None
    mono: bool = False
    rate: int | None = None
    start: float = 0.0
    seconds: float | None = None
    samples: tuple[int, int] | None = None
    """The first sample and the number of samples, in place of `start` and `seconds`."""
    speed: float = 1.0
    """The speed factor, which applies after any cut."""

    def file_of(self, command: Location) -> Location:
        """Return the location of the file that the pipe reads, given the location of its command."""
        root = command.folder if is_relative(self.file) else ""
        path = joined(root, self.file) if root else self.file
        return Location(path, command.access, column=command.column, root=root)


def as_pipe(location: str) -> str:
    """Convert fairseq's `talk.wav:FIRST:COUNT`, in samples, to a sox pipe. Return any other location unchanged."""
    found = _FAIRSEQ_SEGMENT.fullmatch(location) if location[-1:].isdecimal() else None
    if found is None or not found[1].lower().endswith(AUDIO_SUFFIXES) or os.path.exists(location):
        return location
    return f"sox {shlex.quote(found[1])} -t wav - trim {found[2]}s {found[3]}s |"


@lru_cache(maxsize=256)
def parse_pipe(command: str) -> Pipe | None:
    """Return the effect of `command`, or None if the effect of any word in it is unknown."""
    unquoted = _QUOTED.sub("", _SILENCED.sub(" ", command))
    if _SHELL.search(unquoted):
        return None
    words = words_of(command)
    pipe = Pipe()
    try:
        while program := next(words, None):
            apply_stage = _PROGRAMS[os.path.basename(program)]
            arguments = list(takewhile(lambda word: word != "|", words))
            pipe = apply_stage(pipe, iter(arguments))
    except (KeyError, ValueError, StopIteration):
        return None
    return pipe if pipe.file else None


def words_of(command: str) -> Iterator[str]:
    """Split a command into words as a shell would, with "|" between stages."""
    without_last_bar = _SILENCED.sub(" ", command).rstrip()[:-1]
    words = shlex.shlex(without_last_bar, posix=True, punctuation_chars="|")
    words.whitespace_split = True
    words.commenters = ""
    return words


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _reading(pipe: Pipe, files: list[str]) -> Pipe:
    """Set a stage's input. The first stage must read one file, and each later stage must read the stage before it."""
    (file,) = files or ["-"]
    is_later_stage = bool(pipe.file)
    reads_stage_before = file in _STANDARD_STREAMS
    _require(is_later_stage == reads_stage_before)
    _require(file == "-" or not file.startswith("-"))
    return replace(pipe, file=pipe.file or file)


def _at_rate(pipe: Pipe, text: str) -> Pipe:
    rate = float(text.removesuffix("k")) * (1000 if text.endswith("k") else 1)
    _require(1 <= rate < 1e7 and rate.is_integer() and pipe.rate in (None, rate))
    return replace(pipe, rate=int(rate))


def _with_channel(pipe: Pipe, one_based: str) -> Pipe:
    _require(pipe.channel is None and not pipe.mono and int(one_based) >= 1)
    return replace(pipe, channel=int(one_based) - 1)


def _to_mono(pipe: Pipe, channels: str) -> Pipe:
    _require(channels == "1")
    return replace(pipe, mono=True)


def _at_speed(pipe: Pipe, text: str) -> Pipe:
    _require(0.25 <= float(text) <= 4 and pipe.speed == 1)
    return replace(pipe, speed=float(text))


def _can_be_cut(pipe: Pipe) -> bool:
    return not pipe.start and pipe.seconds is None and pipe.samples is None and pipe.speed == 1


def _cut(pipe: Pipe, start: float, seconds: float | None) -> Pipe:
    _require(_can_be_cut(pipe))
    _require(0 <= start <= SECONDS)
    _require(seconds is None or 0 < seconds <= SECONDS)
    return replace(pipe, start=start, seconds=seconds)


def _cat(pipe: Pipe, words: Iterator[str]) -> Pipe:
    return _reading(pipe, list(words))


def _flac(pipe: Pipe, words: Iterator[str]) -> Pipe:
    letters: set[str] = set()
    files = []
    for word in words:
        word = _FLAC_SHORT_FORMS.get(word, word)
        if re.fullmatch("-[cdfs]+", word):
            letters |= set(word)
        else:
            files.append(word)
    _require({"c", "d"} <= letters)
    return _reading(pipe, files)


def _sph2pipe(pipe: Pipe, words: Iterator[str]) -> Pipe:
    files = []
    for word in words:
        if word == "-f":
            _require(next(words) in ("wav", "rif"))
        elif word == "-c":
            pipe = _with_channel(pipe, next(words))
        elif word == "-t":
            first, last = next(words).split(":")
            start = float(first or 0)
            seconds = float(last) - start if last else None
            pipe = _cut(pipe, start, seconds)
        elif word != "-p":
            files.append(word)
    return _reading(pipe, files)


def _sox(pipe: Pipe, words: Iterator[str]) -> Pipe:
    """Apply a sox stage. Its words are the input's options, the input, the output's options, "-", and the effects."""
    pipe = _reading(pipe, [_sox_input(words)])
    mono = False
    for option, value in _sox_output_options(words):
        if option == "-r":
            pipe = _at_rate(pipe, value)
        elif option == "-c":
            _require(value == "1")
            mono = True  # sox mixes the channels only after its effects
        else:
            _require((option, value) in _SOX_WAV_OUTPUT)
    for name, *values in _sox_effects(words):
        if name == "trim":
            pipe = _trimmed(pipe, values)
        else:
            (value,) = values
            pipe = _SOX_EFFECTS[name](pipe, value)
    return replace(pipe, mono=pipe.mono or mono)


def _sox_input(words: Iterator[str]) -> str:
    """Return the file that sox reads. Options before it would override its header, so only its type is allowed."""
    while True:
        word = next(words)
        if word == "-t":
            _require(next(words) in ("wav", "flac", "sph", "mp3", "ogg"))
        elif not re.fullmatch(r"-[qDR]|-V\d?", word):
            return word


def _sox_output_options(words: Iterator[str]) -> list[tuple[str, str]]:
    """Return the options before the output, "-", in their short forms and with their values."""
    options = []
    while (word := next(words)) != "-":
        short = re.fullmatch(r"(-[trcbe])(.*)", _SOX_SHORT_FORMS.get(word, word))
        if not short:
            raise ValueError
        option, attached_value = short.groups()
        options.append((option, attached_value or next(words)))
    return options


def _sox_effects(words: Iterator[str]) -> list[list[str]]:
    """Return each effect's name and values. A word with only letters starts the next effect."""
    effects: list[list[str]] = []
    for word in words:
        if word.isalpha() or not effects:
            effects.append([word])
        else:
            effects[-1].append(word)
    return effects


def _trimmed(pipe: Pipe, values: list[str]) -> Pipe:
    """Apply sox's `trim START`, `trim START SECONDS`, `trim START =END` or `trim 800s 1600s`."""
    _require(len(values) in (1, 2))
    if all(value.endswith("s") for value in values):
        first, count = (int(value[:-1]) for value in values)
        _require(_can_be_cut(pipe) and pipe.rate is None and first >= 0 and count > 0)
        return replace(pipe, samples=(first, count))
    start = float(values[0])
    extent = values[1] if len(values) == 2 else ""
    if not extent:
        return _cut(pipe, start, None)
    if extent.startswith("="):
        return _cut(pipe, start, float(extent[1:]) - start)
    return _cut(pipe, start, float(extent))


def _ffmpeg(pipe: Pipe, words: Iterator[str]) -> Pipe:
    files: list[str] = []
    start = 0.0
    seconds = None
    while (word := next(words)) not in _STANDARD_STREAMS:
        if word in ("-nostdin", "-nostats", "-hide_banner", "-y", "-vn"):
            continue
        value = next(words)
        if word == "-i":
            files.append(value)
        elif word == "-ss":
            _require(not start)
            start = float(value)
        elif word == "-t":
            _require(seconds is None)
            seconds = float(value)
        elif word in ("-ar", "-ac"):
            _require(files)
            pipe = _at_rate(pipe, value) if word == "-ar" else _to_mono(pipe, value)
        elif word == "-map_channel":
            _require(value.startswith("0.0."))  # the first file's first stream
            pipe = _with_channel(pipe, str(int(value.removeprefix("0.0.")) + 1))
        elif word not in _FFMPEG_IGNORED:
            _require((word, value) in _FFMPEG_WAV_OUTPUT)
    _require(files)
    _require(next(words, None) is None)
    if start or seconds is not None:
        pipe = _cut(pipe, start, seconds)
    return _reading(pipe, files)


_SOX_EFFECTS: dict[str, Callable[[Pipe, str], Pipe]] = {
    "remix": _with_channel,
    "rate": _at_rate,
    "channels": _to_mono,
    "speed": _at_speed,
}
_PROGRAMS: dict[str, Callable[[Pipe, Iterator[str]], Pipe]] = {
    "cat": _cat,
    "ffmpeg": _ffmpeg,
    "flac": _flac,
    "sox": _sox,
    "sph2pipe": _sph2pipe,
}
