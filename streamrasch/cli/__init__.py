"""The command line: a command's module is loaded only when it runs."""

import gc
import importlib
import os
import sys

import click

from streamrasch.core.errors import InputError, StreamraschError

COMMANDS = {  # each with its module
    "run": "run",
    "replay": "replay",
    "label": "label",
    "demo": "demo",
    "send": "send",
    "ingest": "ingest",
    "tail": "tail",
    "export": "label",
    "evaluate": "evaluate",
    "review": "experts",
    "estimate": "experts",
    "report": "experts",
    "simulate": "simulate",
    "schema": "schema",
}


class _Commands(click.Group):
    """Loading on demand keeps Kafka out of `label`, and pyarrow out of `tail`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        # Imports make many objects and no garbage; searching them again and again takes a fifth of the start.
        gc.disable()
        module = importlib.import_module(f"{__name__}.{COMMANDS[cmd_name]}")
        gc.freeze()
        gc.enable()
        return getattr(module, cmd_name)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streamrasch")
def cli() -> None:
    """Calibrated labels from ordinal crowd ratings, live from Kafka or from a file."""


def main() -> None:
    # The matrices here are small, so BLAS's other threads would only spin, at a tenth of a daemon's CPU time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        cli(prog_name="streamrasch")
    except (StreamraschError, OSError, MemoryError) as error:
        click.echo(f"Error: {str(error) or 'out of memory'}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Exception as error:
        if os.environ.get("STREAMRASCH_TRACEBACK"):
            raise
        hint = "this is a bug; STREAMRASCH_TRACEBACK=1 shows where"
        click.echo(f"Error: {type(error).__name__}: {error} ({hint})", err=True)
        sys.exit(1)
    finally:
        gc.freeze()  # or the interpreter's exit searches all of numba for garbage
