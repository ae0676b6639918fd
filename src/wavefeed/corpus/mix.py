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
        "seed": "The loader has the seed.",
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
    """One corpus of the rows of all, from which a loader draws each source in its share, evenly through the epoch.

    Args:
        corpora: A list, or a dict by name. A mixture among them keeps its own shares, and is as large as its epoch.
        weights: The sources' shares, in any scale. By default their sizes, so that every row comes once.
        by: What is shared: "seconds" of audio, "rows" or, for a loader with `steps=`, the task's "tokens".
        temperature: Each weight is raised to 1 / temperature, so that values above 1 even the shares out.
        until: An epoch ends when the "first" source is used up (the default), or when "all" are. A source that is
            not used up gives its other rows in the next epochs, and one that is used up early repeats.
        hours: Instead of `until`: an epoch has this many hours.
        column: The column that names each row's source. One that has this name already becomes `original_NAME`.
    """
    named = _named(corpora)
    if not isinstance(column, str) or column in (*SCHEMA.names, "messages"):
        raise SettingError(f"column={column!r} cannot name the source. Choose a name such as 'source'.")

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
    """The sources by their names. Those in a list are named after their manifests."""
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
