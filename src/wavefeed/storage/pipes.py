"""Kaldi pipes that only decode, understood so that no program need run."""

import math
import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

_QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*"|\\.""")
_SHELL = re.compile(r"""[$`;&<>(){}*?~#"'\[\n]""")
_SILENCED = re.compile(r"\s2>\s*/dev/null(?=\s*\|)")
_STANDARD = ("-", "pipe:", "pipe:0", "pipe:1", "/dev/stdin", "/dev/stdout")


@dataclass(frozen=True)
class Pipe:
    file: str = ""
    channel: int | None = None
    mono: bool = False
    rate: int | None = None
    start: float = 0.0
    seconds: float | None = None


def understood(command: str) -> Pipe | None:
    """None unless every word of every stage is one whose effect is known."""
    if _SHELL.search(_QUOTED.sub("", _SILENCED.sub(" ", command))):
        return None
    words = words_of(command)
    pipe = Pipe()
    try:
        while program := next(words, None):
            pipe = _PROGRAMS[os.path.basename(program)](pipe, iter(list(iter(lambda: next(words, "|"), "|"))))
    except (KeyError, ValueError, StopIteration):
        return None
    return pipe if pipe.file else None


def words_of(command: str) -> Iterator[str]:
    """With "|" between stages."""
    words = shlex.shlex(_SILENCED.sub(" ", command).rstrip()[:-1], posix=True, punctuation_chars="|")
    words.whitespace_split, words.commenters = True, ""
    return words


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _reading(pipe: Pipe, files: list[str]) -> Pipe:
    """The first stage reads one file, and later ones read the stage before."""
    (file,) = files or ["-"]
    _require(bool(pipe.file) == (file in _STANDARD) and (file == "-" or not file.startswith("-")))
    return replace(pipe, file=pipe.file or file)


def _at_rate(pipe: Pipe, text: str) -> Pipe:
    rate = float(text.removesuffix("k")) * (1000 if text.endswith("k") else 1)
    _require(1 <= rate < 1e7 and rate.is_integer() and pipe.rate in (None, rate))
    return replace(pipe, rate=int(rate))


def _of_channel(pipe: Pipe, from_one: str) -> Pipe:
    _require(pipe.channel is None and not pipe.mono and int(from_one) >= 1)
    return replace(pipe, channel=int(from_one) - 1)


def _to_mono(pipe: Pipe, channels: str) -> Pipe:
    _require(channels == "1")
    return replace(pipe, mono=True)


def _cut(pipe: Pipe, start: float, seconds: float | None) -> Pipe:
    _require(
        not pipe.start
        and pipe.seconds is None
        and 0 <= start < math.inf
        and (seconds is None or 0 < seconds < math.inf)
    )
    return replace(pipe, start=start, seconds=seconds)


def _cat(pipe: Pipe, words: Iterator[str]) -> Pipe:
    return _reading(pipe, list(words))


def _flac(pipe: Pipe, words: Iterator[str]) -> Pipe:
    letters, files = set[str](), []
    for word in words:
        word = {"--decode": "-d", "--stdout": "-c", "--silent": "-s", "--totally-silent": "-s"}.get(word, word)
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
            pipe = _of_channel(pipe, next(words))
        elif word == "-t":
            start, end = next(words).split(":")
            pipe = _cut(pipe, float(start or 0), float(end) - float(start or 0) if end else None)
        elif word != "-p":
            files.append(word)
    return _reading(pipe, files)


def _sox(pipe: Pipe, words: Iterator[str]) -> Pipe:
    """Options before the input would override its header, so only its type is allowed there."""
    while (word := next(words)) == "-t" or re.fullmatch(r"-[qDR]|-V\d?", word):
        _require(word != "-t" or next(words) in ("wav", "flac", "sph", "mp3", "ogg"))
    pipe, mono = _reading(pipe, [word]), False
    while (word := next(words)) != "-":
        short = re.fullmatch(r"(-[trcbe])(.*)", {"--rate": "-r", "--channels": "-c", "--bits": "-b"}.get(word, word))
        _require(short)
        option, value = (short[1], short[2] or next(words)) if short else ("", "")
        if option == "-r":
            pipe = _at_rate(pipe, value)
        else:
            _require(
                (option, value)
                in {("-t", "wav"), ("-c", "1"), ("-b", "16"), ("-e", "signed"), ("-e", "signed-integer")}
            )
            mono |= option == "-c"
    effects = list(words)
    while effects:
        count = next((place for place, word in enumerate(effects[1:], 1) if word.isalpha()), len(effects))
        (name, *values), effects = effects[:count], effects[count:]
        if name == "trim":
            start, seconds = values if len(values) == 2 else (*values, "")
            length = (
                float(seconds[1:]) - float(start) if seconds.startswith("=") else float(seconds) if seconds else None
            )
            pipe = _cut(pipe, float(start), length)
        else:
            (value,) = values
            pipe = {"remix": _of_channel, "rate": _at_rate, "channels": _to_mono}[name](pipe, value)
    return replace(pipe, mono=pipe.mono or mono)


def _ffmpeg(pipe: Pipe, words: Iterator[str]) -> Pipe:
    files, start, seconds = list[str](), 0.0, None
    while (word := next(words)) not in _STANDARD:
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
        elif word not in ("-v", "-loglevel"):
            _require(
                (word, value)
                in {("-f", "wav"), ("-acodec", "pcm_s16le"), ("-c:a", "pcm_s16le"), ("-sample_fmt", "s16")}
            )
    _require(files and next(words, None) is None)
    return _reading(_cut(pipe, start, seconds) if start or seconds is not None else pipe, files)


_PROGRAMS: dict[str, Callable[[Pipe, Iterator[str]], Pipe]] = {
    "cat": _cat,
    "ffmpeg": _ffmpeg,
    "flac": _flac,
    "sox": _sox,
    "sph2pipe": _sph2pipe,
}
