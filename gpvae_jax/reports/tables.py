"""Tables of text, for the terminal, Markdown and LaTeX."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpvae_jax.statistics.estimates import format_figure

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "µ": r"$\mu$",
    "≥": r"$\geq$",
    **{character: "\\" + character for character in "&%$#_{}"},
}


class Table(NamedTuple):
    """Cells that stay text in every format, with sentences that explain them."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([*aligned, *self.notes])

    def markdown(self) -> str:
        def escape(text: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", " ".join(text.split()))

        header, *rows = ([escape(cell) for cell in line] for line in [self.header, *self.rows])
        lines = [f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *rows]]
        return "\n\n".join(["\n".join(lines), *map(escape, self.notes)]) + "\n"

    def latex(self) -> str:
        """A `tabular` that needs no package, with the notes as comments."""
        escapes = str.maketrans(_LATEX)
        header, *rows = (
            " & ".join(cell.translate(escapes) for cell in line) + r" \\"
            for line in [self.header, *self.rows]
        )
        notes = [f"% {' '.join(note.split())}" for note in self.notes]
        begin = rf"\begin{{tabular}}{{{'l' * len(self.header)}}}"
        return "\n".join([*notes, begin, header, r"\hline", *rows, r"\end{tabular}"]) + "\n"


def make_scores_table(scores: Mapping[str, Any]) -> Table:
    """What `evaluate` returned."""
    rows = [
        [name, format_figure(value), value["kind"], _format_details(value)]
        for name, value in scores.items()
        if isinstance(value, dict)
    ]
    note = f"Mean ± standard error over {scores['examples']:,} examples. Bounds are in nats."
    return Table(["figure", "value", "kind", ""], rows, [note])


def _format_details(estimate: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name.replace('_', ' ')} {value:{'.3g' if isinstance(value, float) else ''}}"
        for name, value in estimate.items()
        if name not in ("mean", "stderr", "kind") and not isinstance(value, list)
    )
