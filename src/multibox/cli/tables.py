"""Tables on standard output."""

from collections.abc import Iterable, Sequence


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table whose first column is text, and whose others line up on the right."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = [Column(title, justify="right" if i else "left") for i, title in enumerate(header)]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, highlight=False, emoji=False, width=200).print(table)
