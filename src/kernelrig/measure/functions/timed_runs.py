"""A function's calls on rotated copies of a problem's data."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from kernelrig.backends.protocol import Span
from kernelrig.measure.functions import memory, returned
from kernelrig.measure.functions.python_function import PythonFunction
from kernelrig.measure.timing.reachable import location_or_none, reaches
from kernelrig.measure.timing.timed_call import Copies, TimedCall
from kernelrig.measure.validation.fixture import Fixture


class TimedRuns:
    """`spans[copy]` are the buffers, and `mirror` covers them all for a function on the host.

    What the function returns is not copied anywhere while it is timed. It is kept until the next
    call on the same copy, so that the framework rotates the memory of outputs too.
    """

    def __init__(
        self,
        function: PythonFunction,
        fixture: Fixture,
        spans: Sequence[Mapping[str, Span]],
        mirror: memory.HostMirror | None,
    ) -> None:
        def array(span: Span, name: str) -> Any:
            if mirror is None:
                return memory.device_tensor(fixture.device, span, fixture.layouts[name])
            return mirror.array(function.on, span, fixture.layouts[name])

        self._function, self._fixture, self._mirror = function, fixture, mirror
        copies = [{name: array(span, name) for name, span in each.items()} for each in spans]
        self._calls = [function.bound(fixture.env, arrays) for arrays in copies]
        self._first = copies[0]
        self._returned: list[object] = [None] * len(copies)

    def _run(self, copy: int) -> None:
        self._returned[copy] = None
        self._returned[copy] = self._calls[copy]()

    def timed_call(self, copies: Copies, *, hot: bool) -> TimedCall:
        """It runs once first: what it sets up must not take memory that another's graph uses."""
        device, on_host = self._fixture.device, self._mirror is not None
        self._run(0)
        device.synchronize()
        place = "host" if on_host else device.id
        if reaches(self._function.function.function, lambda a: location_or_none(a) == place):
            copies = dataclasses.replace(copies, is_all_data=False)
        return TimedCall(self._run, copies, hot, is_user_code=True, on_host=on_host)

    def _results(self) -> dict[str, Any]:
        return self._function.results(self._fixture.env, self._first, self._returned[0])

    def poison_results(self) -> None:
        """Those of the first copy. The next call, or a graph of the last, must write them anew."""
        for name, result in self._results().items():
            returned.poison(result, self._first[name], self._fixture.layouts[name])

    def store_results(self) -> None:
        """Put the outputs of the first copy into its buffers on the device."""
        for name, result in self._results().items():
            returned.store(self._first[name], result)
        if self._mirror is not None:
            self._mirror.upload()
        self._fixture.device.synchronize()
