"""A compressed file is read to its end or is refused, however it was cut, joined or labelled."""

import re
import tracemalloc

import numpy as np
import pytest
import soundfile
from helpers import run_tool
from sounds import KINDS, SECONDS, by_ffmpeg, speech

import wavefeed as wf

SHOWS_ITS_END = [name for name in KINDS if name != "untagged.mp3"]
ID3V2 = b"ID3\x04\0\0\0\0\x01\0" + bytes(128)
ID3V1 = b"TAG" + bytes(125)


@pytest.fixture
def saved(tmp_path):
    def save(data):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.audio"
        path.write_bytes(data)
        return path

    return save


def whole(path):
    return wf.load_audio(path)[0]


def page_offsets(data):
    return [found.start() for found in re.finditer(b"OggS\0", data)]


@pytest.mark.parametrize("name", SHOWS_ITS_END)
def test_a_cut_file_is_refused_whole_in_part_and_by_a_check(sounds, saved, name):
    data = sounds[name].read_bytes()
    path = saved(data[: len(data) * 3 // 4])
    for part in ({}, {"duration": 1}):
        with pytest.raises(wf.Error, match="truncated"):
            wf.load_audio(path, **part)
    assert [finding.kind for finding in wf.check([{"audio": path}]).findings] == ["cut_audio"]


@pytest.mark.parametrize("name", ["16k.ogg", "silk.opus"])
def test_an_ogg_cut_between_pages_is_refused_with_a_remedy_that_works(sounds, saved, tmp_path, name):
    data = sounds[name].read_bytes()
    path = saved(data[: page_offsets(data)[-2]])
    with pytest.raises(wf.Error, match=r"does not mark the end.*ffmpeg -i FILE -c copy NEW\.ogg"):
        whole(path)
    run_tool("ffmpeg", "-i", path, "-c", "copy", tmp_path / "new.ogg")
    mended = whole(tmp_path / "new.ogg")
    assert len(mended) > 3 * 16_000
    assert np.array_equal(mended, whole(sounds[name])[: len(mended)])


def test_an_ogg_with_a_lost_or_changed_page_is_refused(sounds, saved):
    data = sounds["silk.opus"].read_bytes()
    pages = page_offsets(data)
    with pytest.raises(wf.Error, match="page 4 is missing"):
        whole(saved(data[: pages[4]] + data[pages[5] :]))
    with pytest.raises(wf.Error, match="page 2 is missing"):
        whole(saved(data[: pages[2]] + b"x" + data[pages[2] + 1 :]))
    with pytest.raises(wf.Error, match="checksum"):
        whole(saved(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]))


@pytest.mark.parametrize("between", [b"", ID3V1 + ID3V2])
@pytest.mark.parametrize("name", ["16k.ogg", "silk.opus", "flac.oga", "celt.webm", "untagged.mp3"])
def test_joined_files_are_read_in_turn(sounds, saved, name, between):
    data = sounds[name].read_bytes()
    one, rate = wf.load_audio(sounds[name])
    path = saved(data + between + data + between)
    assert wf.Clip(path).duration == 2 * len(one) / rate
    both = whole(path)
    settled = 2304 if "mp3" in name else 0  # an MP3's first frames overlap the last of the file before
    np.testing.assert_allclose(both[: len(one)], one, atol=1e-4)
    np.testing.assert_allclose(both[len(one) + settled :], one[settled:], atol=1e-4)
    across, _ = wf.load_audio(path, start=SECONDS - 0.5, duration=1)
    np.testing.assert_allclose(across, both[int((SECONDS - 0.5) * rate) :][:rate], atol=5e-3)


@pytest.mark.parametrize("names", [("16k.ogg", "stereo.ogg"), ("silk.webm", "celt.webm"), ("24k.mp3", "stereo.mp3")])
def test_joined_files_of_two_forms_are_refused(sounds, saved, names):
    with pytest.raises(wf.Error, match="changes its sample rate or channels"):
        whole(saved(b"".join(sounds[name].read_bytes() for name in names)))


def test_a_flac_that_is_longer_than_it_says_is_refused_with_a_remedy_that_works(sounds, saved, tmp_path):
    data = sounds["16k.flac"].read_bytes()
    path = saved(data[:22] + (16_000).to_bytes(4) + data[26:])
    for part in ({}, {"duration": 0.5}):
        with pytest.raises(wf.Error, match=r"longer than declared.*Convert it to WAV with ffmpeg"):
            wf.load_audio(path, **part)
        with pytest.raises(wf.Error, match="several FLAC files that were joined"):
            wf.load_audio(saved(data + data), **part)
    run_tool("ffmpeg", "-i", path, tmp_path / "new.wav")
    assert np.array_equal(whole(tmp_path / "new.wav"), whole(sounds["16k.flac"]))


def test_a_flac_that_declares_hours_takes_no_memory_for_them(sounds, saved):
    data = sounds["16k.flac"].read_bytes()
    tracemalloc.start()
    try:
        with pytest.raises(wf.Error, match="truncated"):
            wf.load_audio(saved(data[:22] + (900_000_000).to_bytes(4) + data[26:]))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.parametrize("sign", [1, -1])
def test_floats_that_would_overflow_are_refused_but_not_those_on_the_scale_of_integers(tmp_path, sign):
    samples = speech(8000, 1)
    samples[500] = sign * 2.0**31
    soundfile.write(tmp_path / "loud.wav", samples, 8000, "FLOAT")
    assert np.isfinite(np.asarray(wf.features.Fbank()(wf.load_audio(tmp_path / "loud.wav", rate=16_000)[0]))).all()
    samples[500] = sign * 3e38
    soundfile.write(tmp_path / "vast.wav", samples, 8000, "FLOAT")
    with pytest.raises(wf.Error, match=r"a sample of 3.0e\+38"):
        wf.load_audio(tmp_path / "vast.wav", rate=16_000)


def test_a_flac_without_a_length_that_has_lost_frames_is_refused(sounds, saved):
    data = sounds["16k.flac"].read_bytes()
    with pytest.raises(wf.Error, match="frames are missing"):
        whole(saved(data[:22] + bytes(4) + data[26:40_000] + data[60_000:]))


def test_a_flacs_tags_do_not_matter(sounds, saved):
    data = bytearray(sounds["16k.flac"].read_bytes())
    assert data[42] & 127 == 4
    data[48] ^= 1  # in the length of the vendor's name
    expected = whole(sounds["16k.flac"])
    for path in (saved(data), saved(ID3V2 + data + ID3V1), saved(data + bytes(5000))):
        assert np.array_equal(whole(path), expected)
        assert np.array_equal(wf.load_audio(path, start=5)[0], expected[80_000:])
        assert not wf.check([{"audio": path}]).findings


def test_an_mp3_whose_tag_counts_too_few_frames_is_refused_with_a_remedy_that_works(sounds, saved, tmp_path):
    data = sounds["24k.mp3"].read_bytes()
    count = data.index(b"Xing") + 8
    path = saved(data[:count] + (50).to_bytes(4) + data[count + 4 :])
    with pytest.raises(wf.Error, match=r"longer than declared.*ffmpeg -i FILE -c copy NEW\.mp3"):
        whole(path)
    run_tool("ffmpeg", "-i", path, "-c", "copy", tmp_path / "new.mp3")
    assert wf.Clip(tmp_path / "new.mp3").duration == pytest.approx(SECONDS, abs=0.1)


def test_an_mp3_is_found_after_padding_and_from_the_middle_of_a_frame(sounds, saved):
    data = sounds["untagged.mp3"].read_bytes()
    expected = whole(sounds["untagged.mp3"])
    assert np.array_equal(whole(saved(ID3V2 + bytes(300) + data)), expected)
    split = whole(path := saved(data[9000:]))
    assert len(split) == by_ffmpeg(path).shape[1] > 4 * 48_000
    np.testing.assert_allclose(split[9000:], expected[-len(split) :][9000:], atol=1e-5)
    np.testing.assert_allclose(wf.load_audio(path, start=0.01, duration=1)[0], split[480:48_480], atol=1e-5)


def test_an_mp3_with_a_hole_is_refused_but_not_one_with_bytes_between_its_frames(sounds, saved):
    data = sounds["untagged.mp3"].read_bytes()
    with pytest.raises(wf.Error, match="bytes among its frames are not audio"):
        whole(saved(data[:20_000] + bytes(8000) + data[28_000:]))
    data = sounds["stereo.mp3"].read_bytes()
    frame = data.index(b"\xff\xfb\x92", 50_000)
    path = saved(data[:frame] + b"x" * 9000 + data[frame:])
    expected = whole(sounds["stereo.mp3"])
    assert np.array_equal(whole(path), expected)
    np.testing.assert_allclose(wf.load_audio(path, start=3, duration=1)[0], expected[132_300:176_400], atol=1e-5)


def test_a_webm_is_read_past_a_size_that_understates_it(sounds, saved):
    data = sounds["celt.webm"].read_bytes()
    size = data.index(bytes.fromhex("18538067")) + 4
    second_cluster = [found.start() for found in re.finditer(bytes.fromhex("1f43b675"), data)][1]
    for stated in (second_cluster - size - 8, 5000):
        path = saved(data[:size] + (2**56 + stated).to_bytes(8) + data[size + 8 :])
        assert np.array_equal(whole(path), whole(sounds["celt.webm"]))


def test_a_webm_from_a_pipe_has_no_sizes_but_shows_most_cuts(saved):
    source = ("-f", "f32le", "-ar", "48000", "-ac", "1", "-i", "-")
    data = run_tool("ffmpeg", *source, "-f", "webm", "-", input=speech(48_000, 1).tobytes())
    assert len(whole(saved(data))) == 48_000
    with pytest.raises(wf.Error, match="truncated"):
        whole(saved(data[:-500]))
