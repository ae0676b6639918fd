"""WAV, AIFF and the other formats that keep their audio in one run of bytes: read whole, or refused."""

import io

import numpy as np
import pytest
import soundfile
from helpers import run_tool
from sounds import by_ffmpeg, encode, speech

import wavefeed as wf

RATE = 8000
PLAIN = [
    "WAV PCM_16",
    "WAV PCM_U8",
    "WAV PCM_24 BIG",
    "WAV ULAW",
    "WAVEX FLOAT",
    "RF64 PCM_32",
    "W64 DOUBLE",
    "AIFF PCM_24",
    "AIFF PCM_16 LITTLE",
    "AIFF ALAW",
    "AU PCM_16",
    "AU FLOAT LITTLE",
    "CAF PCM_16",
    "NIST PCM_16",
    "NIST ULAW",
]
COMPRESSED = ["WAV IMA_ADPCM", "WAV MS_ADPCM", "WAV GSM610", "AIFF IMA_ADPCM", "AU G721_32", "CAF ALAC_16"]
ID3V1 = b"TAG" + bytes(125)


def written(kind, seconds=2.0):
    """A file's bytes, and the samples that libsndfile reads from them."""
    container, subtype, endian = (*kind.split(), "FILE")[:3]
    file = io.BytesIO()
    soundfile.write(file, speech(RATE, seconds), RATE, subtype, endian, container)
    file.seek(0)
    with soundfile.SoundFile(file) as reader:
        return file.getvalue(), reader.read(reader.frames, "float32")


@pytest.fixture
def read(tmp_path):
    def read_bytes(data, **part):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.audio"
        path.write_bytes(data)
        samples, _ = wf.load_audio(path, **part)
        assert part or wf.Clip(path).duration == len(samples) / RATE
        return samples

    return read_bytes


@pytest.mark.parametrize("kind", PLAIN + COMPRESSED)
def test_the_samples_are_those_of_libsndfile(read, kind):
    data, expected = written(kind)
    assert np.array_equal(read(data), expected)
    assert np.array_equal(read(data + ID3V1), expected)
    assert np.array_equal(read(data, start=1.0001, duration=0.5), expected[8001:12_001])


@pytest.mark.parametrize("kind", [*PLAIN, *COMPRESSED, "VOC PCM_16", "SVX PCM_16"])
def test_a_cut_file_is_refused(read, kind):
    data, _ = written(kind)
    with pytest.raises(wf.Error, match="truncated"):
        read(data[: len(data) * 3 // 4], duration=0.5)


@pytest.mark.parametrize("kind", PLAIN + COMPRESSED)
def test_joined_files_are_read_in_turn(read, kind):
    first, early = written(kind)
    second, late = written(kind, 0.96)
    assert np.array_equal(read(first + second), np.concatenate([early, late]))


@pytest.mark.parametrize("kind", PLAIN)
def test_samples_after_the_declared_end_are_read(read, kind):
    """As when a recorder wrote its header early, and then died."""
    short, _ = written(kind, 0.5)
    data, expected = written(kind)
    assert np.array_equal(read(short + data[len(short) :]), expected)


def test_other_bytes_after_a_wav_are_passed_over_only_if_they_are_no_sound(read):
    data, expected = written("WAV PCM_16")
    picture = np.random.default_rng(0).bytes(9000)
    for metadata in (b"id3 " + len(picture).to_bytes(4, "little") + picture, bytes(5000), b"A note, as typed.\n" * 99):
        assert np.array_equal(read(data + metadata), expected)
    with pytest.raises(wf.Error, match="9,000 more bytes follow that are neither metadata nor clearly samples"):
        read(data + picture)


@pytest.mark.parametrize("container", ["wav", "w64", "aiff", "au", "caf"])
def test_a_file_that_was_written_to_a_pipe_has_no_sizes(read, container):
    _, expected = written("WAV PCM_16")
    source = ("-f", "f32le", "-ar", str(RATE), "-i", "-")
    data = run_tool("ffmpeg", *source, "-f", container, "-", input=expected.tobytes())
    assert np.array_equal(read(data), expected)


@pytest.mark.parametrize("codec", ["libmp3lame", "adpcm_yamaha", "libgsm_ms", "pcm_s64le"])
def test_a_wav_in_any_coding_that_ffmpeg_plays(tmp_path, codec):
    path = encode(tmp_path / "a.wav", speech(RATE, 1), RATE, "-c:a", codec)
    np.testing.assert_allclose(wf.load_audio(path)[0], by_ffmpeg(path)[0], atol=1e-4)
