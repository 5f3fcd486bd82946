"""`streamrasch schema`: a message's JSON Schema."""

import json

import click

from streamrasch.messages.schemas import SCHEMAS, schema_of


@click.command()
@click.argument("message", type=click.Choice(list(SCHEMAS)))
def schema(message: str) -> None:
    """Print the JSON Schema of an event, or of an output topic's messages. It holds for msgpack too."""
    click.echo(json.dumps(schema_of(message), indent=2))
