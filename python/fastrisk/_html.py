"""Tables for a notebook, in which all text stays text."""

import html
from collections.abc import Iterable, Sequence

Rows = Sequence[Sequence[str]]
"""The cells of a table. The first row is its head."""


def _tagged(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)


def _table(title: str, rows: Rows) -> str:
    head, body = _tagged("th", rows[0]), "".join(f"<tr>{_tagged('td', row)}</tr>" for row in rows[1:])
    return f"<table>{_tagged('caption', [title])}<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def as_html(tables: Iterable[tuple[str, Rows]], notes: Iterable[str]) -> str:
    """Each table under its title, and then the notes."""
    content = "".join(_table(title, rows) for title, rows in tables) + _tagged("p", notes)
    # The classes keep a notebook from typesetting text between dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'
