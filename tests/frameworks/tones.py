"""A corpus that a tiny model learns in a few steps: each word of a text is a tone."""

import numpy as np
import soundfile

WORDS = ["a", "b", "c", "d"]


def write_tones(folder, count=16, rate=16_000):
    """Return rows of `audio`, `text` and `samples`. No two have the same length."""
    generator = np.random.default_rng(0)
    rows = []
    for number in range(count):
        words = generator.permutation(len(WORDS))[: 2 + number % 3]
        times = np.arange(rate // 4 + 100 * number) / rate
        wave = np.concatenate([0.3 * np.sin(2 * np.pi * 400 * (1 + word) * times) for word in words])
        path = folder / f"{number}.wav"
        soundfile.write(path, wave + generator.normal(0, 0.01, len(wave)), rate)
        rows.append({"audio": str(path), "text": " ".join(WORDS[word] for word in words), "samples": len(wave)})
    return rows
