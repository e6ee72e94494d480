"""A small typed IR with structured control flow. Start at `nodes.py` and `ops.py`."""

from cubelet.ir.builder import Builder, bits_of, const
from cubelet.ir.nodes import (
    Access,
    Block,
    Buffer,
    Const,
    Construct,
    If,
    Inst,
    Jump,
    Label,
    Loop,
    Scope,
    Space,
    Statement,
    Update,
    Value,
    blocks_of,
    exits_of,
    labels_of,
    results_of,
    walk,
)
from cubelet.ir.ops import ATOMICS, WRITES, Form, Op
from cubelet.ir.printer import format_program
from cubelet.ir.program import Parameter, Program, Site
from cubelet.ir.target import TargetProperties

__all__ = [
    "ATOMICS",
    "WRITES",
    "Access",
    "Block",
    "Buffer",
    "Builder",
    "Const",
    "Construct",
    "Form",
    "If",
    "Inst",
    "Jump",
    "Label",
    "Loop",
    "Op",
    "Parameter",
    "Program",
    "Scope",
    "Site",
    "Space",
    "Statement",
    "TargetProperties",
    "Update",
    "Value",
    "bits_of",
    "blocks_of",
    "const",
    "exits_of",
    "format_program",
    "labels_of",
    "results_of",
    "walk",
]
