"""The report: one page that needs no script and no other file. Every part is capped, so it stays small."""

import base64
import html
import io
from collections.abc import Iterator
from importlib.resources import files
from itertools import chain, groupby, islice, zip_longest

import numpy as np
import soundfile

from wavefeed.audio.clip import Clip, decoded, stated_duration
from wavefeed.audio.resample import resample
from wavefeed.checks import charts
from wavefeed.checks.findings import KINDS, Finding
from wavefeed.checks.inspection import Facts
from wavefeed.corpus.corpus import Corpus, view_of
from wavefeed.corpus.row import Row, probed_duration
from wavefeed.display.spectrogram import png_of
from wavefeed.display.text import visible
from wavefeed.errors import Error

_FINDINGS_A_KIND, _CHARACTERS = 30, 400
_WORST_CLIPS, _TYPICAL_QUANTILES = 9, (0.25, 0.5, 0.75)
_CLIP_SECONDS, _PLAYED_RATE = 20, 24_000
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:"


def page(corpus: Corpus, facts: Facts, findings: list[Finding], verdict: str, *, deep: bool) -> str:
    worst = findings[0].severity if findings else "fine"
    heading = {"error": "Not ready to train", "warning": "Ready, with warnings", "fine": "Ready to train"}[worst]
    if not deep:
        heading = heading if worst == "error" else "No faults in the headers"
    depth = (
        "All audio was decoded."
        if deep
        else "Headers were read. A deep check also finds NaN samples, silence and clipping."
    )
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><link rel="icon" href="data:,">
<title>{heading}: {_text(view_of(corpus).name)}</title>
<style>{files(__package__).joinpath("report.css").read_text()}</style></head>
<body><header class="{worst}"><h1>{heading}</h1><p class="verdict">{verdict.capitalize()}.</p>
<p>{_text(view_of(corpus).name)}. {depth}</p></header>
<main>{_figures(facts)}{_plots(facts, findings)}{_findings(findings)}{_clips(corpus, facts, findings)}</main>
</body></html>
"""


def _text(value: object) -> str:
    """For between tags. Users' text goes into no attribute."""
    text = visible(str(value)[: 2 * _CHARACTERS])
    return html.escape(text if len(text) <= _CHARACTERS else text[:_CHARACTERS] + "…", quote=False)


def _figures(facts: Facts) -> str:
    seconds, figures = facts["seconds"][facts["seconds"] > 0], {"rows": f"{len(facts):,}"}
    if len(seconds):
        hours = seconds.sum() / 3600
        figures |= {"hours" if hours >= 1 else "minutes": f"{hours * (1 if hours >= 1 else 60):,.1f}"}
        figures |= {"median": f"{np.median(seconds):.1f} s", "longest": f"{seconds.max():,.1f} s"}
    if speakers := np.count_nonzero(np.unique(facts["speaker"])):
        figures["speakers"] = f"{speakers:,}"
    return (
        '<dl class="figures">'
        + "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in figures.items())
        + "</dl>"
    )


def _plots(facts: Facts, findings: list[Finding]) -> str:
    timed, plots = facts["seconds"] > 0, {}
    if timed.any():
        plots["Durations"] = charts.histogram(facts["seconds"][timed], "seconds")
    if (both := timed & (facts["characters"] > 0)).any():
        marked = np.zeros(len(facts), bool)
        marked[[finding._place for finding in findings if finding.kind.startswith("text_too")]] = True
        seconds, characters = facts["seconds"][both], facts["characters"][both]
        plots["Pace of the text"] = charts.histogram(characters / seconds, "characters a second")
        plots["Text against duration" + ", odd rows red" * bool(marked.any())] = charts.scatter(
            seconds, characters, marked[both]
        )
    return (
        '<div class="plots">'
        + "".join(f"<figure><figcaption>{title}</figcaption>{svg}</figure>" for title, svg in plots.items())
        + "</div>"
    )


def _findings(findings: list[Finding]) -> str:
    parts = ["<h2>Findings</h2>", "" if findings else "<p>None.</p>"]
    for number, (name, group) in enumerate(groupby(findings, lambda finding: finding.kind)):
        kind, own = KINDS[name], list(group)
        items = "".join(
            f'<li><span class="place">{_text(found.file)}:{found.line}</span> '
            f"<b>{_text(found.id or '')}</b> {_text(found.message)}</li>"
            for found in own[:_FINDINGS_A_KIND]
        )
        more = f"<p>And {len(own) - _FINDINGS_A_KIND:,} more, which --json lists.</p>" * (len(own) > _FINDINGS_A_KIND)
        parts.append(
            f'<details class="{kind.severity}"{" open" * (number == 0)}><summary>'
            f'<span class="badge">{kind.severity}</span>{kind.title}<span class="count">{len(own):,}</span></summary>'
            f"<p>{kind.remedy}</p><ul>{items}</ul>{more}</details>"
        )
    return "".join(parts)


def _clips(corpus: Corpus, facts: Facts, findings: list[Finding]) -> str:
    heard = facts["rate"] > 0
    playable = (
        found for found in findings if found._place >= 0 and (heard[found._place] or found.kind == "wrong_duration")
    )
    # One of each kind in turn, beginning with those that are for the ear to judge.
    kinds = [list(islice(group, _WORST_CLIPS)) for _, group in groupby(playable, lambda finding: finding.kind)]
    kinds.sort(key=lambda own: not own[0].kind.startswith(("silence", "clipping", "upsampled", "text_too", "wrong")))
    worst = {found._place: found for found in filter(None, chain.from_iterable(zip_longest(*kinds)))}

    heard[[found._place for found in findings if found._place >= 0]] = False
    ordered = np.flatnonzero(heard)[np.argsort(facts["seconds"][heard], kind="stable")]
    typical = dict.fromkeys(int(ordered[int(share * len(ordered))]) for share in _TYPICAL_QUANTILES if len(ordered))
    parts = []
    for title, chosen in (("The worst clips", worst), ("Typical clips", typical)):
        cards = chain.from_iterable(_card(corpus[place], found) for place, found in chosen.items())
        if shown := "".join(islice(cards, _WORST_CLIPS)):
            parts.append(f'<h2>{title}</h2><div class="clips">{shown}</div>')
    return "".join(parts)


def _card(row: Row, finding: Finding | None) -> Iterator[str]:
    """Nothing, for a row that cannot be played."""
    try:
        clip = row.clip()
        # A whole file is played as it is, whatever duration the manifest gives it.
        seconds = (clip.start is not None and stated_duration(clip)) or probed_duration(row)
        played = Clip(clip.location, start=clip.start or 0, duration=min(seconds, _CLIP_SECONDS), channel=clip.channel)
        samples, rate = decoded(played)
    except Error:
        return
    sound = io.BytesIO()
    soundfile.write(sound, resample(samples, rate, _PLAYED_RATE).clip(-1, 1), _PLAYED_RATE, format="MP3")
    cause = (
        f'<p class="{finding.severity} cause"><b>{KINDS[finding.kind].title}:</b> {_text(finding.message)}</p>'
        if finding
        else ""
    )
    part = f", of which the first {_CLIP_SECONDS} are here" * (seconds > _CLIP_SECONDS)
    yield (
        f'<article><h3>{_text(row.id)}</h3><p class="place">{seconds:.2f} s{part}; 0 to {rate / 2000:g} kHz</p>'
        f'<img alt="Spectrogram" src="data:image/png;base64,{base64.b64encode(png_of(samples)).decode()}">'
        f'<audio controls src="data:audio/mpeg;base64,{base64.b64encode(sound.getvalue()).decode()}"></audio>'
        f'<p dir="auto">{_text(row.get("text", ""))}</p>{cause}</article>'
    )
