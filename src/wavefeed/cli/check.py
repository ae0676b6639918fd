"""`wavefeed check`"""

from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wavefeed.cli.flags import with_flags
from wavefeed.cli.options import Engine, Json, Manifest, opening
from wavefeed.cli.printing import print_json
from wavefeed.errors import Error, SettingError
from wavefeed.shown_text import visible

if TYPE_CHECKING:
    from wavefeed.checks.findings import Finding

_SHOWN = 10


@opening
def check(
    manifest: Manifest,
    options: dict[str, Any],
    deep: Annotated[bool, typer.Option("--deep")] = False,
    tokenizer: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Find unknown tokens with a token list, SentencePiece model or HF name."),
    ] = None,
    against: Annotated[str | None, typer.Option(metavar="TEST")] = None,
    write_clean: Annotated[Path | None, typer.Option(metavar="OUT", help="Write the rows without errors here.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.html", help="Write a report with plots and clips.")
    ] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", metavar="N", min=0, help="The number of findings to list of each kind.")
    ] = _SHOWN,
    engine: Engine = "local",
    as_json: Json = False,
) -> None:
    """Find every problem in a corpus, in one pass."""
    from wavefeed.checks import check as checking
    from wavefeed.export.output_file import checked_output

    try:
        inputs = [checking.opened(path, engine=engine, **options) for path in (manifest, against) if path is not None]
    except Error as error:
        if as_json and not isinstance(error, SettingError):
            _print_document([_with_flags(checking.unopened(manifest, error))], 0, deep)
        raise
    views = [corpus.view for corpus in inputs]
    outputs = [checked_output(path, views).absolute() for path in (write_clean, report) if path]
    if len(set(outputs)) < len(outputs):
        raise SettingError("--write-clean and --report name the same file. Give them different names.")
    loaded_tokenizer = _tokenizer(tokenizer) if tokenizer else tokenizer
    test_set = inputs[1] if against else None
    checked = checking.check(inputs[0], deep=deep, tokenizer=loaded_tokenizer, against=test_set)
    checked.findings = list(map(_with_flags, checked.findings))

    if as_json:
        _print_document(checked.findings, len(checked.clean), deep)
    else:
        _print_findings(checked.findings, limit)
        verdict = f"{checking.verdict_of(checked).capitalize()}."
        if not deep:
            verdict += " Only headers were read: --deep decodes the audio."
        print(verdict)
    if write_clean:
        checked.write_clean(write_clean)
    if report:
        checked.write_report(report)
    raise typer.Exit(0 if checked.ok else 1)


def _with_flags(finding: "Finding") -> "Finding":
    return replace(finding, message=with_flags(finding.message), remedy=with_flags(finding.remedy))


def _print_findings(findings: list["Finding"], limit: int) -> None:
    """Print a paragraph for each kind: its fix, and its first `limit` findings."""
    from wavefeed.checks.findings import KINDS, count_of

    for name, group in groupby(findings, lambda finding: finding.kind):
        kind = KINDS[name]
        of_kind = list(group)
        print(f"{kind.severity}: {kind.title} ({count_of(of_kind):,}). {of_kind[0].remedy}")
        for found in of_kind[:limit]:
            print(f"  {visible(str(found))}")
        if len(of_kind) > limit:
            print(f"  And {count_of(of_kind[limit:]):,} more. Pass --limit or --json for them.")
        print()


def _print_document(findings: list["Finding"], clean_rows: int, deep: bool) -> None:
    from wavefeed.checks.findings import as_json

    listed = [as_json(found) for found in findings]
    ok = not any(found.severity == "error" for found in findings)
    print_json({"ok": ok, "deep": deep, "clean_rows": clean_rows, "findings": listed})


def _tokenizer(name: str) -> Any:
    """Load the tokenizer that --tokenizer names."""
    from wavefeed.text import CharTokenizer

    path = Path(name)
    try:
        if name.endswith("model") and path.is_file():
            from sentencepiece import SentencePieceProcessor

            return SentencePieceProcessor(model_file=name)
        if path.is_file() and path.name != "tokenizer.json":
            return CharTokenizer(name)
        if path.suffix in (".txt", ".json", ".model") and not path.exists():
            raise OSError("there is no such file")
        import transformers

        if path.is_file():
            return transformers.PreTrainedTokenizerFast(tokenizer_file=name)
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except ImportError as error:
        raise SettingError(f"this tokenizer needs another package. Install wavefeed[{error.name}].") from None
    except (OSError, ValueError, RuntimeError, Error) as error:
        raise SettingError(f"the tokenizer {name!r} cannot be loaded: {str(error).splitlines()[0]}") from None
