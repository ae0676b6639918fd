"""Checking that a model reads the audio that it is given. Many models accept any keyword, and ignore unknown ones."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from torch.nn import Module
from torch.utils.hooks import RemovableHandle

from wavefeed.errors import SettingError

_AUDIO_KEYS = frozenset(["speech", "input_features", "input_values", "audio_input_features"])


class ModelCheck:
    """Hooks that check a model's calls until the first batch with audio is done.

    The calls are checked and not the batch, because a custom training step may rename the keys.
    """

    def __init__(self) -> None:
        self._hooks: list[RemovableHandle] = []
        self._passed = False

    def before_step(self, model: Module, batch: Mapping[str, Any]) -> None:
        if self._passed or self._hooks or not _AUDIO_KEYS.intersection(batch):
            return
        watched = dict.fromkeys([model, *outermost_transformers_models(model)])
        self._hooks = [module.register_forward_pre_hook(_check_audio_is_read, with_kwargs=True) for module in watched]

    def after_step(self) -> None:
        self._passed = self._passed or bool(self._hooks)
        for hook in self._hooks:
            hook.remove()
        self._hooks = []


def outermost_transformers_models(module: Module) -> Iterator[Module]:
    if hasattr(module, "main_input_name"):
        yield module
    else:
        for child in module.children():
            yield from outermost_transformers_models(child)


def _check_audio_is_read(module: Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    model: Any = getattr(module, "get_base_model", lambda: module)()  # PEFT passes every keyword on to this
    parameters = inspect.signature(model.forward).parameters.values()
    named = [
        parameter.name
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    unread = sorted(_AUDIO_KEYS.intersection(options).difference(named))
    if named and unread:  # a forward without named parameters is a wrapper
        raise SettingError(
            f"the batch has its audio in {unread[0]!r}, but {type(model).__name__}.forward does not name that, so it "
            f"would train without hearing it. Use the task for this model, such as tasks.Chat or tasks.Processor, or "
            f"add {unread[0]} to the arguments of forward."
        )
