"""Record expected/ and released/ by running a release. See README.md."""

import hashlib
import json
import logging
import os
import shutil
import sys
import tempfile
from pathlib import Path

import wavefeed as wf

from . import batches, commands, cuts, findings, folders, loaders, plans, signatures, trainers
from .inputs import Inputs
from .recordings import EXPECTED

SOURCE = Path("/tmp/wavefeed-frozen/source")  # `prepare` writes its source's path into the folder
SOURCE_TIME = 1_700_000_000  # and hashes the files' times into its receipts
WIDTH = 120


def source_digest():
    """A hash of the name and content of every Python file of the wavefeed that is imported."""
    package = Path(wf.__file__).parent
    digest = hashlib.sha256()
    for name in sorted(file.relative_to(package).as_posix() for file in package.rglob("*.py")):
        digest.update(name.encode() + b"\0" + (package / name).read_bytes() + b"\0")
    return digest.hexdigest()


def formatted(value, indent=""):
    """JSON in which whatever fits on one line is on one."""
    line = json.dumps(value)
    nests = isinstance(value, dict) or (isinstance(value, list) and any(isinstance(v, dict | list) for v in value))
    if len(indent + line) <= WIDTH or not nests:
        return line
    inner = indent + " "
    if isinstance(value, dict):
        items = [f"{inner}{json.dumps(key)}: {formatted(item, inner)}" for key, item in value.items()]
    else:
        items = [inner + formatted(item, inner) for item in value]
    return line[0] + "\n" + ",\n".join(items) + "\n" + indent + line[-1]


def write(topic, value):
    (EXPECTED / f"{topic}.json").write_text(formatted(value) + "\n")


def loader_recording(case):
    state = loaders.saved_state(case)
    return {
        "order": loaders.order(case),
        "heaviest": loaders.heaviest(case),
        "state": state,
        "rest": loaders.rest_of_epoch(case, state),
    }


def write_released_folders():
    for name in folders.LOCAL_JOBS | folders.MEMORY_JOBS:
        shutil.rmtree(folders.RELEASED / name, ignore_errors=True)
    SOURCE.mkdir(parents=True)
    try:
        for name, content in folders.source_files().items():
            (SOURCE / name).write_bytes(content)
            os.utime(SOURCE / name, (SOURCE_TIME, SOURCE_TIME))
        for name, (manifest, job) in folders.LOCAL_JOBS.items():
            job(wf.open(SOURCE / f"{manifest}.jsonl"), folders.RELEASED / name)
    finally:
        shutil.rmtree(SOURCE)  # so that nothing is recorded that needs it
    with folders.source_in_memory() as corpus:
        for name, job in folders.MEMORY_JOBS.items():
            job(corpus, folders.RELEASED / name)


def folder_recording(folder):
    state = folders.saved_state(folder)
    return {"contents": folders.contents(folder), "state": state, "rest": folders.rest_of_epoch(folder, state)}


def trainer_recording(run):
    state = run.saved_state()
    return {"state": state, "rest": trainers.rest_of_run(run, state)}


def descriptions(module, examples=()):
    exported = signatures.exported(module)
    return {name: signatures.description_of(name, value, examples) for name, value in exported.items()}


def record_first_release(scratch):
    inputs = Inputs(scratch)
    write("plans", {name: case(inputs) for name, case in plans.CASES.items()})
    write("loaders", {name: loader_recording(case(inputs)) for name, case in loaders.CASES.items()})
    write("batches", {name: case(inputs) for name, case in batches.CASES.items()})

    write_released_folders()
    write("folders", {name: folder_recording(folders.copy_of(name, scratch)) for name in folders.LOCAL_JOBS})
    write("reruns", {name: folders.stored_values(wf.open(folders.RELEASED / name)) for name in folders.MEMORY_JOBS})

    examples, returned = signatures.instances(inputs)
    write("signatures", descriptions("wavefeed", examples))
    write("returned", {name: signatures.members_of(type(value), value) for name, value in returned.items()})
    write("integrations", {module: descriptions(module) for module in signatures.INTEGRATIONS})
    write("commands", commands.commands())
    write("keys", {"reported": signatures.reported_keys(inputs), "printed": commands.printed_keys(inputs)})
    write("findings", findings.findings(Path(tempfile.mkdtemp(dir=scratch))))
    write("trainers", {name: trainer_recording(run(inputs, scratch / name)) for name, run in trainers.RUNS.items()})


def record_second_release(scratch):
    states = {}
    for name, make in cuts.CORPORA.items():
        corpus = make(scratch)
        for kind in cuts.KINDS:
            state = cuts.saved_state(corpus, kind)
            states[f"{name}: {kind}"] = {"state": state, "rest": cuts.rest(corpus, kind, state)}
    write("cut-states", states)

    shutil.rmtree(cuts.STORED, ignore_errors=True)
    cuts.STORED.mkdir()
    stored = {}
    with cuts.pairs_in_memory() as pairs:
        for name, store in (cuts.JOBS | cuts.SAVES).items():
            store(pairs, cuts.STORED / name)
            corpus = cuts.opened(cuts.copy_of(name, scratch))
            state = cuts.state_after_a_row(corpus)
            stored[name] = {"contents": cuts.contents(corpus), "state": state, "rest": cuts.ids_after(corpus, state)}
    write("cut-files", stored)


RELEASES = {  # by the digest of their source
    "022f52bfb57584c4b9dce507f96c895e89d73e65a26cf0712b8b2dba8b238781": record_first_release,  # 70189e5
    "b313b72f26d51e000fd0af34f22ad438bf592da72bd487fa96d76cbc19c841b8": record_second_release,  # 73a3a0b
}


def main():
    record = RELEASES.get(source_digest())
    if record is None:
        sys.exit(
            f"{Path(wf.__file__).parent} is not the source of a release, so nothing was recorded. "
            "Put the src/ of a checkout of a release on PYTHONPATH."
        )
    logging.getLogger("wavefeed").setLevel(logging.ERROR)
    EXPECTED.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["WAVEFEED_CACHE"] = str(Path(scratch, "cache"))
        record(Path(scratch))


if __name__ == "__main__":
    main()
