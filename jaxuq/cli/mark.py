"""`jaxuq mark`."""

import typer

app = typer.Typer(no_args_is_help=True, help="Mark a batch of answers, starting with no marks.")
