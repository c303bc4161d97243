"""`bilatera audit`. A command that needs torch or scikit-learn imports it when it runs."""

import typer

from bilatera_training.cli.audit import bias, generated, observer

app = typer.Typer(add_completion=False, help="Audit the generative models, and the shortcuts of any model.")

for commands in (generated, bias, observer):
    app.add_typer(commands.app)
