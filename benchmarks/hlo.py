"""What one round of an optimised XLA program launches, writes and waits for."""

import math
import re
from collections import Counter

_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "after-all"}
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?(%\S+) = (.*?) ([a-z][a-z-]*)\((.*)", re.M)
_TRIPS = re.compile(r'known_trip_count":\{"n":"(\d+)')
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


def _bytes(shape: str) -> int:
    arrays = _ARRAY.findall(shape)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, filter(None, sizes.split(",")))) for bits, sizes in arrays
    )


class Program:
    def __init__(self, text: str) -> None:
        bodies = re.findall(r"^(?:ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S)
        self.instructions = {name: _INSTRUCTION.findall(body) for name, body in bodies}

    def _in_place_bytes(self, shape: str, operation: str, rest: str) -> int:
        called = re.findall(r"calls=(%[\w.-]+)", rest)
        inside = self.instructions[called[0]] if operation == "fusion" else [("", shape, operation, rest)]
        return sum(
            _bytes(result) for _, result, kind, _ in inside if kind in ("dynamic-update-slice", "scatter")
        )

    def cost(self, computation: str, without: str = "") -> Counter[str]:
        """A branch counts at its dearest. A loop counts by its length or, if unknown, once and as a wait.

        An update in place writes nothing. What stands under the scopes `without` counts only as a wait.
        """
        found: Counter[str] = Counter()
        for _, shape, operation, rest in self.instructions[computation]:
            if operation == "while":
                trips = _TRIPS.findall(rest)
                parts = re.findall(r"(?:body|condition)=(%[\w.-]+)", rest) if not trips else _bodies(rest)
                for part in [] if without and self.scope(_bodies(rest)[0], without) else parts:
                    found.update(
                        {
                            key: n * int(trips[0] if trips else 1)
                            for key, n in self.cost(part, without).items()
                        }
                    )
                found["waits"] += not trips
            elif operation in ("call", "conditional", "async-start"):
                names = [name for name in re.findall(r"%[\w.-]+", rest) if name in self.instructions]
                costs = (self.cost(x, without) for x in names if not (without and self.scope(x, without)))
                found.update(max(costs, key=lambda cost: cost["kernels"], default={}))
            elif operation not in _FREE and not operation.endswith("-done"):
                found["kernels"] += 1
                found["bytes"] += max(_bytes(shape) - self._in_place_bytes(shape, operation, rest), 0)
        return found

    def scope(self, computation: str, names: str) -> bool:
        """Whether most of a computation's named instructions stand under one of these scopes, as in "a|b"."""
        paths = [
            path
            for *_, rest in self.instructions[computation]
            for path in re.findall(r'op_name="([^"]*)', rest)
        ]
        return 2 * sum(bool(re.search(rf"\b({names})\)*/", path)) for path in paths) > len(paths)

    def _loops(self) -> dict[str, tuple[str, str]]:
        """For each loop's name, the computation that holds it, and its line."""
        return {
            name: (holder, rest)
            for holder, instructions in self.instructions.items()
            for name, _, operation, rest in instructions
            if operation == "while"
        }

    def _is_over(self, scope: str, holder: str, line: str) -> bool:
        """Whether this is the loop over a stretch's rounds, or over its questions."""
        return self.scope(_bodies(line)[0], scope) and not self.scope(holder, scope)

    def round(self) -> tuple[Counter[str], Counter[str]]:
        """The cost of a round, with the wait of its loop; and of a stretch, without its inner loops."""
        # A loop within a round can look the same, where the compiler has dropped the names around it.
        loops = (loop for loop in self._loops().values() if self._is_over("round", *loop))
        stretch, line = max(loops, key=lambda loop: self.cost(_bodies(loop[1])[0])["kernels"])
        parts = (self.cost(part) for part in re.findall(r"(?:body|condition)=(%[\w.-]+)", line))
        return sum(parts, Counter(waits=1)), self.cost(stretch, "round|question|refit")


def _bodies(line: str) -> list[str]:
    return re.findall(r"body=(%[\w.-]+)", line)
