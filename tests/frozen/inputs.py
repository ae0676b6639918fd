"""The corpora of the frozen tests. They come from hashes and whole numbers, so they are the same on every machine."""

import hashlib
import io
import json
import tarfile
import wave
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import wavefeed as wf

ROWS = 20_000
RATE = 16_000
LETTERS = "abcdefgh"


def number_below(limit, *key):
    """A number that depends on `key` alone."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:8], "little") % limit


def hiss(count, key, peak=8192):
    """16-bit samples of white noise."""
    samples = np.frombuffer(hashlib.shake_128(repr(key).encode()).digest(2 * count), "<i2")
    return samples // (32_768 // peak)


def tone(count, period):
    """16-bit samples of a triangle wave, over a little hiss that keeps every mel band clear of rounding."""
    phase = np.arange(count) % period
    return np.abs(2 * phase - period) * 16_000 // period - 8000 + hiss(count, period, peak=2048)


def wav_bytes(samples, rate=RATE):
    """A 16-bit WAV file of samples shaped (samples,) or (samples, channels)."""
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setnchannels(1 if samples.ndim == 1 else samples.shape[1])
        writer.setsampwidth(2)
        writer.setframerate(rate)
        writer.writeframes(samples.astype("<i2").tobytes())
    return file.getvalue()


def jsonl_bytes(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def text_of(length, shift=0):
    return "".join(LETTERS[(place + shift) % len(LETTERS)] for place in range(length))


class Letters:
    """A tokenizer with one id for each character."""

    pad_token_id = 0
    eos_token_id = 1

    def encode(self, text):
        return [2 + ord(character) % 60 for character in text]


def spoken_row(name, number):
    """A row of 0.5 to 20 s in steps of 10 ms, so that many tie. Short rows are the commonest."""
    centiseconds = 50 + number_below(1950, name, number) * number_below(1000, name, number, "skew") // 1000
    characters = 1 + centiseconds // 25 + number_below(12, name, number, "text")
    return {
        "id": f"{name}{number}",
        "audio": "absent.wav",
        "duration": centiseconds / 100,
        "text": "a" * characters,
        "speaker": f"speaker{number_below(150, name, number, 'speaker')}",
    }


class Inputs:
    """Each corpus is written into `folder` when it is first used."""

    def __init__(self, folder):
        self.folder = folder

    def opened(self, name, rows):
        manifest = self.folder / f"{name}.jsonl"
        manifest.write_bytes(jsonl_bytes(rows))
        return wf.open(manifest)

    @cached_property
    def rows(self):
        return [spoken_row("r", number) for number in range(ROWS)]

    @cached_property
    def plain(self):
        """20,000 rows whose audio is never read."""
        return self.opened("plain", self.rows)

    @cached_property
    def sources(self):
        """The same rows as three sources of unlike size, of which the smallest has only short rows."""
        return {
            "read": self.plain[:14_000],
            "calls": self.plain[14_000:19_000],
            "words": self.plain[19_000:].filter(max_seconds=3),
        }

    @cached_property
    def segments(self):
        """20,000 segments of one real file, of 5 to 40 ms."""
        (self.folder / "segments.wav").write_bytes(wav_bytes(tone(RATE // 10, 50)))
        rows = [
            {"id": f"s{n}", "audio": "segments.wav", "start": 0, "duration": (80 + number_below(560, "s", n)) / RATE}
            for n in range(ROWS)
        ]
        return self.opened("segments", rows)

    @cached_property
    def clips(self):
        """Nine real clips of 0.2 to 1.4 s, without text."""
        rows = []
        for number in range(9):
            samples = tone(3200 + 2400 * number, 30 + 7 * number)
            (self.folder / f"clip{number}.wav").write_bytes(wav_bytes(samples))
            rows.append({"id": f"c{number}", "audio": f"clip{number}.wav"})
        return self.opened("clips", rows)

    @cached_property
    def transcribed_clips(self):
        return self.clips.join([{"id": f"c{number}", "text": text_of(2 + number, number)} for number in range(9)])

    @cached_property
    def tar_files(self):
        """Seven shards of the 20,000 rows. All but the last end within a group of 100 rows."""
        audio = wav_bytes(tone(8, 4))
        files = []
        for first in range(0, ROWS, 3050):
            members = []
            for row in self.rows[first : first + 3050]:
                members.append(tar_member(f"{row['id']}.wav", audio))
                members.append(tar_member(f"{row['id']}.json", json.dumps({"duration": row["duration"]}).encode()))
            files.append(self.folder / f"part{len(files)}.tar")
            files[-1].write_bytes(b"".join(members) + bytes(2 * tarfile.BLOCKSIZE))
        return files

    @cached_property
    def tars(self):
        return wf.open(self.tar_files)

    @cached_property
    def partly_parquet(self):
        """One corpus of the Parquet file's rows, and of 3,000 that are in no shard."""
        manifest = self.folder / "loose.jsonl"
        manifest.write_bytes(jsonl_bytes(spoken_row("loose", number) for number in range(3000)))
        return wf.open([self.parquet_file, manifest])

    @cached_property
    def parquet_file(self):
        return self.parquet_of("light", self.rows, wav_bytes(tone(8, 4)), group_rows=250)

    @cached_property
    def parquet(self):
        """The 20,000 rows with their audio embedded, in 80 row groups."""
        return wf.open(self.parquet_file)

    @cached_property
    def heavy_parquet(self):
        """1,000 rows in 10 row groups, which hold 30.1 MB of audio before compression."""
        silence = wav_bytes(np.zeros(15_028, int))
        return wf.open(self.parquet_of("heavy", self.rows[:1000], silence, group_rows=100))

    def parquet_of(self, name, rows, audio, group_rows):
        columns = {column: [row[column] for row in rows] for column in ("id", "duration", "text")}
        columns["audio"] = [{"bytes": audio, "path": None}] * len(rows)
        file = self.folder / f"{name}.parquet"
        pq.write_table(pa.table(columns), file, row_group_size=group_rows, use_dictionary=False, compression="zstd")
        return file


def tar_member(name, content):
    """One member of a tar, with its header. `tarfile` would take seconds over 40,000 of them."""
    fields = name.encode().ljust(100, b"\0") + b"0000644\0" + b"0000000\0" * 2 + b"%011o\0" % len(content)
    fields += b"00000000000\0"
    kind = b"0".ljust(101, b"\0") + b"ustar\0" + b"00"
    checksum = sum(fields) + sum(b" " * 8) + sum(kind)
    header = fields + b"%06o\0 " % checksum + kind
    return header.ljust(tarfile.BLOCKSIZE, b"\0") + content + bytes(-len(content) % tarfile.BLOCKSIZE)
