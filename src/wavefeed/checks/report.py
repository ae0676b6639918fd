"""The report: one page that needs no script and no other file. Every part is capped, so it stays small."""

from collections.abc import Iterator, Mapping
from importlib.resources import files
from itertools import chain, groupby, islice, zip_longest

import numpy as np
from numpy.typing import NDArray

from wavefeed.audio.player import player_of
from wavefeed.checks import charts
from wavefeed.checks.findings import KINDS, Finding, count_of
from wavefeed.checks.inspection import Facts
from wavefeed.corpus.corpus import Corpus
from wavefeed.errors import Error
from wavefeed.shown_text import as_html
from wavefeed.tables.row import Row

_FINDINGS_PER_KIND = 30
_FINDINGS_PER_CARD = 4
_WORST_CLIPS = 9
_TYPICAL_QUANTILES = (0.25, 0.5, 0.75)
_AUDIBLE_KINDS = ("silence", "clipping", "upsampled", "text_too", "wrong")  # how their names begin
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:"


def page(corpus: Corpus, facts: Facts, findings: list[Finding], verdict: str, *, rows: int, deep: bool) -> str:
    """Return the report's HTML. `findings` are grouped by kind, with the worst first."""
    worst = findings[0].severity if findings else "fine"
    heading = _heading(worst, deep)
    name = as_html(corpus.view.name)
    style = files(__package__).joinpath("report.css").read_text()
    if deep:
        depth = "All audio was decoded."
    else:
        depth = "Headers were read. A deep check also finds NaN samples, silence and clipping."
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><link rel="icon" href="data:,">
<title>{heading}: {name}</title>
<style>{style}</style></head>
<body><header class="{worst}"><h1>{heading}</h1><p class="verdict">{verdict.capitalize()}.</p>
<p>{name}. {depth}</p></header>
<main>{_totals(facts, rows)}{_plots(facts, findings)}{_findings(findings)}{_clips(corpus, facts, findings)}</main>
</body></html>
"""


def _heading(worst: str, deep: bool) -> str:
    if worst == "error":
        return "Not ready to train"
    if not deep:
        return "No errors in the headers"
    return "Ready, with warnings" if worst == "warning" else "Ready to train"


def _totals(facts: Facts, rows: int) -> str:
    totals = {"rows": f"{rows:,}"}
    seconds = facts["seconds"][facts["seconds"] > 0]
    if len(seconds):
        hours = seconds.sum() / 3600
        if hours >= 1:
            totals["hours"] = f"{hours:,.1f}"
        else:
            totals["minutes"] = f"{hours * 60:,.1f}"
        totals["median"] = f"{np.median(seconds):.1f} s"
        totals["longest"] = f"{seconds.max():,.1f} s"
    speakers = np.count_nonzero(np.unique(facts["speaker"]))
    if speakers:
        totals["speakers"] = f"{speakers:,}"
    items = "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in totals.items())
    return f'<dl class="figures">{items}</dl>'


def _plots(facts: Facts, findings: list[Finding]) -> str:
    plots = {}
    timed = facts["seconds"] > 0
    if timed.any():
        plots["Durations"] = charts.histogram(facts["seconds"][timed], "seconds")
    paced = timed & (facts["characters"] > 0)
    if paced.any():
        seconds = facts["seconds"][paced]
        characters = facts["characters"][paced]
        plots["Speaking rate"] = charts.histogram(characters / seconds, "characters per second")
        marked = np.zeros(len(facts), bool)
        marked[[finding._index for finding in findings if finding.kind.startswith("text_too")]] = True
        title = "Text against duration"
        if marked.any():
            title += ", outliers in red"
        plots[title] = charts.scatter(seconds, characters, marked[paced])
    figures = "".join(f"<figure><figcaption>{title}</figcaption>{svg}</figure>" for title, svg in plots.items())
    return f'<div class="plots">{figures}</div>'


def _findings(findings: list[Finding]) -> str:
    parts = ["<h2>Findings</h2>"]
    if not findings:
        parts.append("<p>None.</p>")
    for number, (name, group) in enumerate(groupby(findings, lambda finding: finding.kind)):
        parts.append(_details(name, list(group), unfolded=number == 0))
    return "".join(parts)


def _details(name: str, findings: list[Finding], *, unfolded: bool) -> str:
    """Return the section that lists the findings of the kind `name`."""
    kind = KINDS[name]
    items = "".join(
        f'<li><span class="place">{as_html(found.file)}:{found.line}</span> '
        f"<b>{as_html(found.id or '')}</b> {as_html(found.message)}</li>"
        for found in findings[:_FINDINGS_PER_KIND]
    )
    unlisted = count_of(findings[_FINDINGS_PER_KIND:])
    more = f"<p>And {unlisted:,} more, which --json lists.</p>" if unlisted > 0 else ""
    state = " open" if unfolded else ""
    return (
        f'<details class="{kind.severity}"{state}><summary>'
        f'<span class="badge">{kind.severity}</span>{kind.title}'
        f'<span class="count">{count_of(findings):,}</span></summary>'
        f"<p>{as_html(findings[0].remedy)}</p><ul>{items}</ul>{more}</details>"
    )


def _clips(corpus: Corpus, facts: Facts, findings: list[Finding]) -> str:
    heard = facts["rate"] > 0
    of_rows = [found for found in findings if found._index >= 0]
    worst = _gallery("The worst clips", corpus, _worst_rows(of_rows, heard))

    is_clean = heard.copy()
    is_clean[[found._index for found in of_rows]] = False
    typical = _gallery("Typical clips", corpus, {index: [] for index in _typical_rows(facts, is_clean)})
    return worst + typical


def _worst_rows(findings: list[Finding], heard: NDArray[np.bool_]) -> dict[int, list[Finding]]:
    """Return the indices of the rows to play, each with all its findings, of which the worst comes first."""
    playable = (found for found in findings if heard[found._index] or found.kind == "wrong_duration")
    kinds = [list(islice(group, _WORST_CLIPS)) for _, group in groupby(playable, lambda finding: finding.kind)]
    # One of each kind in turn, beginning with those that are for the ear to judge.
    kinds.sort(key=lambda of_kind: not of_kind[0].kind.startswith(_AUDIBLE_KINDS))
    in_turn = chain.from_iterable(zip_longest(*kinds))
    chosen: dict[int, list[Finding]] = {found._index: [] for found in in_turn if found is not None}
    for found in findings:
        if found._index in chosen:
            chosen[found._index].append(found)
    return chosen


def _typical_rows(facts: Facts, is_clean: NDArray[np.bool_]) -> list[int]:
    """Return the indices of rows without findings, at a few quantiles of duration."""
    by_duration = np.flatnonzero(is_clean)[np.argsort(facts["seconds"][is_clean], kind="stable")]
    if not len(by_duration):
        return []
    return [int(by_duration[int(quantile * len(by_duration))]) for quantile in _TYPICAL_QUANTILES]


def _gallery(title: str, corpus: Corpus, chosen: Mapping[int, list[Finding]]) -> str:
    """Return a section with the first chosen rows that can be played. It is empty if none can."""
    cards = chain.from_iterable(_card(corpus[index], found) for index, found in chosen.items())
    shown = "".join(islice(cards, _WORST_CLIPS))
    if not shown:
        return ""
    return f'<h2>{title}</h2><div class="clips">{shown}</div>'


def _card(row: Row, findings: list[Finding]) -> Iterator[str]:
    """Yield a row's card, with its spectrogram and a player, or nothing if the row cannot be played."""
    try:
        clip = row.clip()
        # A whole file is played as it is, whatever duration the manifest gives it.
        stated = None if clip.start is None else clip.stated_duration
        player = player_of(clip, stated or row.probe_duration())
    except Error:
        return
    causes = "".join(
        f'<p class="{found.severity} cause"><b>{KINDS[found.kind].title}:</b> {as_html(found.message)}</p>'
        for found in findings[:_FINDINGS_PER_CARD]
    )
    text = as_html(row.get("text", ""))
    yield f'<article><h3>{as_html(row.id)}</h3>{player}<p dir="auto">{text}</p>{causes}</article>'
