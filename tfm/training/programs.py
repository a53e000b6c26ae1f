"""What a compiled program does, read from the text of XLA's HLO."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter")
_COMPUTATION = re.compile(r"^(ENTRY )?(%\S+) .*\{\n((?: .*\n)*)\}", re.MULTILINE)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?(%\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(,.*|)$", re.MULTILINE)
_NAME = re.compile(r"%[\w.$-]+")
_CALLEES = {"while": "body", "call": "to_apply", "async-start": "calls"}
_OWN_KERNEL = re.compile(r'custom_call_target="(mosaic_gpu|tpu_custom_call)')


class Instruction(NamedTuple):
    name: str
    shape: str
    operation: str
    operands: str
    attributes: str


def count_collectives(hlo: str) -> dict[str, int]:
    return {name: len(re.findall(rf" {name}(?:-start)?\(", hlo)) for name in COLLECTIVES}


def fusion_bytes(hlo: str) -> int:
    """The operands and results of all fusions and of our own kernels. Those in a loop count once for each trip."""
    computations, entry = {}, ""
    for is_entry, name, body in _COMPUTATION.findall(hlo):
        computations[name] = [Instruction(*found) for found in _INSTRUCTION.findall(body)]
        entry = name if is_entry else entry

    def moved(computation: str) -> Iterator[int]:
        sizes = {instruction.name: _bytes(instruction.shape) for instruction in computations[computation]}
        for name, _, operation, operands, attributes in computations[computation]:
            if operation == "fusion" or _OWN_KERNEL.search(attributes):
                yield sizes[name] + sum(sizes[operand] for operand in _NAME.findall(operands))
            elif operation in _CALLEES and (
                called := re.search(rf"{_CALLEES[operation]}=({_NAME.pattern})", attributes)
            ):
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', attributes)
                yield sum(moved(called[1])) * (int(trips[1]) if trips else 1)

    return sum(moved(entry))


def _bytes(shape: str) -> int:
    """Of a shape such as `bf16[64,512]{1,0}`, or a tuple of them."""
    arrays = re.findall(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]", shape)
    return sum(
        int(bits or 8) * math.prod(int(size) for size in sizes.split(",") if size) // 8 for bits, sizes in arrays
    )
