"""`wavefeed.mix`: several corpora as one."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from wavefeed.columns.combining import mixed
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error, SettingError
from wavefeed.hints import with_hints
from wavefeed.index.schema import SCHEMA
from wavefeed.tables.view import View


@with_hints(
    {
        "probabilities": "Use weights=, with by='rows'.",
        "stopping_strategy": "Use until='first' or until='all'.",
        "stop_early": "Use until='first' or until='all'.",
        "seed": "Pass seed= to the loader.",
    }
)
def mix(
    corpora: Sequence[Corpus] | Mapping[str, Corpus],
    weights: Iterable[float] | Mapping[str, float] | None = None,
    *,
    by: str = "seconds",
    temperature: float = 1.0,
    until: str | None = None,
    hours: float | None = None,
    column: str = "source",
) -> Corpus:
    """Combine corpora into a mixture, from which a loader takes each source in proportion to its weight.

    The proportions hold throughout the epoch. Sources may differ in format, root and columns. A column that a source
    lacks is `None` in its rows.

    Args:
        corpora: The sources, as a dict by name, or as a list, in which they are named after their manifests. A mixture
            among them keeps its weights, and counts as a source as large as its epoch.
        weights: The weight of each source, in any scale. Give a list, or a dict by name. By default the weights are the
            sources' sizes, so every row comes once. A source of weight 0 is never used.
        by: What the weights count: "seconds" of audio, or "rows". For a loader with `steps=`, it can also be the task's
            "tokens".
        temperature: Values above 1 make the weights more even. Each weight is raised to the power 1 / temperature.
        until: An epoch ends when the "first" source is used up (the default), or when "all" are. A source that is not
            used up gives its other rows in later epochs, and a source that is used up early repeats.
        hours: The length of an epoch in hours, in place of `until=`.
        column: The column that names each row's source. An existing column of that name becomes `original_NAME`.

    Returns:
        A corpus with every row of every source once. Its `sources` show how much of each an epoch takes.

    Examples:
        >>> read, calls = wf.open("demo/read.jsonl"), wf.open("demo/calls.jsonl")
        >>> corpus = wf.mix({"read": read, "calls": calls}, weights=[1, 1], by="rows")
        >>> [(source["name"], source["rows"], source["epoch_rows"]) for source in corpus.sources]
        [('read', 72, 24), ('calls', 24, 24)]
    """
    named = _named(corpora)
    if not isinstance(column, str) or column in (*SCHEMA.names, "messages"):
        raise SettingError(f"column={column!r} cannot name the sources: it is a standard column. Use 'source'.")

    settings = {"by": by, "temperature": temperature, "until": until, "hours": hours}
    view = mixed(named, column, weights, are_named=isinstance(corpora, Mapping), **settings)
    (first, *others) = named.values()
    if not others and temperature != 1 and first.mixture is None and column in first.columns:
        raise SettingError(
            f"mix weighs whole corpora, and column= only says where to put their names. To even out the values of "
            f"{column!r}, use corpus.balance({column!r}, temperature={temperature!r})."
        )
    return Corpus(view)


def _named(corpora: Sequence[Corpus] | Mapping[str, Corpus]) -> dict[str, View]:
    """Return the sources by name. Sources in a list are named after their manifests."""
    given = list(corpora.values()) if isinstance(corpora, Mapping) else corpora
    if not isinstance(given, Sequence) or not given or not all(isinstance(corpus, Corpus) for corpus in given):
        raise SettingError("mix takes a list or a dict of corpora from wavefeed.open, such as mix([one, other]).")
    names = list(map(str, corpora)) if isinstance(corpora, Mapping) else [corpus.view.name for corpus in given]
    counts = Counter(names)
    names = [f"{name}#{index}" if counts[name] > 1 else name for index, name in enumerate(names)]
    for name, corpus in zip(names, given, strict=True):
        if not len(corpus):
            raise Error(f"the source {name!r} has no rows. Has a filter dropped them all?")
    return {name: corpus.view for name, corpus in zip(names, given, strict=True)}
