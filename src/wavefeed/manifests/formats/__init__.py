"""The built-in formats, one in each module."""

from wavefeed.manifests.format import Format
from wavefeed.manifests.formats import (
    delimited,
    fairseq,
    fairseq_s2s,
    folder,
    huggingface,
    json_document,
    jsonl,
    kaldi,
    lhotse,
    librispeech,
    ljspeech,
    nemo_tarred,
    output,
    parquet,
    shar,
    tar,
)

FORMATS: dict[str, Format] = {  # in the order in which they are tried
    "wavefeed": output.FORMAT,
    "kaldi": kaldi.FORMAT,
    "huggingface": huggingface.FORMAT,
    "parquet": parquet.FORMAT,
    "tar": tar.FORMAT,
    "shar": shar.FORMAT,
    "lhotse": lhotse.FORMAT,
    "nemo-tarred": nemo_tarred.FORMAT,
    "json": json_document.FORMAT,
    "jsonl": jsonl.FORMAT,
    "csv": delimited.FORMAT,
    "ljspeech": ljspeech.FORMAT,
    "fairseq": fairseq.FORMAT,
    "fairseq-s2s": fairseq_s2s.FORMAT,
    "librispeech": librispeech.FORMAT,
    "folder": folder.FORMAT,
}
