"""A decoding step as a CUDA graph, which spares the launch of each of its hundreds of kernels."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

log = logging.getLogger(__name__)


class Replayer:
    def __init__(self, is_on: bool) -> None:
        self.is_on = is_on
        self._stream: torch.cuda.Stream | None = None
        self._last: torch.cuda.CUDAGraph | None = None
        """Kept so that the next can take over its memory, which torch would otherwise hold until it runs out."""

    def record(self, step: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """What to call in place of `step`, which must be safe to run twice. That is `step` if it cannot be captured."""
        if not self.is_on:
            return step
        try:
            return self._captured(step)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError) as error:
            log.warning("sampling goes on without CUDA graphs, which is slower: %s", str(error).partition("\n")[0])
            self.is_on = False
            return step

    def _captured(self, step: Callable[[], Tensor]) -> Callable[[], Tensor]:
        # Not torch.cuda.graph, which collects garbage and empties the allocator each time.
        graph, usual = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        self._stream = stream = self._stream or torch.cuda.Stream()
        stream.wait_stream(usual)
        try:
            with torch.cuda.stream(stream):
                step()  # libraries set themselves up at their first call, which cannot be captured
                graph.capture_begin(self._last.pool() if self._last else None, capture_error_mode="thread_local")
                try:
                    output = step()
                finally:
                    graph.capture_end()
        finally:
            usual.wait_stream(stream)
        self._last = graph

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay
