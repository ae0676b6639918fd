"""A thousand rows with one of each fault."""

import json
import shutil

import numpy as np
import soundfile
import soxr
from helpers import noise, write_jsonl

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script> [bold]\x1b[2J"
SEEN_IN_HEADERS = {
    3: "unreadable_line",
    4: "unreadable_line",
    5: "unreadable_line",
    10: "missing_audio",
    20: "broken_audio",
    30: "cut_audio",
    31: "cut_audio",
    32: "cut_audio",
    40: "wrong_duration",
    50: "segment_out_of_range",
    60: "duplicate_id",
    70: "missing_text",
    80: "missing_side_file",
    90: "misshapen_side_file",
    95: "too_short",
    300: "duplicate_audio",
    310: "mixed_rates",
    320: "mixed_channels",
    330: "text_too_long",
    340: "text_too_short",
    350: "unknown_tokens",
    700: "shared_audio",
    710: "shared_text",
    720: "shared_speaker",
}
SEEN_BY_DECODING = {400: "nan_samples", 410: "silence", 420: "clipping", 430: "upsampled"}


def plant(folder):
    """The row on line n has the id un."""
    (folder / "clips").mkdir()
    np.save(folder / "good.npy", np.ones(4, np.float32))
    np.save(folder / "wide.npy", np.ones(5, np.float32))
    (folder / "tokens.txt").write_text(
        "\n".join(["<unk>", *sorted(set("abcdefghijklmnopqrstuvwxyz0123456789" + HOSTILE) - {" "})])
    )
    rows = {}

    def put(n, samples, rate=16_000, suffix="wav", **options):
        soundfile.write(folder / f"clips/{n}.{suffix}", samples, rate, **options)
        text = f"a{n} " + "word " * int(len(samples) / rate * 2)
        rows[n] = {"id": f"u{n}", "audio": f"clips/{n}.{suffix}", "duration": len(samples) / rate, "text": text}
        rows[n] |= {"speaker": f"s{n % 9}", "speaker_embedding": "good.npy"}
        return folder / rows[n]["audio"]

    for n in range(1, 1001):
        put(n, noise(0.5 + n % 17 / 10, seed=n), suffix="flac" if n % 3 else "wav")
    rows[5]["duration"] = "soon"
    rows[10]["audio"] = HOSTILE.replace("/", "") + ".wav"
    put(20, noise(1)).write_bytes(b"not audio")
    for n, suffix in ((30, "wav"), (31, "flac"), (32, "mp3")):
        path = put(n, noise(2, seed=n), suffix=suffix)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    rows[40]["duration"] += 0.5
    rows[50]["offset"] = 0.5
    rows[60]["id"] = "u59"
    del rows[70]["text"]
    rows[80]["speaker_embedding"], rows[90]["speaker_embedding"] = "gone.npy", "wide.npy"
    put(95, noise(0.02))
    rows[300] = rows[201] | {"id": "u300", "audio": str(shutil.copy(folder / rows[201]["audio"], folder / "copy.wav"))}
    put(310, noise(1, 8000, seed=310), 8000)
    put(320, noise(1, seed=320, channels=2))
    rows[330]["text"] = HOSTILE * 3
    put(340, noise(9, seed=340))
    rows[340]["text"] = "oh"
    rows[350]["text"] += "ß"
    put(400, np.where(np.arange(16_000) == 77, np.nan, noise(1, seed=400)), subtype="FLOAT")
    put(410, np.zeros(16_000))
    put(420, (20 * noise(1, seed=420)).clip(-1, 1))
    put(430, soxr.resample(noise(1, 8000, seed=430), 8000, 16_000))
    rows[720]["speaker"] = "guest"

    lines = [json.dumps(row).encode() for row in rows.values()]
    lines[2], lines[3] = b'{"id": "u3", "audio', lines[3].replace(b"a4", b"\xe94")
    (folder / "train.jsonl").write_bytes(b"\n".join(lines))
    soundfile.write(folder / "other.wav", noise(1, seed=5000), 16_000)
    test = [{"audio": str(shutil.copy(folder / rows[700]["audio"], folder / "leak.flac")), "text": "x"}]
    write_jsonl(
        folder / "test.jsonl",
        [*test, {"audio": "other.wav", "text": rows[710]["text"].upper() + "!", "speaker": "guest"}],
    )
    return folder / "train.jsonl"
