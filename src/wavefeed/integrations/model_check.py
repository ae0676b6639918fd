"""Checking that a model reads the audio that it is given. Many take any keyword, and ignore those that they lack."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from torch.nn import Module
from torch.utils.hooks import RemovableHandle

from wavefeed.errors import SettingError

_AUDIO_KEYS = frozenset(["speech", "input_features", "input_values", "audio_input_features"])


class ModelCheck:
    """It watches the calls of a model until the first batch with audio is through.

    It goes by the calls and not by the batch, as a trainer's own step may rename the keys.
    """

    def __init__(self) -> None:
        self._hooks: list[RemovableHandle] = []
        self._passed = False

    def before_step(self, model: Module, batch: Mapping[str, Any]) -> None:
        if self._passed or self._hooks or not _AUDIO_KEYS.intersection(batch):
            return
        watched = dict.fromkeys([model, *outermost_of_transformers(model)])
        self._hooks = [own.register_forward_pre_hook(_refuse_unread_audio, with_kwargs=True) for own in watched]

    def after_step(self) -> None:
        self._passed = self._passed or bool(self._hooks)
        for hook in self._hooks:
            hook.remove()
        self._hooks = []


def outermost_of_transformers(module: Module) -> Iterator[Module]:
    if hasattr(module, "main_input_name"):
        yield module
    else:
        for child in module.children():
            yield from outermost_of_transformers(child)


def _refuse_unread_audio(module: Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    model: Any = getattr(module, "get_base_model", lambda: module)()  # PEFT passes every keyword on to this
    parameters = inspect.signature(model.forward).parameters.values()
    named = [own.name for own in parameters if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)]
    unread = sorted(_AUDIO_KEYS.intersection(options).difference(named))
    if named and unread:  # one that names nothing is a wrapper
        raise SettingError(
            f"the batch has its audio in {unread[0]!r}, but {type(model).__name__}.forward does not name that, so it "
            f"would train without hearing it. Use the task for this model, such as tasks.Chat or tasks.Processor, or "
            f"add {unread[0]} to the arguments of forward."
        )
