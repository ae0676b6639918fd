"""Cases of the values in small batches of real audio, where they depend on draws or on packing."""

import numpy as np

import wavefeed as wf

from .inputs import RATE, Letters
from .loaders import Draws, packed
from .recordings import digest, outline, outline_of_epoch

MASKED = -1000.0


def epoch(corpus, task, **settings):
    loader = wf.Loader(corpus, task, workers=0, **settings or {"batch_rows": 3})
    loader.set_epoch(1)
    return outline_of_epoch(loader)


def augmented(inputs, *steps):
    return epoch(inputs.clips, wf.tasks.ASR(augment=steps))


def crops(inputs):
    """Cropping changes no sample, so all of them are compared exactly."""
    loader = wf.Loader(inputs.clips, wf.tasks.ASR(augment=[wf.augment.Crop(0.3)]), batch_rows=3, workers=0)
    return [digest([batch.ids, (batch["speech"] * 32_768).int().tolist()]) for batch in loader]


def masks(inputs):
    """Exactly where SpecAugment masks."""
    task = wf.tasks.ASR(features=wf.features.Fbank(), augment=[wf.augment.SpecAugment(fill=MASKED, p=0.8)])
    return [outline(batch["speech"] == MASKED) for batch in wf.Loader(inputs.clips, task, batch_rows=3, workers=0)]


def noises(inputs):
    return wf.mix({"short": inputs.clips[:2], "long": inputs.clips[2:]}, [1, 1], by="rows")


class Spawning(Draws):
    """Draws from a child of the row's generator."""

    def example(self, row, rng):
        return super().example(row, rng.spawn(2)[1])


def tiny_packings(inputs):
    """Packings of very few rows. With 16 and 23, the kinds must widen before rows can change batches."""
    found = []
    for rows, sequences in ((5, 1), (14, 1), (16, 2), (23, 2), (30, 1)):
        loader = wf.Loader(inputs.plain[:rows], packed(), batch_rows=sequences, workers=0)
        found.append(digest([batch.ids for _ in range(4) for batch in loader]))
    return found


def prepared_dither(inputs):
    """`prepare` draws a row's dither from its id."""
    fbank = wf.features.Fbank(n_mels=8, dither=3000)
    corpus = wf.prepare(inputs.clips[:2], fbank, inputs.folder / "dithered", workers=0)
    return epoch(corpus, wf.tasks.ASR())


def own_augmentation(samples, rate, rng):
    return samples + np.float32(rng.random())


def speech_llm(**settings):
    return wf.tasks.SpeechLLM(Letters(), template="{audio}:", slots=lambda samples: samples * 10 // RATE, **settings)


CASES = {
    "gain": lambda inputs: augmented(inputs, wf.augment.Gain(p=0.7)),
    "crop": crops,
    "crop after gain": lambda inputs: augmented(inputs, wf.augment.Gain(), wf.augment.Crop(0.3)),
    "noise": lambda inputs: augmented(inputs, wf.augment.Noise(inputs.clips, p=0.8)),
    "noise from a mixture": lambda inputs: augmented(inputs, wf.augment.Noise(noises(inputs), snr=(0, 5))),
    "reverb": lambda inputs: augmented(inputs, wf.augment.Reverb(inputs.clips[:3], p=0.8)),
    "gain after a planned speed": lambda inputs: augmented(inputs, wf.augment.Speed(), wf.augment.Gain()),
    "a function after gain": lambda inputs: augmented(inputs, wf.augment.Gain(), own_augmentation),
    "masks": masks,
    "dither, gain, warp and masks": lambda inputs: epoch(
        inputs.transcribed_clips,
        wf.tasks.ASR(
            tokenizer=Letters(),
            features=wf.features.Fbank(n_mels=20, dither=3000),
            augment=[wf.augment.SpecAugment(freq_width=5, time_warp=3), wf.augment.Gain()],
        ),
    ),
    "prepared dither": prepared_dither,
    "spawned generators": lambda inputs: epoch(inputs.plain[:3], Spawning()),
    "padded sequences": lambda inputs: epoch(inputs.transcribed_clips, speech_llm(), batch_tokens=64),
    "packed sequences": lambda inputs: epoch(inputs.transcribed_clips, speech_llm(pack=40), batch_rows=2),
    "tiny packings": tiny_packings,
}
