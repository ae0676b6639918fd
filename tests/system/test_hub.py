"""Datasets on the Hugging Face hub, with its own client against a stand-in on loopback."""

import json
import re
import shutil
from urllib.parse import parse_qs, unquote, urlsplit

import datasets.data_files
import pytest
import web
from helpers import assert_same_batches, make_corpus, write_shards, write_tar

import wavefeed as wf

NAME = "hf://datasets/someone/speech"
TOKEN = "hf_dummy_token"
CARD = """---
configs:
- config_name: de
  default: true
  data_files:
  - split: train
    path: de/part-*
  - split: test.clean
    path: [de/held/*.parquet]
- config_name: fr
  data_files: "fr/**/*.tar"
---
# A dataset
"""


class Hub(web.Handler):
    """As much of the hub's API as reading takes. Each commit is a folder, and `server.main` names the latest."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        found = re.fullmatch(r"(/api)?/datasets/someone/speech(?:/([\w-]+)/(\w+)/?(.*))?", path)
        self.server.calls.append(path)
        if path.startswith("/signed/"):
            _, _, signature, self.path = path.split("/", 3)
            return super().do_GET() if signature == self.server.signature else self.answer(403, b"")
        if not found or self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        _, call, revision, name = found.groups()
        commit = self.server.main if revision in (None, "main") else revision
        folder = self.server.folder / commit
        if call == "resolve":
            self.path = f"/{commit}/{name}"
            if self.server.signature:
                elsewhere = self.server.url.replace("127.0.0.1", "localhost")
                return self.answer(302, b"", {"Location": f"{elsewhere}/signed/{self.server.signature}{self.path}"})
            return super().do_GET()
        if call == "paths-info":
            wanted = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            body = [entry(folder, folder / own) for own in wanted if (folder / own).exists()]
        elif call == "tree":
            deep = "recursive=true" in self.path.lower()
            body = [entry(folder, own) for own in (folder / name).glob("**/*" if deep else "*")]
        else:
            body = {"id": "someone/speech", "sha": commit}
        return self.answer(200, json.dumps(body).encode())

    do_HEAD = do_POST = do_GET

    def answer(self, status, body, headers=None):
        self.command = self.command.replace("POST", "GET")
        super().answer(status, body, headers)


def entry(folder, path):
    kind = "directory" if path.is_dir() else "file"
    return {
        "type": kind,
        "path": str(path.relative_to(folder)),
        "size": path.stat().st_size,
        "oid": str(path.stat().st_ino),
    }


@pytest.fixture
def hub(tmp_path, cache, monkeypatch):
    write_shards(make_corpus(tmp_path / "local", [1 + 0.1 * n for n in range(12)]), 4)
    monkeypatch.setattr(web, "Handler", Hub)
    with web.serving(tmp_path / "commits") as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))

        def push(files, card=None):
            server.main = f"{len(list(tmp_path.glob('commits/*'))):040x}"
            for name, own in files.items():
                (server.folder / server.main / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(tmp_path / "local" / own, server.folder / server.main / name)
            if card:
                (server.folder / server.main / "README.md").write_text(card)

        server.push, server.calls, server.signature = push, [], None
        server.open = lambda name=NAME, **options: wf.open(
            name, storage_options={"endpoint": server.url, "token": TOKEN}, **options
        )
        yield server


def ids(corpus):
    return [int(row.id[1:]) for row in corpus]


def test_the_card_says_which_files_a_split_has(hub):
    files = {"de/part-0.parquet": "parquet/0.parquet", "de/part-1.parquet": "parquet/1.parquet"}
    hub.push(files | {"de/held/0.parquet": "parquet/2.parquet", "fr/a/0.tar": "tar/1.tar"}, CARD)
    assert ids(hub.open(split="train")) == list(range(8))
    assert ids(hub.open(config="de", split="test.clean")) == [8, 9, 10, 11]
    assert ids(hub.open(config="fr")) == [4, 5, 6, 7]
    for options, cause in [
        ({}, "several splits. Pass split= as one of 'train', 'test.clean'"),
        ({"config": "es"}, "one of 'de', 'fr'"),
    ]:
        with pytest.raises(wf.Error, match=cause):
            hub.open(**options)
    with pytest.raises(wf.Error, match="does not exist"):
        hub.open("hf://datasets/someone/else")


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["data/train-00000-of-00001.parquet", "data/other-00000-of-00001.parquet"], {"split": "other"}),
        (["train/0.tar", "dev/0.tar"], {"split": "validation"}),
        (["de/train/0000.parquet", "fr/train.100/0000.parquet"], {"config": "fr", "split": "train.100"}),
    ],
)
def test_without_a_card_the_files_names_do(hub, names, options):
    kind = names[0].rpartition(".")[2]
    hub.push({name: f"{kind}/{n}.{kind}" for n, name in enumerate(names)})
    assert ids(hub.open(**options)) == [4, 5, 6, 7]


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_it_is_read_in_place_and_a_later_commit_changes_nothing(hub, tmp_path, kind):
    hub.push({f"data/train-{n}.{kind}": f"{kind}/{n}.{kind}" for n in range(3)})
    corpus = hub.open()
    first = hub.main
    hub.push({f"data/train-0.{kind}": f"{kind}/2.{kind}"})
    hub.sent = 0
    assert len(corpus[5].audio()) == 24_000
    assert hub.sent < (70_000 if kind == "tar" else 300_000)
    batches = (
        list(wf.Loader(own, wf.tasks.ASR(), batch_rows=4, workers=n))
        for own, n in [(corpus, 1), (wf.open(tmp_path / "local" / kind), 0)]
    )
    assert_same_batches(*batches)
    assert (len(hub.open()), len(hub.open(f"{NAME}@{first}"))) == (4, 12)


def test_a_pass_over_a_tar_downloads_about_its_size(hub, tmp_path):
    hub.push({"a.tar": "tar/0.tar"})
    corpus = hub.open(f"{NAME}/a.tar")
    hub.sent = 0
    assert [len(row.audio()) for row in corpus] == [16_000, 17_600, 19_200, 20_800]
    assert hub.sent < 1.1 * (tmp_path / "local/tar/0.tar").stat().st_size


def test_a_file_that_a_commit_replaces_with_one_of_its_size_is_indexed_again(hub, tmp_path):
    for text in ("teh cat", "the cat"):
        write_tar(tmp_path / "local/a.tar", {"0.wav": (tmp_path / "local/0.wav").read_bytes(), "0.txt": text.encode()})
        hub.push({"a.tar": "a.tar"})
        assert hub.open(f"{NAME}/a.tar")[0]["text"] == text


def test_a_gated_dataset_is_denied_at_once(hub):
    hub.push({"a.tar": "tar/0.tar"})
    hub.refuse = lambda request: 403
    hub.refusal_headers = {"X-Error-Code": "GatedRepo"}
    with pytest.raises(wf.Error, match="access is denied"):
        hub.open(f"{NAME}/a.tar")
    assert len(hub.seen) == 1


@pytest.mark.parametrize(
    "names",
    [
        "data/train-00000-of-00002 data/train-00001-of-00002 data/other-00000-of-00001 test/a",
        "train/shard-00000-of-00001 test/shard-00000-of-00001",
        "train test invalidated",
        "train/a test/train_station",
        "my_train_set/0 data/dev-clean/0 testing/deep/0 contest/0",
        "a-train.1 valid_2 eval3 latest",
        "de/train/a fr/train/a fr/test/a",
        "a b/c __skipped__/train",
    ],
)
def test_without_a_card_the_splits_are_those_of_datasets(hub, names):
    hub.push({f"{name}.tar": "tar/0.tar" for name in names.split()})
    folder = hub.folder / hub.main
    patterns = datasets.data_files.get_data_patterns(str(folder))
    expected = datasets.data_files.DataFilesDict.from_patterns(patterns, str(folder))
    for split, files in expected.items():
        found = {row["audio"].partition(hub.main)[2].partition("#")[0] for row in hub.open(split=str(split))}
        assert found == {file.removeprefix(str(folder)) for file in files}
    with pytest.raises(wf.Error, match="the dataset has no split") as caught:
        hub.open(split="none")
    assert set(re.findall(r"'(\w+)'", str(caught.value).partition("one of")[2])) == set(map(str, expected))


def test_a_metadata_file_does_not_hide_the_card(hub):
    hub.push({"de/part-0.parquet": "parquet/0.parquet", "speakers/metadata.csv": "0.wav"}, CARD)
    assert ids(hub.open(split="train")) == [0, 1, 2, 3]


def test_the_parquet_conversion(hub):
    names = ["de/train-part0/0000.parquet", "de/train-part1/0000.parquet", "fr/partial-train/0000.parquet"]
    hub.push({name: f"parquet/{n}.parquet" for n, name in enumerate(names)})
    assert ids(hub.open(config="de")) == list(range(8))
    with pytest.raises(wf.Error, match=r'only the first 5 GB.*split="partial-train"'):
        hub.open(config="fr", split="train")
    assert ids(hub.open(config="fr", split="partial-train")) == [8, 9, 10, 11]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_signed_address_is_reused_and_renewed_and_gets_no_token(hub, workers):
    hub.push({f"train/{n}.tar": f"tar/{n}.tar" for n in range(3)})
    hub.signature = "first"
    with wf.Loader(hub.open(), wf.tasks.ASR(), batch_rows=4, workers=workers) as loader:
        hub.calls.clear()
        for hub.signature in ("second", "third"):
            assert sum(len(batch.ids) for batch in loader) == 12
    assert 3 <= sum("/resolve/" in path for path in hub.calls) <= 6
    assert not [path for path in hub.calls if path.startswith("/api/")]
    assert not [path for _, path, headers in hub.seen if "Authorization" in headers]
