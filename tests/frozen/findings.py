"""A corpus with one fault of each kind that docs/checking.md lists."""

import io

import numpy as np
import soundfile
import soxr

import wavefeed as wf

from .folders import npy_bytes
from .inputs import LETTERS, RATE, hiss, jsonl_bytes, text_of, wav_bytes


def with_nan(samples):
    floats = samples / 32_768
    floats[77] = np.nan
    file = io.BytesIO()
    soundfile.write(file, floats, RATE, format="WAV", subtype="FLOAT")
    return file.getvalue()


def findings(folder):
    """The id, line, kind and severity of each finding. A row is named after the fault that it has."""
    audio = {
        "broken_audio": b"not audio",
        "cut_audio": wav_bytes(hiss(RATE, "cut"))[:RATE],
        "too_short": wav_bytes(hiss(RATE // 50, "short")),
        "nan_samples": with_nan(hiss(RATE, "nan")),
        "silence": wav_bytes(np.zeros(RATE)),
        "clipping": wav_bytes((hiss(RATE, "loud").astype(int) * 20).clip(-32_768, 32_767)),
        "upsampled": wav_bytes(soxr.resample(hiss(RATE // 2, "narrow").astype(float), RATE // 2, RATE)),
        "mixed_rates": wav_bytes(hiss(RATE // 2, "slow"), RATE // 2),
        "mixed_channels": wav_bytes(hiss(2 * RATE, "stereo").reshape(-1, 2)),
        "text_too_short": wav_bytes(hiss(9 * RATE, "long")),
    }
    columns = {
        "sound": {},
        "missing_audio": {"audio": "absent.wav"},
        "wrong_duration": {"duration": 1.5},
        "segment_out_of_range": {"start": 0.5, "duration": 1.0},
        "duplicate_id": {"id": "sound"},
        "missing_text": {"text": " "},
        "missing_side_file": {"speaker_embedding": "absent.npy"},
        "misshapen_side_file": {"speaker_embedding": "wide.npy"},
        "duplicate_audio": {"audio": "sound.wav"},
        "text_too_long": {"text": text_of(100)},
        "text_too_short": {"text": "a"},
        "unknown_tokens": {"text": "abcdefgß"},
        "shared_audio": {},
        "shared_text": {"text": "hhhh gggg"},
        "shared_speaker": {"speaker": "guest"},
    }
    rows = []
    for name in columns | audio:
        (folder / f"{name}.wav").write_bytes(audio.get(name) or wav_bytes(hiss(RATE, name)))
        usual = {"id": name, "audio": f"{name}.wav", "text": text_of(10), "speaker": "host"}
        rows.append(usual | {"speaker_embedding": "usual.npy"} | columns.get(name, {}))
    (folder / "usual.npy").write_bytes(npy_bytes(np.ones(4, np.float32)))
    (folder / "wide.npy").write_bytes(npy_bytes(np.ones(5, np.float32)))
    (folder / "train.jsonl").write_bytes(jsonl_bytes(rows) + b'{"id": "unreadable_line", "audio\n')
    test = {"audio": "shared_audio.wav", "text": "HHHH, gggg!", "speaker": "guest"}
    (folder / "test.jsonl").write_bytes(jsonl_bytes([test]))

    tokenizer = wf.text.CharTokenizer(["<unk>", " ", *LETTERS])
    checked = wf.check(folder / "train.jsonl", deep=True, tokenizer=tokenizer, against=folder / "test.jsonl")
    return [[found.id, found.line, found.kind, found.severity] for found in checked.findings]
