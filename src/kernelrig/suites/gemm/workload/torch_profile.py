"""The matrix products in a trace of torch's profiler. It is read one event at a time."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from kernelrig.errors import FormatError
from kernelrig.suites.gemm.workload import torch_ops
from kernelrig.suites.gemm.workload.call import Outcome
from kernelrig.suites.gemm.workload.fields import UnsupportedError

START = re.compile(r'"traceEvents"\s*:\s*\[')

_MAX_EVENT_CHARS = 1 << 20
_FIRST_WINDOW_CHARS = _MAX_EVENT_CHARS // 8**3
_NOT_JSON: dict[str, Any] = {}  # stands for the arguments of a damaged event
_NEXT_EVENT = re.compile(r'\}\s*,\s*(?=\{\s*"ph"\s*:)')  # torch starts each with this key
_OPERATOR = re.compile(r'"name"\s*:\s*"(aten::\w+)"')
_SEPARATORS = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(strict=False)  # torch does not escape all control characters in names


class _Product(NamedTuple):
    line: int
    name: str
    args: dict[str, Any]
    start: float
    end: float


def records(name: str, head: str, read: Callable[[int], str]) -> Iterator[tuple[int, str, Outcome]]:
    """Each product's line, a text that describes it, and what it is. `read` continues `head`."""
    for product in _each_once(_events(name, head, read)):
        outcome: Outcome
        try:
            if product.args is _NOT_JSON:
                raise UnsupportedError("the event is not valid JSON")
            outcome = torch_ops.read_call(product.name, product.args), 1
        except UnsupportedError as reason:
            outcome = str(reason)
        shown = (product.args.get(key, "") for key in ("Input Dims", "Input type"))
        yield product.line, " ".join([product.name, *map(str, shown)]), outcome


def _each_once(events: Iterator[tuple[int, Any]]) -> Iterator[_Product]:
    """A product may enclose others, which come next among its thread's events.

    Under autocast, it encloses itself with the types that really ran. On a CPU, it may enclose
    the simpler products that stand in for it.
    """
    latest: dict[str, _Product] = {}  # by thread
    for line, event in events:
        match event:
            case {"cat": "cpu_op", "name": str(name)} if (
                name in torch_ops.OPERATORS or torch_ops.UNSUPPORTED.fullmatch(name)
            ):
                args = event["args"] if isinstance(event.get("args"), dict) else {}
                product = _Product(line, name, args, *_interval(event))
            case _:
                continue
        if name not in torch_ops.OPERATORS:  # the products that it encloses can still be tuned
            yield product
            continue
        outer = latest.get(thread := f"{event.get('pid')} {event.get('tid')}")
        if outer and outer.start < product.start < product.end <= outer.end:
            product = product if name == outer.name else outer
        elif outer:
            yield outer
        latest[thread] = product
    yield from latest.values()


def _interval(event: dict[str, Any]) -> tuple[float, float]:
    try:
        return float(event["ts"]), float(event["ts"]) + float(event["dur"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return 0, 0


def _events(name: str, text: str, read: Callable[[int], str]) -> Iterator[tuple[int, Any]]:
    """The items of each "traceEvents" list, with the lines on which they start."""
    line, counted, position, is_in_list = 1, 0, 0, False
    while True:
        if len(text) - position < _MAX_EVENT_CHARS and (more := read(2 * _MAX_EVENT_CHARS)):
            line += text.count("\n", counted, position)
            text, counted, position = text[position:] + more, 0, 0
        if not is_in_list:
            if not (start := START.search(text, position)):
                return
            position, is_in_list = start.end(), True
            continue
        gap = _SEPARATORS.match(text, position)
        assert gap  # it may be empty
        line, counted = line + text.count("\n", counted, gap.end()), gap.end()
        if text.startswith("]", counted):
            position, is_in_list = counted, False
            continue
        try:
            event, position = _event_at(text, counted)
        except (ValueError, RecursionError) as error:
            raise FormatError(
                f"{name}, line {line}: the profile is cut short or damaged, or this event has over "
                f"{_MAX_EVENT_CHARS} characters ({getattr(error, 'msg', error)})"
            ) from None
        yield line, event


def _event_at(text: str, start: int) -> tuple[Any, int]:
    """The event at `start`, and where it ends. Of one that is not JSON, only an operator's name.

    Torch does not escape the quotes in a name. A JSON error takes time for all the text before it,
    so the decoder is given only a window, which grows until it holds the event.
    """
    nchars = _FIRST_WINDOW_CHARS
    while True:
        window = text[start : start + nchars]
        try:
            event, end = _DECODER.raw_decode(window)
            return event, start + end
        except ValueError:
            following = _NEXT_EVENT.search(window)
            # If another profile starts before the next event, this one was cut short.
            if following and not START.search(window, 0, following.end()):
                operator = _OPERATOR.search(window, 0, following.end())
                event = operator and {"cat": "cpu_op", "name": operator[1], "args": _NOT_JSON}
                return event, start + following.end()
            if (nchars := 8 * nchars) > _MAX_EVENT_CHARS:
                raise
