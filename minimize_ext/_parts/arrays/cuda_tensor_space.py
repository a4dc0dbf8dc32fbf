"""What tensors on a GPU need beyond the array API."""

from collections.abc import Callable
from typing import Any

import torch

from .space import Array, Space


class CudaTensorSpace(Space):
    def for_any_thread(self, function: Callable[[Array], Any]) -> Callable[[Array], Any]:
        stream = torch.cuda.current_stream(self.device)

        def call(x: Array) -> Any:
            with torch.cuda.device(self.device), torch.cuda.stream(stream):
                return function(x)

        return call

    def _free_bytes(self) -> int:
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached
