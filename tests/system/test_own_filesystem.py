"""Audio on a filesystem that the user registers."""

import pytest
from helpers import make_corpus, output_of, start_script

import wavefeed as wf


def test_odps_takes_the_users_filesystem_also_in_workers(tmp_path):
    manifest = make_corpus(tmp_path, [0.2, 0.3])
    corpus = wf.open(manifest).with_columns(audio=lambda row: f"odps://project/tables/clips/{row['audio']}")
    with pytest.raises(wf.Error, match=r"no standard address.*register_implementation\('odps'"):
        corpus[0].audio()
    script = """
        import pathlib, sys, fsspec, wavefeed as wf

        class Tables(fsspec.AbstractFileSystem):
            def cat_file(self, path, start=None, end=None):
                return pathlib.Path(self.storage_options["folder"], path.rpartition("/")[2]).read_bytes()[start:end]

        fsspec.register_implementation("odps", Tables)
        corpus = wf.open(sys.argv[1], root="odps://project/clips", storage_options={"folder": sys.argv[2]})
        print(next(iter(wf.Loader(corpus, wf.tasks.ASR(), batch_rows=2, shuffle=False, workers=1)))["speech_lengths"])
    """
    assert output_of(start_script(tmp_path, script, manifest, tmp_path)) == "tensor([3200, 4800])\n"
