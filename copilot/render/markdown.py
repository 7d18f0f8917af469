"""Renders a model's Markdown. Links, HTML and entities are shown as written, and do nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from rich import box
from rich.console import Group, JustifyMethod, RenderableType
from rich.padding import Padding
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from copilot.render.display import render_text

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

_CODE_STYLE = "cyan"
_CODE_INDENT = 2
_TAB_SIZE = 4
_ALIGNMENTS: dict[object, JustifyMethod] = {
    "text-align:right": "right",
    "text-align:center": "center",
}

_Block = tuple[str, RenderableType]
"""A margin, which holds any bullets and quote bars, and the content beside it."""


def render_markdown(text: str) -> RenderableType:
    """Return the text with its line breaks, emphasis, lists, code and tables."""
    try:
        return _render_document(text)
    except RecursionError:
        # The parser limits how deeply blocks can nest, but not emphasis.
        return Group(*map(render_text, text.split("\n")))


def _render_document(text: str) -> RenderableType:
    # Most reports have no answer from a model, and need no Markdown parser.
    from markdown_it.tree import SyntaxTreeNode

    root = SyntaxTreeNode(_build_parser().parse(text))
    parts: list[RenderableType] = []
    for node in root.children:
        if parts:
            parts.append(Text())
        parts.extend(_add_margin(*block) for block in _list_blocks(node))
    return Group(*parts)


def render_table(
    headings: Sequence[Text], rows: Sequence[Sequence[Text]], alignments: Sequence[JustifyMethod]
) -> Table:
    """Return a table whose cells wrap, so that no figure is ever cut short."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    for heading, alignment in zip(headings, alignments, strict=True):
        table.add_column(heading, justify=alignment, overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


@cache
def _build_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    return parser.disable(["link", "image", "autolink", "reference", "entity", "lheading"])


def _add_margin(margin: str, content: RenderableType) -> RenderableType:
    if not margin:
        return content
    grid = Table.grid()
    grid.add_column(style="dim", width=len(margin), no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(Text(margin), content)
    return grid


def _list_blocks(node: SyntaxTreeNode) -> Iterator[_Block]:
    """Yield a flat list, because Rich takes exponential time over nested grids."""
    if node.type in ("bullet_list", "ordered_list"):
        for item in node.children:
            yield from _list_item_blocks(item)
    elif node.type == "blockquote":
        for child in node.children:
            yield from ((f"▌ {margin}", content) for margin, content in _list_blocks(child))
    else:
        yield "", _render_leaf(node)


def _list_item_blocks(item: SyntaxTreeNode) -> Iterator[_Block]:
    bullet = f"{item.info}. " if item.info else "• "
    for child in item.children:
        for margin, content in _list_blocks(child):
            yield bullet + margin, content
            bullet = " " * len(bullet)


def _render_leaf(node: SyntaxTreeNode) -> RenderableType:
    match node.type:
        case "fence" | "code_block":
            lines = node.content.expandtabs(_TAB_SIZE).rstrip("\n").split("\n")
            code = Text("\n", overflow="fold").join(
                render_text((line, _CODE_STYLE)) for line in lines
            )
            return Padding.indent(code, _CODE_INDENT)
        case "table":
            return _render_table_node(node)
        case "hr":
            return Rule(style="dim")
        case "heading":
            return _render_inline(node, "bold underline")
        case _:
            return _render_inline(node)


def _render_table_node(table: SyntaxTreeNode) -> Table:
    head, *body = (row.children for section in table.children for row in section.children)
    return render_table(
        [_render_inline(cell) for cell in head],
        [[_render_inline(cell) for cell in row] for row in body],
        [_ALIGNMENTS.get(cell.attrs.get("style"), "left") for cell in head],
    )


def _render_inline(node: SyntaxTreeNode, style: str = "") -> Text:
    text = Text(style=style, overflow="fold")
    for child in node.children:
        match child.type:
            case "softbreak" | "hardbreak":
                text.append("\n")
            case "code_inline":
                text.append(render_text((child.content, _CODE_STYLE)))
            case "em" | "strong":
                text.append(_render_emphasis(child, before=text.plain))
            case "inline":
                text.append(_render_inline(child))
            case _:
                text.append(render_text(child.content))
    return text


def _render_emphasis(node: SyntaxTreeNode, before: str) -> Text:
    """Return emphasised text. The marks in `count(*)`, `2*3*4` and `__init__` are kept."""
    starts_word = not before[-1:].strip()
    if node.markup == "**":
        return _render_inline(node, "bold")
    if node.markup == "*" and starts_word:
        return _render_inline(node, "italic")
    return Text.assemble(node.markup, _render_inline(node), node.markup)
