"""`wavefeed pack` on compressed tars."""

import re
import shlex
import shutil
import tarfile

import imitations
import pyarrow as pa
import pytest
from command import wavefeed
from helpers import write_tar
from imitations import CORPORA, TEXTS, assert_rows, sound

import wavefeed as wf


def archived(folder, path, name=None):
    """The folder as a compressed tar, in its place."""
    plain = path.with_name("plain") if path.suffix == ".zst" else path
    with tarfile.open(plain, "w" if plain != path else f"w:{path.suffix[1:].replace('tgz', 'gz')}") as tar:
        tar.add(folder, folder.name if name is None else name)
    if plain != path:
        path.write_bytes(pa.compress(plain.read_bytes(), "zstd", asbytes=True))
    shutil.rmtree(folder)
    return path


def packed_as_told(given, out, *more):
    with pytest.raises(wf.Error, match="is compressed") as caught:
        wf.open(given)
    command = shlex.split(re.search(r"wavefeed (pack .*) OUT", str(caught.value))[1])
    wavefeed(*command, out, "--workers=0", *more)
    assert not out.with_name(f"{out.name}.unpacked").exists()
    return wf.open(out)


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("Common Voice", "tar.gz"),
        ("VCTK", "tar.bz2"),
        ("TED-LIUM", "tgz"),
        ("Speech Commands", "tar.xz"),
        ("MuST-C", "tar.zst"),
    ],
)
def test_the_refusal_gives_a_command_that_works(tmp_path, name, suffix):
    imitation = CORPORA[name](tmp_path / "corpus")
    archive = archived(tmp_path / "corpus", tmp_path / f"my corpus.{suffix}")
    assert_rows(packed_as_told(archive, tmp_path / "out"), imitation)
    wavefeed("pack", archive, tmp_path / "out", "--workers=0")


def test_a_split_of_common_voice(tmp_path):
    imitations.common_voice(tmp_path / "cv")
    corpus = packed_as_told(archived(tmp_path / "cv", tmp_path / "cv.tar.gz"), tmp_path / "out", "--split=validated")
    assert [row["split"] for row in corpus] == ["validated"] * 2


@pytest.mark.parametrize("opened", ["", "audio/00000000.tar.gz"])
def test_yodas2_with_its_transcripts_beside_the_archives(tmp_path, opened):
    imitation = imitations.yodas2(tmp_path)
    archived(imitation.path / "audio/00000000", imitation.path / "audio/00000000.tar.gz", ".")
    assert_rows(packed_as_told(imitation.path / opened, tmp_path / "out"), imitation)


def test_compressed_shards_keep_all_their_members(tmp_path):
    for n in (0, 1):
        sound(tmp_path / f"{n}/k{n}.flac", n)
        for suffix, content in {"txt": TEXTS[n], "cls": str(n)}.items():
            (tmp_path / f"{n}/k{n}.{suffix}").write_text(content)
        archived(tmp_path / str(n), tmp_path / f"shard-{n}.tar.gz", ".")
    corpus = packed_as_told(f"{tmp_path}/shard-*.tar.gz", tmp_path / "out")
    assert [(row.id, row["text"], row["cls"]) for row in corpus] == [(f"k{n}", TEXTS[n], str(n)) for n in (0, 1)]


def test_no_member_is_written_under_its_name_and_a_cut_archive_is_refused(tmp_path):
    sound(tmp_path / "a.wav", 0)
    plain = write_tar(tmp_path / "plain", {"../../escaped.wav": (tmp_path / "a.wav").read_bytes()})
    data = pa.compress(plain.read_bytes(), "gzip", asbytes=True)
    (tmp_path / "a.tar.gz").write_bytes(data)
    assert len(packed_as_told(tmp_path / "a.tar.gz", tmp_path / "deep/out")) == 1
    assert not list(tmp_path.parent.rglob("escaped.wav"))
    (tmp_path / "a.tar.gz").write_bytes(data[:-99])
    assert "Copy it again" in wavefeed("pack", tmp_path / "a.tar.gz", tmp_path / "cut", status=1).stderr
