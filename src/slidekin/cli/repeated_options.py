"""Rejects a repeated single-valued option, for which click would keep the last value."""

from collections import Counter

import click


class StrictGroup(click.Group):
    """A group whose commands, at any depth, reject a repeated option that takes one value."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, remaining = super().resolve_command(ctx, args)
        if command:
            _check_repeats(command, ctx, list(remaining))
        return name, command, remaining


def _check_repeats(command: click.Command, parent: click.Context, arguments: list[str]) -> None:
    while isinstance(command, click.Group) and arguments and arguments[0] in command.commands:
        command = command.commands[arguments.pop(0)]
    context = click.Context(command, parent, resilient_parsing=True)
    _, _, parameters = command.make_parser(context).parse_args(arguments)
    for parameter, occurrence_count in Counter(parameters).items():
        takes_one_value = isinstance(parameter, click.Option) and not (
            parameter.multiple or parameter.is_flag
        )
        if takes_one_value and occurrence_count > 1:
            raise click.UsageError(
                f"{parameter.opts[-1]} takes one value, and is given {occurrence_count} times"
            )
