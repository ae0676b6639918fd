"""The public names with their signatures, as JSON, and the rules by which they may grow."""

import importlib
import inspect
from collections.abc import Mapping
from types import ModuleType

import wavefeed as wf

from .inputs import Letters, jsonl_bytes
from .loaders import Draws, Picky

INTEGRATIONS = ("wavefeed.integrations.lightning", "wavefeed.integrations.transformers")
NEVER_CONSTRUCTED = ("wavefeed.Corpus", "wavefeed.Row")
PROTOCOLS = ("__call__", "__contains__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__")
BASES = ("dict", "Mapping", "Exception", "Dataset", "Callback", "Trainer", "Seq2SeqTrainer", "Task")
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def exported(module_name):
    """Each name in a module's `__all__`, and in that of the modules which it exports, with its value."""
    module = importlib.import_module(module_name)
    found = {}
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, ModuleType):
            found |= exported(f"{module_name}.{name}")
        else:
            found[f"{module_name}.{name}"] = value
    return found


def instances(inputs):
    """An instance of each class that sets public attributes in its constructor, or that is only ever returned."""
    manifest = inputs.folder / "one.jsonl"
    manifest.write_bytes(jsonl_bytes([{"id": "a", "audio": "absent.wav", "text": "a", "caption": "a"}]))
    table = inputs.folder / "one.tsv"
    table.write_text(".\na.wav\t16000\tb.wav\t16000\tc.npy\n")
    loader = wf.Loader(inputs.plain[:2], Picky(), batch_rows=2, on_error="skip", workers=0)
    (batch,) = loader
    checked = wf.check(manifest)
    futga, parler = wf.compat.futga, wf.compat.parler
    arguments = futga.DataArguments(feat_folder=str(inputs.folder))
    examples = [
        batch,
        loader,
        inputs.plain,
        inputs.plain[0],
        wf.Error("a message"),
        wf.augment.Crop(1),
        wf.augment.Gain(),
        wf.augment.Noise(inputs.clips),
        wf.augment.Reverb(inputs.clips),
        wf.augment.SpecAugment(),
        wf.augment.Speed(),
        wf.features.Fbank(),
        wf.features.LogMel(),
        wf.features.WhisperMel(),
        wf.compat.fairseq.SpeechToSpeechDataset(table, 16_000),
        wf.compat.funasr.AudioDataset(manifest, tokenizer=Letters()),
        wf.compat.funasr.AudioLLMDataset(manifest, tokenizer=Letters()),
        futga.DataCollatorForSupervisedDataset(Letters()),
        futga.LazySupervisedDataset(manifest, Letters(), arguments),
        arguments,
        parler.DataCollatorEncodecWithPadding(None, "audio"),
        parler.DataCollatorParlerTTSWithPadding(Letters(), Letters()),
    ]
    returned = {"check()": checked, "check().findings[0]": checked.findings[0], "Loader.skipped[0]": loader.skipped[0]}
    return examples, returned


def as_json(value):
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, str | int | float | None):
        return value
    return f"<{type(value).__name__}>"


def parameters_of(function):
    """Each parameter's name, kind and default. A method's `self` is left out."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "self":
            found.append({"name": parameter.name, "kind": parameter.kind.name})
            if parameter.default is not parameter.empty:
                found[-1]["default"] = as_json(parameter.default)
    return found


def member_names(kind, instance):
    """The public names that wavefeed itself gives a class, as against those which it inherits from elsewhere."""
    names = set(getattr(instance, "__dict__", ()))
    for base in kind.__mro__:
        if base.__module__.startswith("wavefeed"):
            names |= set(vars(base))
    return sorted(name for name in names if name in PROTOCOLS or not name.startswith("_"))


def member_of(kind, instance, name):
    """A method's parameters, or else the word "attribute", or "absent"."""
    if callable(getattr(kind, name, None)):
        called_by_python = name in PROTOCOLS and name != "__call__"
        return "protocol" if called_by_python else parameters_of(getattr(kind, name))
    return "attribute" if hasattr(kind, name) or hasattr(instance, name) else "absent"


def description_of(name, value, examples, members=None):
    """What is promised of one exported value. `members` are the names to look for, by default all public ones."""
    if not callable(value):
        return {"value": as_json(value)}
    if not isinstance(value, type):
        return {"parameters": parameters_of(value)}
    instance = next((example for example in examples if type(example) is value), None)
    found = {
        "bases": sorted({base.__name__ for base in value.__mro__[1:]} & set(BASES)),
        "abstract": sorted(getattr(value, "__abstractmethods__", ())),
        "members": members_of(value, instance, members),
    }
    if name not in NEVER_CONSTRUCTED:
        found["parameters"] = [] if value.__init__ is object.__init__ else parameters_of(value.__init__)
    return found


def members_of(kind, instance, names=None):
    names = member_names(kind, instance) if names is None else names
    return {name: member_of(kind, instance, name) for name in names}


def changes_in_parameters(old, new):
    """How `new` would break a call that `old` allowed. It may have more parameters, if they have defaults."""
    changes = []
    by_name = {parameter["name"]: parameter for parameter in new}
    for place, before in enumerate(old):
        name = before["name"]
        if before["kind"] in VARIADIC:
            if not any(parameter["kind"] == before["kind"] for parameter in new):
                changes.append(f"{name} is gone")
        elif name not in by_name:
            changes.append(f"{name} is gone")
        elif any(by_name[name].get(key, "none") != value for key, value in before.items()):
            changes.append(f"{before} has become {by_name[name]}")
        elif before["kind"] in POSITIONAL and new.index(by_name[name]) != place:
            changes.append(f"{name} has moved")
    old_names = {parameter["name"] for parameter in old}
    for name, added in by_name.items():
        if name not in old_names and "default" not in added and added["kind"] not in VARIADIC:
            changes.append(f"{name} is new, and has no default")
    return changes


def changes_in_members(old, new):
    changes = []
    for name, before in old.items():
        if isinstance(before, list) and isinstance(new[name], list):
            changes += [f"{name}: {change}" for change in changes_in_parameters(before, new[name])]
        elif new[name] != before:
            changes.append(f"{name} was {before}, and is {new[name]}")
    return changes


def changes_in_description(old, new):
    if old.keys() - new.keys():
        return ["it has become another kind of thing"]
    changes = []
    if "value" in old and old["value"] != new["value"]:
        changes.append(f"its value has become {new['value']!r}")
    if "parameters" in old:
        changes += changes_in_parameters(old["parameters"], new["parameters"])
    if "members" in old:
        changes += changes_in_members(old["members"], new["members"])
        changes += [f"it is no longer a {base}" for base in old["bases"] if base not in new["bases"]]
        changes += [f"{name} has become abstract" for name in new["abstract"] if name not in old["abstract"]]
    return changes


def key_paths(value, above=""):
    """The keys of a dict and of the dicts within it, as in "stage_seconds.decode"."""
    if isinstance(value, list):
        return key_paths(value[0], above) if value else []
    if not isinstance(value, Mapping):
        return []
    return [path for key, item in value.items() for path in (above + key, *key_paths(item, f"{above}{key}."))]


def reported_keys(inputs):
    """The keys of the dicts that public methods return."""
    loader = wf.Loader(inputs.plain[:2], Draws(), batch_rows=1, workers=0)
    list(loader)
    return {"Loader.stats()": key_paths(loader.stats()), "Corpus.sources": key_paths(wf.mix(inputs.sources).sources)}
