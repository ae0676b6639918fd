"""The public corpora that are recognised by their columns or paths. docs/formats.md has a line for each."""

import re
from dataclasses import replace

from wavefeed.manifests.annotations.segment import SEGMENTS
from wavefeed.manifests.layouts import labels, steps
from wavefeed.manifests.layouts.by_name import ByName
from wavefeed.manifests.layouts.steps import first_of, seconds_at_rate
from wavefeed.manifests.layouts.table import TableLayout
from wavefeed.manifests.layouts.tree import TreeLayout
from wavefeed.manifests.manifest import KnownHeader

_COVOST_COLUMNS = {"path", "sentence", "translation", "client_id"}
_SPLIT = r"(?P<split>(?:train|dev|val|valid|validation|test|eval)(?:[-_][\w-]+)?)"
_MLS_LANGUAGES = {"english": "en", "german": "de", "dutch": "nl", "french": "fr"}
_MLS_LANGUAGES |= {"spanish": "es", "italian": "it", "portuguese": "pt", "polish": "pl"}

TABLES = (
    TableLayout(
        "CoVoST 2",
        known_by=("path", "translation"),
        fits=lambda chunk: chunk.columns.keys() in ({"path", "translation", "split"}, _COVOST_COLUMNS),
        file=r"covost(?:_v2)?\.(?P<language>[\w-]+?)_(?P<target>[a-zA-Z-]+)(?:\.(?P<split>\w+))?\.tsv",
        in_folder=r"covost(_v2)?\.[\w.-]+\.tsv",
        beside=steps.common_voice_table,
        step=steps.with_common_voice,
        columns={"speaker": "{client_id}", "language": "{language}", "target_language": "{target}", "split": "{split}"},
        roots=("clips", "{language}/clips"),
    ),
    TableLayout(
        "Common Voice",
        known_by=("client_id", "path", "sentence"),
        file=r"/(?P<split>train|dev|test|validated|invalidated|other)\.tsv",
        in_folder=r"(train|dev|test|validated|invalidated|other)\.tsv",
        columns={"speaker": "{client_id}", "language": "{locale}", "split": "{split}"},
    ),
    TableLayout(
        "GigaSpeech",
        known_by=("aid", "path", SEGMENTS),
        fits=lambda chunk: "'text_tn'" in str(first_of(SEGMENTS, chunk)),
        in_folder=r"GigaSpeech\.json",
        columns={"language": "en"},
    ),
    TableLayout(
        "WenetSpeech",
        known_by=("aid", "path", SEGMENTS),
        fits=lambda chunk: "'confidence'" in str(first_of(SEGMENTS, chunk)),
        in_folder=r"WenetSpeech\.json",
        columns={"language": "zh"},
    ),
    TableLayout(
        "Libriheavy",
        known_by=("texts", "recording"),
        fits=lambda chunk: isinstance(first_of("texts", chunk), list),
        columns={"text": lambda row: next(iter(row["texts"] or ()), None)},  # the book's text, with punctuation
    ),
    TableLayout(
        "People's Speech",
        known_by=("training_data",),
        fits=lambda chunk: isinstance(first_of("training_data", chunk), dict),
        in_folder=r"((clean|dirty)(_sa)?|test|validation)\.json",
        step=steps.with_a_row_for_each_clip,
        columns={
            "id": "{name}",
            "text": "{label}",
            "duration": lambda row: seconds_at_rate(1000)(row.get("duration_ms")),
            "language": "en",
        },
        audio=ByName(names=("{name}",), folders=("{stem}", "audio")),
    ),
    TableLayout(
        "SPGISpeech",
        known_by=("wav_filename", "wav_filesize", "transcript"),
        fits=lambda chunk: re.fullmatch(r"\w+/\d+\.wav", str(first_of("wav_filename", chunk))) is not None,
        in_folder=r"(train|val)\.csv",
        columns={
            "speaker": lambda row: str(row["wav_filename"]).partition("/")[0],
            "language": "en",
            "split": "{stem}",
        },
        roots=("{stem}", "spgispeech/{stem}"),
    ),
    TableLayout("DeepSpeech", known_by=("wav_filename", "transcript"), columns={"audio": "{wav_filename}"}),
    TableLayout(
        "FLEURS",
        known_by=("sentence_id", "file_name", "raw_text", "text", "characters", "samples", "gender"),
        first_line=r"\d+\t[^\t]+\.wav(\t[^\t]*){3}\t\d+\t[A-Za-z]+",
        file=r"(?:/(?P<language>[a-z]{2,3}(?:_[a-z]{4})?_(?:[a-z]{2}|419)))?/[^/]+",
        in_folder=r"(train|dev|test)\.tsv",
        columns={
            "duration": lambda row: seconds_at_rate(16_000)(row["samples"]),
            "language": "{language}",
            "split": "{stem}",
        },
        roots=("audio/{stem}", "{stem}", "audio", "fleurs/{language}/{stem}", "{language}/{stem}"),
    ),
    TableLayout(
        "VoxPopuli",
        known_by=("id_", "session_id", "start_time", "end_time", "normed_text"),
        file=r"asr_(?P<language>[a-z]{2})(?:_\w+)?\.tsv(?:\.gz)?",
        in_folder=r"asr_[a-z]{2}\.tsv(\.gz)?",
        columns={
            "id": "{session_id}-{id_}",
            "text": "{normed_text}",
            "start": "{start_time}",
            "end": "{end_time}",
            "speaker": "{speaker_id}",
            "language": "{language}",
        },
        audio=ByName(
            names=("{session_id}_original", "{session_id}_{language}", "{session_id}"),
            folders=("raw_audios", "../raw_audios", "../../raw_audios"),
        ),
    ),
    TableLayout(
        "VoxPopuli, cut",
        known_by=("id", "raw_text", "normalized_text", "speaker_id", "split"),
        file=r"(?:/(?P<language>[a-z]{2}))?/asr_(?P<part>\w+)\.tsv",
        in_folder=r"asr_(train|dev|test)\.tsv",
        columns={"text": "{normalized_text}", "speaker": "{speaker_id}", "language": "{language}"},
        audio=ByName(names=("{id}",), folders=("{part}", ".")),
    ),
    TableLayout(
        "AudioCaps",
        known_by=("audiocap_id", "youtube_id", "start_time", "caption"),
        in_folder=r"(train|val|test)\.csv",
        columns={"id": "{audiocap_id}", "split": "{stem}"},
        audio=ByName(  # the corpus ships no audio, and each download tool names the files differently
            names=(
                "{youtube_id}",
                "Y{youtube_id}",
                "{youtube_id}_{start_time}",
                "Y{youtube_id}_{start_time}",
                "{audiocap_id}",
            ),
            folders=("{stem}", "audio/{stem}", "audio", "../{stem}", "../audio/{stem}", "../audio"),
            has_gaps=True,
        ),
    ),
    TableLayout(
        "AudioSet",
        known_by=("YTID", "start_seconds", "end_seconds", "positive_labels"),
        file=r"(?P<split>(?:un)?balanced_train|eval)_segments\.csv",
        columns={
            "id": "{YTID}",
            "labels": lambda row: str(row["positive_labels"] or "").split(","),
            "split": "{split}",
        },
        audio=ByName(
            names=(
                "{YTID}",
                "Y{YTID}",
                "{YTID}_{start_seconds}",
                "{YTID}_{start_seconds}_{end_seconds}",
                "Y{YTID}_{start_seconds}_{end_seconds}",
            ),
            folders=(
                "{stem}",
                "{split}",
                "audio/{stem}",
                "audio/{split}",
                "audios/{stem}",
                "../audios/{stem}",
                "audio",
            ),
            has_gaps=True,
        ),
    ),
    TableLayout(
        "Clotho",
        known_by=("file_name", "caption_1", "caption_2"),
        file=r"clotho_captions_(?P<split>\w+)\.csv",
        in_folder=r"clotho_captions_\w+\.csv",
        columns={
            "caption": lambda row: [text for name, text in row.items() if name.startswith("caption_") and text],
            "split": "{split}",
        },
        roots=("{split}", "clotho_audio_files/{split}"),
    ),
    TableLayout(
        "ESC-50",
        known_by=("filename", "fold", "target", "category"),
        columns={"label": "{category}"},
        without_roles=("text",),
        roots=("audio",),
    ),
    TableLayout(
        "LibriMix",
        known_by=("mixture_ID", "source_1_path", "source_1_gain"),
        file=r"libri\dmix_(?P<split>[\w-]+)\.csv",
        step=steps.with_sources_as_tracks,
        columns={"id": "{mixture_ID}", "split": "{split}"},
    ),
    TableLayout(
        "CosyVoice", known_by=("utt", "audio_data"), step=steps.with_embedded_audio, columns={"speaker": "{spk}"}
    ),
    TableLayout(
        "Label Studio",
        known_by=("audio", "labels", "transcription"),
        fits=steps.has_regions,
        step=steps.with_regions_as_segments,
        without_roles=("text",),
    ),
    TableLayout("XTTS", known_by=("audio_file", "text", "speaker_name"), columns={"speaker": "{speaker_name}"}),
    TableLayout("NeMo", known_by=("_skipme",), step=steps.without_skipped),
    TableLayout("SpeechBrain", known_by=("ID", "wav"), columns={"speaker": "{spk_id}"}),
    TableLayout(
        "SpeechBrain, in samples",
        known_by=("ID", "wav", "start", "stop"),
        fits=steps.has_times_in_samples,
        step=steps.with_segments_in_samples,
        without_roles=("start", "duration"),
    ),
    TableLayout(
        "SpeechBrain's JSON",
        known_by=("wav",),
        fits=lambda chunk: isinstance(wav := first_of("wav", chunk), dict) and "file" in wav,
        step=steps.with_segments_in_samples,
        columns={"text": "{words}", "speaker": "{spk_id}"},
        without_roles=("duration",),
    ),
)

_OF_TED = r"(?=.*(?i:ted.?lium)|.*_(?:19|20)\d\d[A-Z]?\.\w+$)"  # a talk has a name such as AlGore_2009
_SPHERE_AND_STM = TreeLayout(
    "sph/ beside stm/",
    clip=rf"(?P<_top>.*?(?:/{_SPLIT})?)/sph/(?P<_key>[^/]+)\.\w+",
    labels=("{_top}/stm/{_key}.stm",),
    read=labels.nist_records,
    gives=SEGMENTS,
)

TREES = (
    TreeLayout(
        "MLS",
        clip=rf"(?P<_top>.*?(?:/mls_(?P<language>[a-z]+)(?:_opus)?)?(?:/{_SPLIT})?)"
        r"/audio/(?P<speaker>\d+)/(?P<book>\d+)/(?P<_key>\w+)\.\w+",
        labels=("{_top}/transcripts.txt",),
        read=labels.transcript_lines,
        columns={"language": lambda row: _MLS_LANGUAGES.get(row.get("language", ""))},
        audio_from_labels=(r"transcripts\.txt", "audio"),
    ),
    TreeLayout(
        "VCTK",
        clip=r"(?P<_top>.*)/wav48\w*/(?P<speaker>\w+)/(?P<_key>[a-z]\d+_\d+)(?:_(?P<mic>mic\d))?\.\w+",
        labels=("{_top}/txt/{speaker}/{_key}.txt",),
        read=labels.one_transcript,
        has_gaps=True,
        columns={"language": "en"},
    ),
    TreeLayout(
        "AISHELL-1",
        clip=rf"(?P<_top>.*)/wav/{_SPLIT}/(?P<speaker>\w+)/(?P<_key>\w+)\.\w+",
        labels=("{_top}/transcript/aishell_transcript_v0.8.txt",),
        read=labels.transcript_lines,
        has_gaps=True,
        columns={"language": "zh"},
        audio_from_labels=(r"aishell_transcript_v0\.8\.txt", "../wav"),
    ),
    replace(_SPHERE_AND_STM, name="TED-LIUM", clip=_OF_TED + _SPHERE_AND_STM.clip, columns={"language": "en"}),
    _SPHERE_AND_STM,
    TreeLayout(
        "MuST-C",
        clip=r"(?P<_top>.*?(?:/(?P<language>[a-z]{2})-(?P<target_language>[a-z]{2})/data)?/(?P<split>[^/]+))"
        r"/wav/(?P<_key>[^/]+)",
        labels=("{_top}/txt/{split}.yaml",),
        read=labels.must_c_segments,
        also_read=r".*\.[a-z]{2}",
        gives=SEGMENTS,
        columns={"language": lambda row: row.get("language") or "en"},
        audio_from_labels=(r".*\.yaml", "../wav"),
    ),
    TreeLayout(
        "YODAS2",
        clip=r"(?P<_top>.*?(?:/(?P<language>[a-z]{2,3})\d{3})?)/audio/(?P<_shard>\d{8})/(?:.*/)?(?P<_key>[^/]+)\.\w+",
        labels=("{_top}/text/{_shard}.json",),
        read=labels.yodas_segments,
        has_gaps=True,
        gives=SEGMENTS,
    ),
    TreeLayout(
        "ESC-50",
        clip=r"(?P<_top>.*)/audio/(?P<_key>[^/]+)",
        labels=("{_top}/meta/esc50.csv",),
        read=labels.table_by_file,
        gives="label",
        columns={"label": "{category}"},
        without_roles=("text",),
    ),
    TreeLayout(
        "Hugging Face's audiofolder",
        clip=rf"(?P<_top>.*/{_SPLIT})/(?P<_key>.+)",
        labels=("{_top}/metadata.csv", "{_top}/metadata.jsonl", "{_top}/metadata.parquet"),
        read=labels.table_by_file,
        fits=labels.is_audiofolders,
        gives="a row of metadata",
    ),
    TreeLayout(
        "LibriTTS",
        clip=rf".*?(?:/{_SPLIT})?/(?P<speaker>\d+)/(?P<chapter>\d+)/(?P=speaker)_(?P=chapter)_\d+_\d+\.\w+",
        columns={"language": "en"},
    ),
    TreeLayout("VoxCeleb", clip=r".*/(?P<speaker>id\d{5})/(?P<video>[\w-]+)/\d{5}\.\w+"),
    TreeLayout(
        "Speech Commands",
        clip=r"(?P<_top>.*)/(?P<_key>(?P<label>[^/]+)/(?:[a-z]+_)?(?P<speaker>[0-9a-f]+)_nohash_\d+\.wav)",
        labels=("{_top}/testing_list.txt",),
        read=labels.speech_commands_lists,
        also_read=r"validation_list\.txt",
        gives="",
        columns={"text": "{label}", "language": "en"},
        unlisted={"split": "train"},
    ),
)

HEADERS = tuple(KnownHeader(layout.known_by, layout.first_line) for layout in TABLES)
