"""Recombine a quotient and its remainder: `(c // 3) * 3 + c % 3` is `c`.

An index into an image's rows and channels has this form. Afterwards it is linear in `c` again, so
neighbouring units are seen to touch neighbouring elements.
"""

from __future__ import annotations

from cubelet.ir import Builder, Const, Inst, Op, Program, Statement, Value, const
from cubelet.ir.rewrite import rewrite

_MOST_TERMS = 12
_QUOTIENT_OF = {Op.MOD: Op.FLOOR_DIV, Op.REM: Op.QUOT}
_Sum = dict[Value | None, int]
"""Each term's factor. The term None is the number 1."""


def recombine_divisions(program: Program) -> Program:
    quotients: dict[tuple[Value, int, Op], Value] = {}
    remainders: dict[Value, tuple[Value, int, Op]] = {}
    for inst in program.statements():
        if isinstance(inst, Inst) and (inst.op in _QUOTIENT_OF or inst.op in _QUOTIENT_OF.values()):
            dividend, divisor = inst.args
            if isinstance(divisor, Const) and divisor.type.is_integer and divisor.value:
                if inst.op in _QUOTIENT_OF:
                    remainders[inst.results[0]] = dividend, divisor.value, _QUOTIENT_OF[inst.op]
                else:
                    quotients[dividend, divisor.value, inst.op] = inst.results[0]
    partners = {r: quotients[key] for r, key in remainders.items() if key in quotients}
    sums: dict[Value, _Sum] = {part: {part: 1} for pair in partners.items() for part in pair}

    def rule(b: Builder, inst: Statement) -> list[Value] | None:
        if not isinstance(inst, Inst) or not any(arg in sums for arg in inst.args):
            return None
        total = _sum_of(inst, sums)
        if total is None or len(total) > _MOST_TERMS:
            return None
        for term, factor in total.items():
            if term in partners and total.get(partners[term]) == factor * remainders[term][1]:
                # The dividend is read from the operation, whose operands are up to date.
                assert term.source is not None
                dividend = term.source.args[0]
                del total[term], total[partners[term]]
                total[dividend] = total.get(dividend, 0) + factor
                result = _emit(b, total, inst.results[0])
                sums.setdefault(result, total)
                return [result]
        sums[inst.results[0]] = total
        return None

    return rewrite(program, rule) if partners else program


def _sum_of(inst: Inst, sums: dict[Value, _Sum]) -> _Sum | None:
    if inst.op not in (Op.ADD, Op.SUB, Op.MUL):
        return None
    a, b = (_terms(arg, sums) for arg in inst.args)
    if inst.op is Op.MUL:
        return {term: factor * b[None] for term, factor in a.items()} if [*b] == [None] else None
    sign = 1 if inst.op is Op.ADD else -1
    return {term: a.get(term, 0) + sign * b.get(term, 0) for term in a | b}


def _terms(value: Value, sums: dict[Value, _Sum]) -> _Sum:
    return {None: value.value} if isinstance(value, Const) else sums.get(value, {value: 1})


def _emit(b: Builder, total: _Sum, like: Value) -> Value:
    terms = [
        term if factor == 1 else b.op(Op.MUL, term, const(like.type, factor))
        for term, factor in total.items()
        if term is not None
    ]
    result = terms[0]
    for term in [*terms[1:], *([const(like.type, total[None])] if None in total else [])]:
        result = b.op(Op.ADD, result, term)
    return result
