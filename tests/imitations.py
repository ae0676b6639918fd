"""A small imitation of each public corpus, in the shape in which it is distributed.

Each function writes one under a folder, and gives the path to open, what its rows must be, and Lhotse's recipe for it.
"""

import gzip
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from helpers import noise, write_jsonl, write_tar

RATE = 16_000
TEXTS = ["the first thing said", "and then the second"]


class Imitation(NamedTuple):
    path: Path
    rows: list[dict]
    """Each row's columns, and under "samples" its audio."""
    recipe: Callable | None = None
    """Given `lhotse.recipes` and a folder for its output, it gives the recordings and the supervisions."""
    segmented: bool = False


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def sound(path, seed, seconds=0.5):
    """Write a clip, and give its samples as libsndfile reads them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {".sph": {"format": "NIST"}, ".opus": {"format": "OGG", "subtype": "OPUS"}}.get(path.suffix, {})
    time = np.arange(round(seconds * RATE)) / RATE
    lossy = path.suffix in (".mp3", ".opus", ".ogg")
    soundfile.write(
        path, np.sin(time * (900 + 300 * seed)) / 4 if lossy else noise(seconds, seed=seed), RATE, **options
    )
    return soundfile.read(path, dtype="float32")[0]


def clips(paths, speakers=(None, None), texts=TEXTS, **columns):
    rows = zip(paths, texts, speakers, strict=True)
    return [
        {"samples": sound(path, n), "text": text, "speaker": who} | columns for n, (path, text, who) in enumerate(rows)
    ]


def segments(path, speakers=(None, None), **columns):
    """Two segments of one recording: from 0.25 to 1 s, and from 1.5 to 2 s."""
    samples = sound(path, 0, 2.5)
    parts = zip([samples[4000:16_000], samples[24_000:32_000]], TEXTS, speakers, strict=True)
    return [{"samples": part, "text": text, "speaker": speaker} | columns for part, text, speaker in parts]


def common_voice(top):
    rows = clips([top / f"de/clips/cv_{n}.mp3" for n in (0, 1)], ["c0", "c1"], language="de", split="train")
    header = "client_id\tpath\tsentence\tup_votes\tdown_votes\tage\tgender\taccents\tvariant\tlocale\tsegment"
    lines = [f"c{n}\tcv_{n}.mp3\t{TEXTS[n]}\t2\t0\t\t\t\t\tde\t" for n in (0, 1)]
    write(top / "de/validated.tsv", header, *lines)
    write(top / "de/train.tsv", header, *lines)
    return Imitation(top / "de", rows)


def covost(top):
    rows = common_voice(top).rows
    lines = [f"cv_{n}.mp3\ttranslated {n}\ttrain" for n in (0, 1)]
    path = write(top / "de/covost_v2.de_en.tsv", "path\ttranslation\tsplit", *lines)
    return Imitation(
        path, [row | {"translation": f"translated {n}", "target_language": "en"} for n, row in enumerate(rows)]
    )


def covost_split(top):
    rows = common_voice(top).rows
    lines = [f"cv_{n}.mp3\t{TEXTS[n]}\ttranslated\tc{n}" for n in (0, 1)]
    return Imitation(
        write(top / "de/covost_v2.de_en.train.tsv", "path\tsentence\ttranslation\tclient_id", *lines), rows
    )


def emilia(top):
    names = [f"EN_B00000/EN_B00000_S00000/mp3/EN_B00000_S00000_W00000{n}.mp3" for n in (0, 1)]
    rows = clips([top / "raw/EN" / name for name in names], ["EN_B00000_S00000"] * 2, language="en")
    fixed = {"speaker": "EN_B00000_S00000", "language": "en", "dnsmos": 3.3, "duration": 0.5}
    lines = [
        fixed | {"id": Path(name).stem, "wav": name, "text": text} for name, text in zip(names, TEXTS, strict=True)
    ]

    def recipe(recipes, out):
        recordings, supervisions, _ = recipes.emilia.prepare_emilia(top, "en", 1).decompose()
        return {"recordings": recordings, "supervisions": supervisions}

    return Imitation(write_jsonl(top / "raw/EN/EN_B00000.jsonl", lines), rows, recipe)


def between_bars(template, header=(), speakers=("7", "12"), **columns):
    def imitation(top):
        rows = clips([top / f"wavs/{n}.wav" for n in (0, 1)], speakers, **columns)
        lines = [template.format(path=f"wavs/{n}.wav", **row) for n, row in enumerate(rows)]
        return Imitation(write(top / "list.txt", *header, *lines), rows)

    return imitation


def speechbrain(root, suffix):
    def imitation(top):
        rows = segments(top / "talk.wav", ["s0", "s1"])
        spans = [(4000, 16_000), (24_000, 32_000)]
        path = root.replace("TOP", str(top)) + "/talk.wav"
        if suffix == "csv":
            lines = [f"u{n},2.5,{path},{a},{b},s{n},{TEXTS[n]}" for n, (a, b) in enumerate(spans)]
            return Imitation(write(top / "save/train.csv", "ID,duration,wav,start,stop,spk_id,wrd", *lines), rows)
        items = {
            f"u{n}": {"wav": {"file": path, "start": a, "stop": b}, "words": TEXTS[n], "spk_id": f"s{n}"}
            for n, (a, b) in enumerate(spans)
        }
        return Imitation(write(top / "train.json", json.dumps(items, indent=2)), rows)

    return imitation


def fairseq(top):
    rows = segments(top / "talk.wav", ["s0", "s1"])
    lines = [f"u{n}\ttalk.wav:{span}\t1\t{TEXTS[n]}\ts{n}" for n, span in enumerate(["4000:12000", "24000:8000"])]
    return Imitation(write(top / "train.tsv", "id\taudio\tn_frames\ttgt_text\tspeaker", *lines), rows)


def espnet(kind):
    def imitation(top):
        files = [top / f"audio/{n}.{'wav' if kind == 'wav.ark' else 'flac'}" for n in (0, 1)]
        rows = clips(files, ["s0", "s1"])
        locations = [
            f"ffmpeg -i {file} -f wav -ar 16000 -ab 16 -ac 1 - |" if kind == "pipes" else file for file in files
        ]
        if kind.endswith("ark"):
            ark = b""
            for n, data in enumerate(file.read_bytes() for file in files):
                ark += f"u{n} ".encode()
                locations[n] = f"data.ark:{len(ark)}"
                ark += b"AUDIO\x02" + len(data).to_bytes(2, "little") + data
            (top / "data.ark").write_bytes(ark)
        for name, values in {"wav.scp": locations, "text": TEXTS, "utt2spk": ["s0", "s1"]}.items():
            write(top / "dump/raw/train" / name, *(f"u{n} {value}" for n, value in enumerate(values)))
        return Imitation(top / "dump/raw/train", rows)

    return imitation


def nemo(top):
    rows = clips([top / f"{n}.wav" for n in (0, 1)])
    write(top / "1.txt", TEXTS[1])
    lines = [
        {"audio_filepath": "0.wav", "text": TEXTS[0], "_skipme": ""},
        {"audio_filepath": "1.wav", "text_filepath": "1.txt"},
    ]
    return Imitation(write_jsonl(top / "manifest.json", lines), rows)


def nemo_tarred(top):
    rows = clips([top / f"{n}.flac" for n in (0, 1)])
    write_tar(top / "audio_0.tar", {f"_data_{n}.flac": (top / f"{n}.flac").read_bytes() for n in (0, 1)})
    lines = [{"audio_filepath": f"_data_{n}.wav", "duration": 0.5, "text": TEXTS[n], "shard_id": 0} for n in (0, 1)]
    return Imitation(write_jsonl(top / "tarred_audio_manifest.json", lines), rows)


def libritts(top):
    folder = top / "dev-clean/84/121123"
    keys = [f"84_121123_000007_00000{n}" for n in (0, 1)]
    rows = clips([folder / f"{key}.wav" for key in keys], ["84", "84"], language="en", split="dev-clean")
    for key, text in zip(keys, TEXTS, strict=True):
        write(folder / f"{key}.normalized.txt", text)
        write(folder / f"{key}.original.txt", text.upper())
    write(
        folder / "84_121123.trans.tsv",
        *(f"{key}\t{text.upper()}\t{text}" for key, text in zip(keys, TEXTS, strict=True)),
    )
    write(folder / "84_121123.book.tsv", *(f"{key}\t12.5" for key in keys))
    write(top / "speakers.tsv", "READER\tGENDER\tSUBSET NAME", "84\tF\tdev-clean")
    return Imitation(top, rows, lambda recipes, out: recipes.prepare_libritts(top, "dev-clean")["dev-clean"])


def voxceleb(top):
    speakers = ["id10001", "id10002"]
    rows = clips([top / f"wav/{speaker}/1zcIwhmdeo4/00001.wav" for speaker in speakers], speakers, [None, None])
    write(
        top / "vox1_meta.csv",
        "VoxCeleb1 ID\tVGGFace1 ID\tGender\tNationality\tSet",
        *(f"{own}\tA\tm\tUK\tdev" for own in speakers),
    )
    return Imitation(top, rows, lambda recipes, out: recipes.voxceleb._prepare_voxceleb_v1(top, 1)["train"])


def speech_commands(top):
    folder = top / "speech_commands_v0.02"
    names = ["no/0a7c2a8d_nohash_0.wav", "yes/1b88bf70_nohash_1.wav"]
    rows = clips([folder / name for name in names], ["0a7c2a8d", "1b88bf70"], ["no", "yes"], language="en")
    write(folder / "testing_list.txt", names[1])
    write(folder / "validation_list.txt")
    rows = [row | {"label": row["text"], "split": split} for row, split in zip(rows, ["train", "test"], strict=True)]

    def recipe(recipes, out):
        return dict(
            zip(("recordings", "supervisions"), recipes.speechcommands._prepare_train("2", names, top), strict=True)
        )

    return Imitation(folder, rows, recipe)


def _with_audios(path, audio, **own):
    times = [{"begin_time": 0.25, "end_time": 1.0}, {"begin_time": 1.5, "end_time": 2.0}]
    key = own.pop("text_key")
    listed = [{"sid": f"A_S{n}", **times[n], key: TEXTS[n], **own} for n in (0, 1)]
    recording = {"aid": "A", "path": audio, "source": "youtube", "duration": 2.5, "sample_rate": RATE, "channels": 1}
    return write(path, json.dumps({"dataset": "x", "audios": [recording | {"segments": listed}]}, indent=4))


def gigaspeech(top):
    rows = segments(top / "audio/youtube/P0000/A.opus", ["N/A", "N/A"], language="en")
    path = _with_audios(
        top / "GigaSpeech.json", "audio/youtube/P0000/A.opus", text_key="text_tn", speaker="N/A", subsets=["{XL}"]
    )

    def recipe(recipes, out):  # the rest of it needs a package that downloads the corpus
        recording, supervisions = recipes.gigaspeech.parse_utterance(json.loads(path.read_text())["audios"][0], top)
        return {"recordings": [recording], "supervisions": supervisions}

    return Imitation(top, rows, recipe, segmented=True)


def wenetspeech(top):
    rows = segments(top / "audio/train/A.opus", language="zh")
    path = _with_audios(top / "WenetSpeech.json", "audio/train/A.opus", text_key="text", confidence=1.0, subsets=["L"])
    return Imitation(path, rows, lambda recipes, out: recipes.prepare_wenet_speech(top, ["L"])["L"], segmented=True)


def tedlium(top):
    rows = segments(top / "legacy/dev/sph/AlGore_2009.sph", ["AlGore_2009"] * 2, language="en", split="dev")
    times = zip(["0.25 1.0", "1.0 1.5", "1.5 2.0"], [TEXTS[0], "ignore_time_segment_in_scoring", TEXTS[1]], strict=True)
    write(
        top / "legacy/dev/stm/AlGore_2009.stm",
        *(f"AlGore_2009 1 AlGore_2009 {own} <o,f0,male> {text}" for own, text in times),
    )
    return Imitation(
        top, rows, lambda recipes, out: recipes.prepare_tedlium(top, dataset_parts="dev")["dev"], segmented=True
    )


def must_c(top):
    folder = top / "en-de/data/dev"
    rows = segments(folder / "wav/ted_767.wav", ["spk.767"] * 2, language="en", target_language="de", split="dev")
    times = ["duration: 0.750000, offset: 0.250000", "duration: 0.500000, offset: 1.500000"]
    write(
        folder / "txt/dev.yaml", *(f"- {{{own}, rW: 4, uW: 0, speaker_id: spk.767, wav: ted_767.wav}}" for own in times)
    )
    write(folder / "txt/dev.en", *TEXTS)
    write(folder / "txt/dev.de", "erstens", "zweitens")

    def recipe(recipes, out):  # it takes one language's text, and needs every split
        from lhotse import load_manifest

        for split in ("dev", "tst-COMMON", "tst-HE", "train"):
            shutil.copytree(folder, out / "en-en/data" / split)
            for suffix in ("yaml", "en"):
                shutil.copy(folder / f"txt/dev.{suffix}", out / f"en-en/data/{split}/txt/{split}.{suffix}")
        recipes.must_c.prepare_must_c(out, out, "en")
        return {
            kind: load_manifest(out / f"must_c_{kind}_en-en_dev.jsonl.gz") for kind in ("recordings", "supervisions")
        }

    return Imitation(top, [rows[0] | {"translation": "erstens"}, rows[1]], recipe, segmented=True)


def mls(top):
    for split in ("train", "dev", "test"):
        folder = top / "mls_german" / split
        keys = [f"1{n}_20_000000" for n in (0, 1)]
        paths = [folder / f"audio/{key[:2]}/20/{key}.flac" for key in keys]
        rows = clips(paths, ["10", "11"], language="de", split=split)
        write(folder / "transcripts.txt", *map("\t".join, zip(keys, TEXTS, strict=True)))
    write(top / "mls_german/metainfo.txt", "10 | F | test", "11 | M | test")
    return Imitation(folder, rows, lambda recipes, out: recipes.prepare_mls(top, opus=False)["german"]["test"])


def vctk(top):
    paths = [top / f"wav48_silence_trimmed/p22{n}/p22{n}_001_mic1.flac" for n in (5, 6)]
    rows = clips(paths, ["p225", "p226"], language="en", mic="mic1")
    for row in rows:
        write(top / f"txt/{row['speaker']}/{row['speaker']}_001.txt", row["text"])
    write(
        top / "speaker-info.txt", "ID AGE GENDER ACCENTS REGION", "p225 23 F English Surrey", "p226 22 M English Surrey"
    )
    return Imitation(
        top, rows, lambda recipes, out: recipes.prepare_vctk(top, use_edinburgh_vctk_url=True, mic_id="mic1")
    )


def aishell(top):
    texts = ["而 对 楼市", "也 成为"]
    for number, split in enumerate(("test", "dev", "train")):
        paths = [top / f"data_aishell/wav/{split}/S000{number}/BAC009S000{number}W012{n}.wav" for n in (0, 1)]
        rows = clips(paths, [f"S000{number}"] * 2, texts, language="zh", split=split)
    lines = [f"BAC009S000{number}W012{n} {texts[n]}" for number in range(3) for n in (0, 1)]
    write(top / "data_aishell/transcript/aishell_transcript_v0.8.txt", *lines)
    return Imitation(top / "data_aishell/wav/train", rows, lambda recipes, out: recipes.prepare_aishell(top)["train"])


def libriheavy(top):
    import lhotse

    rows = segments(top / "download/librilight/small/100/book.flac", ["100", "100"], language="English")
    recording = lhotse.Recording.from_file(top / "download/librilight/small/100/book.flac", relative_path_depth=5)
    cuts = []
    for n, (start, seconds) in enumerate([(0.25, 0.75), (1.5, 0.5)]):
        custom = {"texts": [TEXTS[n], TEXTS[n].upper()], "pre_texts": ["before", "BEFORE"]}
        part = lhotse.SupervisionSegment(f"s{n}", "book", 0, seconds, speaker="100", language="English", custom=custom)
        cuts.append(lhotse.MonoCut(f"c{n}", start, seconds, 0, [part], recording=recording))
    lhotse.CutSet.from_cuts(cuts).to_file(top / "libriheavy_cuts_small.jsonl.gz")
    return Imitation(top / "libriheavy_cuts_small.jsonl.gz", rows)


def audiofolder(top):
    rows = clips([top / "test/a.wav", top / "train/more/a.wav"], ["s0", "s1"])
    write(top / "test/metadata.csv", "file_name,transcription,speaker", f"a.wav,{TEXTS[0]},s0")
    write_jsonl(top / "train/metadata.jsonl", [{"file_name": "more/a.wav", "transcription": TEXTS[1], "speaker": "s1"}])
    return Imitation(top, [rows[0] | {"split": "test"}, rows[1] | {"split": "train"}])


def spgispeech(top):
    for split in ("val", "train"):
        rows = clips(
            [top / f"spgispeech/{split}/13aa6c/{n}.wav" for n in (0, 1)], ["13aa6c"] * 2, language="en", split=split
        )
        write(
            top / f"{split}.csv",
            "wav_filename|wav_filesize|transcript",
            *(f"13aa6c/{n}.wav|16044|{TEXTS[n]}" for n in (0, 1)),
        )
    return Imitation(top / "train.csv", rows, lambda recipes, out: recipes.prepare_spgispeech(top, out)["train"])


def fleurs(top):
    rows = clips([top / f"data/de_de/audio/train/100{n}.wav" for n in (0, 1)], language="de_de", sentence_id="7")
    lines = [f'7\t100{n}.wav\t"Quoted, {TEXTS[n]}\t{TEXTS[n]}\tt h e | e n d |\t8000\tFEMALE' for n in (0, 1)]

    def recipe(recipes, out):  # it has a layout of its own, and makes speakers up
        for split in ("train", "dev", "test"):
            write(out / f"metadata/de_de/{split}.tsv", *lines)
            shutil.copytree(top / "data/de_de/audio/train", out / "de_de" / split)
        made = recipes.fleurs.prepare_single_fleurs_language(out / "de_de", language="de_de")["train"]
        for part in made["supervisions"]:
            part.speaker = None
        return made

    return Imitation(write(top / "data/de_de/train.tsv", *lines), rows, recipe)


def peoples_speech(top):
    names = [f"meeting/talk_DOT_mp3_0000{n}.flac" for n in (0, 1)]
    rows = clips([top / "train/clean" / name for name in names], language="en", identifier="meeting")
    line = {"identifier": "meeting", "training_data": {"duration_ms": [500, 500], "label": TEXTS, "name": names}}

    def recipe(recipes, out):
        return dict(
            zip(("recordings", "supervisions"), recipes.peoples_speech._prepare_subset("train/clean", top), strict=True)
        )

    return Imitation(write_jsonl(top / "train/clean.json", [line]), rows, recipe)


def peoples_speech_in_tars(top):
    path, rows, *_ = peoples_speech(top)
    files = sorted(top.glob("train/clean/meeting/*"))
    write_tar(top / "train/clean/clean_000000.tar", {f"meeting/{file.name}": file.read_bytes() for file in files})
    shutil.rmtree(top / "train/clean/meeting")
    return Imitation(path, rows)


def voxpopuli(top):
    session = "20180418-0900-PLENARY-3"
    rows = segments(top / f"raw_audios/de/2018/{session}_de.ogg", ["96", "96"], language="de", split="train")
    header = "id_|session_id|speaker_id|original_text|normed_text|start_time|end_time|split|gender"
    times = enumerate(["0.25|1.0", "1.5|2.0"])
    lines = [
        f"de_{n}|{session}|96|{TEXTS[n].upper()}|{TEXTS[n]}|{own}|{split}|male"
        for n, own in times
        for split in ["train"]
    ]
    path = top / "transcribed_data/de/asr_de.tsv.gz"
    path.parent.mkdir(parents=True)
    path.write_bytes(gzip.compress("\n".join([header, *lines]).encode()))
    return Imitation(
        path, rows, lambda recipes, out: recipes.voxpopuli._prepare_voxpopuli_asr(top, path.parent, "de")["train"]
    )


def voxpopuli_cut(top):
    rows = clips([top / f"de/2018/2018-de_{n}.ogg" for n in (0, 1)], ["96", "96"], language="de")
    lines = [f"2018-de_{n}\t{TEXTS[n].upper()}\t{TEXTS[n]}\t96\ttrain\tmale" for n in (0, 1)]
    return Imitation(
        write(top / "de/asr_train.tsv", "id\traw_text\tnormalized_text\tspeaker_id\tsplit\tgender", *lines), rows
    )


def audiocaps(top):
    samples = sound(top / "val/Yr1nicOVtvkQ.wav", 0)
    lines = [f"9{n},r1nicOVtvkQ,130,{TEXTS[n]}" for n in (0, 1)]
    path = write(top / "val.csv", "audiocap_id,youtube_id,start_time,caption", *lines)
    return Imitation(path, [{"samples": samples, "caption": text, "text": None} for text in TEXTS])


def clotho(top):
    rows = clips(
        [top / f"development/Rain, loud {n}.wav" for n in (0, 1)], texts=[None] * 2, caption=TEXTS, split="development"
    )
    lines = [f'"Rain, loud {n}.wav",{",".join(TEXTS)}' for n in (0, 1)]
    write(top / "clotho_captions_development.csv", "file_name,caption_1,caption_2", *lines)
    write(top / "clotho_metadata_development.csv", "file_name,keywords")
    return Imitation(top, rows)


def esc50(opened):
    def imitation(top):
        rows = clips(
            [top / f"audio/1-10003{n}-A-0.wav" for n in (0, 1)], texts=[None] * 2, label="dog", target=0, fold=1
        )
        lines = [f"1-10003{n}-A-0.wav,1,0,dog,True,10003{n},A" for n in (0, 1)]
        write(top / "meta/esc50.csv", "filename,fold,target,category,esc10,src_file,take", *lines)
        return Imitation(top / opened, rows)

    return imitation


def yodas2(top):
    rows = segments(top / "data/de000/audio/00000000/a-b.wav", language="de")
    texts = {"a-b-00000-00000025-00000100": TEXTS[0], "a-b-00001-00000150-00000200": TEXTS[1]}
    write(top / "data/de000/text/00000000.json", json.dumps([{"audio_id": "a-b", "text": texts}]))
    return Imitation(top / "data/de000", rows, segmented=True)


CORPORA = {
    "Common Voice": common_voice,
    "CoVoST 2": covost,
    "CoVoST 2, split": covost_split,
    "Emilia": emilia,
    "F5-TTS": between_bars("{path}|{text}", ["audio_file|text"], [None, None]),
    "XTTS": between_bars("{path}|{text}|{speaker}", ["audio_file|text|speaker_name"]),
    "VITS": between_bars("{path}|{speaker}|{text}"),
    "Mellotron": between_bars("{path}|{text}|{speaker}"),
    "Mellotron with names": between_bars("{path}|{text}|{speaker}", speakers=["p225", "p226"]),
    "GPT-SoVITS": between_bars("{path}|{speaker}|{language}|{text}", language="ZH"),
    "SpeechBrain, absolute": speechbrain("TOP", "csv"),
    "SpeechBrain, $data_root": speechbrain("$data_root", "csv"),
    "SpeechBrain, JSON": speechbrain("{data_root}", "json"),
    "fairseq": fairseq,
    **{f"ESPnet, {kind}": espnet(kind) for kind in ("files", "pipes", "flac.ark", "wav.ark")},
    "NeMo": nemo,
    "NeMo, tarred": nemo_tarred,
    "LibriTTS": libritts,
    "VoxCeleb": voxceleb,
    "Speech Commands": speech_commands,
    "GigaSpeech": gigaspeech,
    "WenetSpeech": wenetspeech,
    "TED-LIUM": tedlium,
    "MuST-C": must_c,
    "MLS": mls,
    "VCTK": vctk,
    "AISHELL-1": aishell,
    "Libriheavy": libriheavy,
    "audiofolder": audiofolder,
    "SPGISpeech": spgispeech,
    "FLEURS": fleurs,
    "People's Speech": peoples_speech,
    "People's Speech, in tars": peoples_speech_in_tars,
    "VoxPopuli": voxpopuli,
    "VoxPopuli, cut": voxpopuli_cut,
    "AudioCaps": audiocaps,
    "Clotho": clotho,
    "ESC-50": esc50(""),
    "ESC-50, table": esc50("meta/esc50.csv"),
    "YODAS2": yodas2,
}


def assert_rows(corpus, imitation):
    corpus = corpus.segments() if imitation.segmented else corpus
    assert len(corpus) == len(imitation.rows)
    for row, wanted in zip(corpus, imitation.rows, strict=True):
        columns = {name: value for name, value in wanted.items() if name != "samples"}
        assert {name: row.get(name) for name in columns} == columns
        assert_same_samples(row, wanted["samples"])
    return corpus


def assert_same_samples(row, samples):
    """A segment of Opus is decoded from a little before it, and so differs a little."""
    np.testing.assert_allclose(row.audio(RATE), samples, atol=0.02 if ".opus" in row["audio"] else 1e-4)
