"""Recipes give the corpus that the same calls in Python do, and their errors give the line."""

import json
import textwrap

import pyarrow.compute as pc
import pytest
from helpers import Draws, ids_of, logged, make_corpus, run_wavefeed, write_jsonl, write_tar
from omegaconf import OmegaConf

import wavefeed as wf


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("recipes") / "data [1]"
    home.mkdir()
    rows = list(map(json.loads, make_corpus(home, [0.1 * n for n in range(1, 9)]).read_text().splitlines()))
    write_jsonl(
        home / "read.jsonl", [row | {"accent": ["no", "007", "de"][n % 3], "snr": n} for n, row in enumerate(rows)]
    )
    write_jsonl(home / "calls.jsonl", [{"clip": row["audio"], "said": row["text"]} for row in rows[:4]])
    nemo = [
        {"audio_filepath": row["audio"], "duration": row["duration"], "answer": f"a{n}", "lang": "pl"}
        for n, row in enumerate(rows)
    ]
    write_jsonl(home / "nemo.json", nemo)
    (home / "tarred").mkdir()
    (home / "manifests").mkdir()
    for shard in range(2):
        own = nemo[4 * shard : 4 * shard + 4]
        write_tar(
            home / f"tarred/audio_{shard}.tar",
            {f"{n}.wav": (home / row["audio_filepath"]).read_bytes() for n, row in enumerate(own)},
        )
        write_jsonl(
            home / f"manifests/manifest_{shard}.json",
            [row | {"audio_filepath": f"{n}.wav", "shard_id": shard} for n, row in enumerate(own)],
        )
    return home


def recipe(home, text, name="recipe.yaml", **saving):
    (home / name).write_text(textwrap.dedent(text).lstrip("\n"), **saving)
    return home / name


WHOLE = """
    with_columns: {licence: 007}
    by: rows
    sources:
      read:
        path: read.jsonl
        weight: 3
        filter: {max_seconds: 0.75}
        where: {accent: [no, 007], snr: {min: 1}}
        with_columns:
          language: no
          year: 2024
      other:
        weight: 1e0
        temperature: 2
        columns: {audio: clip, text: said}
        sources:
          calls: cal*.jsonl
          cut: {path: calls.jsonl, chunks: {seconds: 0.2, min_seconds: 0.2}}
"""


def in_python(home):
    read = wf.open(home / "read.jsonl").filter(max_seconds=0.75)
    read = read.filter(pc.field("accent").isin(["no", "007"]) & (pc.field("snr") >= 1)).with_columns(
        language="no", year=2024
    )
    calls = wf.open(home / "calls.jsonl", columns={"audio": "clip", "text": "said"})
    other = wf.mix({"calls": calls, "cut": calls.chunks(0.2, min_seconds=0.2)}, temperature=2)
    return wf.mix({"read": read, "other": other}, [3, 1], by="rows").with_columns(licence="007")


@pytest.mark.filterwarnings("ignore:.*dropped chunks")
@pytest.mark.parametrize("saving", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_a_recipe_is_the_same_calls(home, saving):
    corpus, expected = wf.open(recipe(home, WHOLE, **saving)), in_python(home)
    assert list(map(dict, corpus)) == list(map(dict, expected))
    assert corpus.sources == expected.sources
    assert [len(row.audio()) for row in corpus] == [len(row.audio()) for row in expected]
    assert ids_of(wf.Loader(corpus, Draws(), batch_rows=2, workers=0)) == ids_of(
        wf.Loader(expected, Draws(), batch_rows=2, workers=0)
    )


def test_short_forms_anchors_other_recipes_and_configs_in_memory(home, monkeypatch):
    recipe(home, "path: read.jsonl\nbalance: accent", "inner.yml")
    corpus = wf.open(
        recipe(
            home,
            """
            - &short {path: read.jsonl, filter: {max_seconds: 0.2}, name: short}
            - {<<: *short, name: again}
            - inner.yml
            """,
        )
    )
    assert [(own["name"], own["rows"]) for own in corpus.sources] == [
        ("short", 2),
        ("again", 2),
        ("inner.yml/007", 3),
        ("inner.yml/de", 2),
        ("inner.yml/no", 3),
    ]
    monkeypatch.chdir(home)
    config = OmegaConf.create({"name": "read", "data": {"sources": {"a": "${name}.jsonl", "b": "read.jsonl"}}})
    assert [own["name"] for own in wf.open(config.data).sources] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "sources:\n  a:\n    path: read.jsonl\n    wieght: 2",
            ":4: there is no key 'wieght' here. The nearest is 'weight'",
        ),
        (
            "path: read.jsonl\nfilter:\n  max_duration: 2",
            ":3: there is no key 'max_duration' here. The nearest is 'max_",
        ),
        ("sorces: [read.jsonl]", ":1: .* The nearest is 'sources'"),
        ("sources:\n  a: read.jsonl\n  a: calls.jsonl", ":3: 'a' is given twice"),
        ("sources:\n  a: {path: read.jsonl, weight: 1}\n  b: read.jsonl", ":3: this source has no weight"),
        ("sources:\n  a: {path: read.jsonl, weight: much}", ":2: expected a number"),
        ("sources:\n\n  a: absent.jsonl", ":3: .*absent.jsonl: no such file"),
        ("path: read.jsonl\nwhere: {acent: de}", ":2: there is no column 'acent'. Did you mean 'accent'"),
        ("path: read.jsonl\ntemperature: 2", ":2: `temperature:` is for a mixture"),
        ("path: read.jsonl\nsources: [read.jsonl]", ":1: give either"),
        ("sources:\n\ta: read.jsonl", ":2: this YAML cannot be read"),
        ("path: ${data}/read.jsonl", ":1: a recipe does not fill in"),
        ("sources: [recipe.yaml]", "is among its own sources"),
        ("&all {sources: [*all]}", "contains itself"),
        ("# nothing", "the recipe is empty"),
        ("path: !!python/object/apply:os.mkdir [ran]", ":1: a recipe runs no code"),
        ("path: read.jsonl\nallow_commands: true", ":2: there is no key 'allow_commands'"),
        ("path: read.jsonl\nformat: os:mkdir", "format must be one of"),
        ("path: read.jsonl\nstorage_options: {target_protocol: x}", ":2: there is no key 'target_protocol'"),
        ("- type: nemo\n  manifest_filpath: nemo.json", ":2: .* The nearest is 'manifest_filepath'"),
        ("- type: txt_pair", ":1: the type 'txt_pair' is not supported"),
        ("input_cfg: recipe.yaml", "contains itself"),
    ],
)
def test_a_fault_names_its_line(home, text, message):
    with pytest.raises(wf.Error, match=message):
        wf.open(recipe(home, text))


NEMO = """
    - type: group
      weight: 0.75
      text_field: answer
      lang_field: lang
      tags: {task: asr}
      input_cfg:
        - type: nemo_tarred
          manifest_filepath: manifests/manifest__OP_0..1_CL_.json
          tarred_audio_filepaths: tarred/audio__OP_0..1_CL_.tar
          tags: {pnc: yes, task: overruled}
        - type: nemo
          manifest_filepath: [[nemo.json, 3], [nemo.json, 1]]
    - type: nemo
      manifest_filepath: read.jsonl
      weight: 0.25
      shuffle: true
"""


def test_nemos_input_cfg(home, monkeypatch):
    corpus = wf.open(recipe(home, NEMO, "nemo.yaml"))
    drawn = [own["epoch_rows"] for own in corpus.sources]
    assert [rows / sum(drawn) for rows in drawn] == pytest.approx([0.375, 0.281, 0.094, 0.25], abs=0.02)
    row = corpus[5]
    assert (row["text"], row["task"], row["pnc"], row["language"], len(row.audio())) == ("a5", "asr", "yes", "pl", 9600)
    assert "tarred/audio_1.tar" in row.clip().location

    whole = "model:\n  train_ds:\n    input_cfg: nemo.yaml\n    max_duration: 0.45\n    batch_duration: 600"
    with logged("only the data is read.*batch_duration"):
        assert len(wf.open(recipe(home, whole))) == 16
    monkeypatch.chdir(home)
    assert len(wf.open(OmegaConf.load("nemo.yaml"))) == len(corpus) == 32


def test_every_command_takes_one(home, tmp_path):
    path = recipe(home, "sources: {a: read.jsonl}\nfilter: {max_seconds: 0.35}")
    for command, *more in (
        ["ls"],
        ["stats"],
        ["check"],
        ["pack", tmp_path / "p"],
        ["prepare", "fbank", tmp_path / "f"],
    ):
        done = run_wavefeed(command, path, *more, "--json")
        assert done.returncode == 0, done.stderr
    assert [len(wf.open(tmp_path / name)) for name in "pf"] == [3, 3]
    with pytest.raises(wf.Error, match="part of the input"):
        wf.check(path).write_clean(path)


@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        ("manifest_filepath: 'nemo.json, nemo.json'", 16),
        ("manifest_filepath: nemo.json, max_duration: .inf, min_duration: 0.25", 6),
        ("manifest_filepath: nemo.json, is_tarred: false, tarred_audio_filepaths: tarred/audio_0.tar", 8),
        ("input_cfg: [{type: nemo, manifest_filepath: nemo.json, slice_length: 100}]", 8),
        ("manifest_filepath: manifests/manifest__OP_0..1_CL_.json, tarred_audio_filepaths: tarred/audio_1.tar", 4),
        ("manifest_filepath: nemo.json, channel_selector: average", 8),
    ],
)
def test_nemos_settings_mean_what_they_do_there(home, settings, rows):
    corpus = wf.open(recipe(home, f"model: {{train_ds: {{{settings}}}}}"))
    assert [row["language"] for row in corpus] == ["pl"] * rows


def test_nemos_channel_selector(home):
    assert wf.open(recipe(home, "{manifest_filepath: nemo.json, channel_selector: 1}"))[0].clip().channel == 1
    with pytest.raises(wf.Error, match="a channel's number or 'average', not 'left'"):
        wf.open(recipe(home, "{manifest_filepath: nemo.json, channel_selector: left}"))


def test_the_keys_follow_the_functions_but_for_those_of_the_caller(tmp_path):
    segments = [{"start": 0, "end": 1, "text": "a"}, {"start": 2, "end": 9, "text": "too long"}]
    write_jsonl(tmp_path / "m.jsonl", [{"audio": "a.wav", "duration": 9, "segments": segments}])
    recipe = tmp_path / "r.yaml"
    recipe.write_text("path: m.jsonl\nwindows: {seconds: 3, on_error: skip}")
    with pytest.warns(UserWarning, match="longer than a window: 1"):
        assert [row["text"] for row in wf.open(recipe)] == ["a"]
    for key in ("allow_commands", "refresh", "engine"):
        recipe.write_text(f"path: m.jsonl\n{key}: true")
        with pytest.raises(wf.Error, match=f"there is no key '{key}'"):
            wf.open(recipe)
