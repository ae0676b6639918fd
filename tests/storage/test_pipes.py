"""Kaldi's pipes: those that only decode give what the real programs give, and no other runs unasked."""

import io
import subprocess

import numpy as np
import pytest
import soundfile
from helpers import noise, run_tool

import wavefeed as wf
from wavefeed.storage import commands


@pytest.fixture
def row_of(tmp_path):
    times = np.arange(32_000) / 16_000
    stereo = np.round(8000 * np.stack([np.sin(2 * np.pi * 300 * times**2), np.sin(2 * np.pi * 700 * times)], 1)) / 32768
    for name, kind in (("a b.flac", "FLAC"), ("a.wav", "WAV"), ("a.sph", "NIST")):
        soundfile.write(tmp_path / name, stereo, 16_000, "PCM_16", format=kind)

    def row_of(command, **options):
        (tmp_path / "wav.scp").write_text(f"u {command}\n")
        return wf.open(tmp_path, **options)[0]

    return row_of


@pytest.mark.parametrize(
    "command",
    [
        "flac -c -d -s 'a b.flac' |",
        r"flac --decode --stdout --silent a\ b.flac|",
        "cat a.wav | cat |",
        "sox a.sph -t wav - |",
        "sox -t wav a.wav -t wav -b 16 -e signed-integer - remix 2 |",
        "sox a.wav -c 1 -r 8000 -twav - 2>/dev/null |",
        "sox a.wav -t wav - trim 0.5 =1.25 remix 1 rate 8k |",
        'flac -dcs "a b.flac" | sox -t wav - -t wav - trim 1 channels 1 |',
        "ffmpeg -nostdin -v error -i a.sph -ac 1 -ar 8000 -acodec pcm_s16le -f wav - |",
        "sox a.wav -t wav - trim 800s 8000s |",
        "ffmpeg -i a.wav -f wav -ar 8000 -ab 16 -ac 1 - |",
        "ffmpeg -threads 1 -i a.wav -ar 16000 -map_channel 0.0.1  -f wav -threads 1 pipe:1 |",
        "ffmpeg -ss 0.5 -t 1 -i a.wav -f wav pipe:1 |",
    ],
)
def test_a_decoding_pipe_gives_the_programs_output_without_running(row_of, tmp_path, monkeypatch, command):
    run_tool(command.split()[0], "-version" if command.startswith("ffmpeg") else "--version")
    (tmp_path / "out.wav").write_bytes(run_tool("sh", "-c", command[:-1], cwd=tmp_path))
    expected, rate = wf.load_audio(tmp_path / "out.wav")
    monkeypatch.delattr(subprocess, "Popen")
    row = row_of(command)
    assert (row.duration, len(row.audio())) == (len(expected) / rate, len(expected))
    np.testing.assert_allclose(row.audio()[99:-99], expected[99:-99], atol=1e-3 if rate == 8000 else 1e-4)


def test_sph2pipe(row_of, tmp_path):
    stereo = soundfile.read(tmp_path / "a.sph", dtype="float32")[0]
    assert np.array_equal(row_of("/opt/kaldi/sph2pipe -f wav -p -c 2 a.sph |").audio(), stereo[:, 1])
    assert np.array_equal(
        row_of("sph2pipe -f rif -c 1 -t 0.5:1 a.sph | sox - -t wav - |").audio(), stereo[8000:16_000, 0]
    )
    with pytest.raises(wf.Error, match=r"channel 3 of .*a\.sph, which has 2"):
        row_of("sph2pipe -f wav -c 3 a.sph |").audio()


def test_what_a_pipes_lower_rate_removes_stays_removed(row_of, tmp_path):
    soundfile.write(tmp_path / "n.wav", noise(1), 16_000)
    spectrum = np.abs(np.fft.rfft(row_of("sox n.wav -r 8000 -t wav - |").audio(16_000) * np.hanning(16_000)))
    assert spectrum[4200:].max() < 1e-3 * spectrum[:3500].mean()


@pytest.mark.parametrize(
    "command",
    [
        "touch ran; cat a.wav |",
        "cat $(touch ran; echo a.wav) |",
        'cat "`touch ran`a.wav" |',
        "cat a.wav > ran |",
        "cat a.wav | tee ran |",
        "cat a.wav a.wav |",
        "cat *.wav |",
        "flac -c a.wav |",
        "flac -cds --skip=100 'a b.flac' |",
        "sox a.wav -t wav - speed 0.9 trim 1 |",
        "sox a.wav -t wav - remix 1,2 |",
        "sox a.wav -t wav - trim 100s |",
        "sox -r 8000 a.wav -t wav - |",
        "sox -v 0.5 a.wav -t wav - |",
        "sox a.wav a.wav -t wav - |",
        "ffmpeg -i a.wav -af volume=2 -f wav - |",
        "ffmpeg -i a.wav -f wav ran |",
        "cat 'a.wav |",
        "|",
    ],
)
def test_any_other_is_not_run(row_of, tmp_path, command):
    with pytest.raises(wf.Error, match="allow_commands=True"):
        row_of(command).audio()
    with pytest.raises(wf.Error, match="allow_commands=True"):
        wf.load_audio(f"cd {tmp_path}; {command}")
    assert not (tmp_path / "ran").exists()


def test_allowed_commands_run_in_the_root_also_in_workers(row_of, tmp_path):
    expected = soundfile.read(io.BytesIO(run_tool("sox", "-D", tmp_path / "a.wav", "-t", "wav", "-", "vol", "0.5")))[
        0
    ].mean(1)
    row_of("sox -D a.wav -t wav - vol 0.5 |")
    with wf.Loader(wf.open(tmp_path, allow_commands=True), wf.tasks.ASR(), batch_seconds=9, workers=1) as loader:
        np.testing.assert_allclose(next(iter(loader))["speech"][0], expected, atol=1e-7)


def test_a_command_that_fails_hangs_or_floods(row_of, monkeypatch):
    with pytest.raises(wf.Error, match=r"ended with status 1: .*none\.wav") as raised:
        row_of("TOKEN=hidden cat none.wav | tee |", allow_commands=True).audio()
    assert "hidden" not in str(raised.value)
    with pytest.raises(wf.Error, match=r"did not end within 0\.2 s"):
        row_of("sleep 60 | tee |", allow_commands=True, timeout=0.02).audio()
    monkeypatch.setattr(commands, "COMMAND_BYTES", 1 << 21)
    with pytest.raises(wf.Error, match="past the limit"):
        row_of("yes |", allow_commands=True).audio()


def test_a_killed_command_is_not_reported_as_slow():
    (row,) = wf.open([{"audio": "kill -9 $$ |", "duration": 1}], allow_commands=True)
    with pytest.raises(wf.Error, match="ended with status -9"):
        row.audio(16_000)
