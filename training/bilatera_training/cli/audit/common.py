"""The options and the printing that all audit commands share."""

from pathlib import Path
from typing import Annotated

import typer

from bilatera import RESEARCH_NOTICE
from bilatera.inference.bundle import Bundle
from bilatera_training.audit.report import Audit, Section, text, write_audit
from bilatera_training.cli.measuring import print_table

Report = Annotated[Path, typer.Option("--out", file_okay=False, help="The folder for the HTML and JSON.")]
WomenCount = Annotated[int, typer.Option("--women", min=1, help="How many; half have cancer, if so many do.")]


def about(bundle: Bundle, women: int) -> str:
    return f"Bundle {bundle.manifest.name}@{bundle.sha256[:12]}, on {women} women."


def print_rows(section: Section) -> None:
    print_table(tuple(section.rows[0]), (map(text, row.values()) for row in section.rows))


def conclude(name: str, subject: str, sections: list[Section], out: Path) -> None:
    page = write_audit(Audit(name=name, subject=subject, sections=sections), out)
    for section in sections:
        if section.rows:
            typer.echo(f"\n{section.title}\n")
            print_rows(section)
    typer.echo(f"\nReport: {page.resolve()}\n{RESEARCH_NOTICE}")
