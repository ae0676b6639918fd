"""Loading YAML as strings, lists and dicts, within limits. Deep nesting would overflow libyaml's stack."""

from typing import Any

from wavefeed.limits import NESTING, YAML_REPEATS


def check_yaml_limits(text: str | bytes) -> None:
    """Raise a `yaml.YAMLError` if the nesting is too deep, or if aliases would repeat too many values."""
    import yaml

    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    count = repeats = 0
    for event in yaml.parse(text, yaml.CBaseLoader):
        count += 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, first = opened.pop()
            sizes[anchor] = count - first
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise yaml.MarkedYAMLError(problem="this value contains itself", problem_mark=event.start_mark)
            count += sizes.get(event.anchor, 0)
            repeats += sizes.get(event.anchor, 0)
        if len(opened) > NESTING:
            raise yaml.MarkedYAMLError(
                problem=f"it is nested past the limit of {NESTING} levels", problem_mark=event.start_mark
            )
        if repeats > YAML_REPEATS:
            problem = f"its aliases repeat values past the limit of {YAML_REPEATS:,}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def load_yaml(text: str | bytes) -> Any:
    import yaml

    check_yaml_limits(text)
    return yaml.load(text, yaml.CBaseLoader)
