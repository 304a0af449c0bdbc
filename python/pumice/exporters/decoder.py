"""A transformers decoder as one graph that keeps its own caches, for prefill and decode alike.

Models of transformers look their attention and their masks up by name. The functions registered here keep keys and
values in buffers, so the model itself runs with no cache object, and no family needs code of its own for attention.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch
import transformers

from pumice._errors import Error, Status
from pumice.exporters.patches import exportable

LONGEST_CHUNK = 512
EXAMPLE_LENGTH = 128  # tiles are chosen at the example's sizes
CACHE_TYPES = {"fp32": numpy.float32, "fp16": numpy.float16}

_IMPLEMENTATION = "pumice"
_BOOKMARK = "bookmark_0"
_CONVOLUTION_STATES = ("convolution", "marked")


class Step:
    """What the layers share during one call."""

    def __init__(self, positions: torch.Tensor, capacity: int, state: Callable[..., torch.Tensor]) -> None:
        self.positions = positions
        self.capacity = capacity
        self._state = state
        self._counts: dict[str, int] = {}

    def next_state(self, kind: str, shape: tuple[int, ...]) -> torch.Tensor:
        """The buffer of the next layer that keeps this kind of state."""
        number = self._counts.get(kind, 0)
        self._counts[kind] = number + 1
        return self._state(kind, number, shape)

    def bookmark(self) -> torch.Tensor:
        """Its position before the call, and after it. The caller moves it by writing both."""
        return self._state("bookmark", 0, (2,))

    def cached(self, kind: str, fresh: torch.Tensor) -> torch.Tensor:
        """Writes keys or values at the positions, and returns all of their cache."""
        _, heads, _, width = fresh.shape
        cache = self.next_state(kind, (1, heads, self.capacity, width))
        cache.index_copy_(2, self.positions, fresh.to(cache.dtype))
        return cache.to(fresh.dtype)


_step: contextvars.ContextVar[Step] = contextvars.ContextVar("step")


def _mask(*, mask_function: Callable[..., torch.Tensor], **_: Any) -> torch.Tensor:
    """The model's own rule, such as `key <= query` within a window, over all of the cache."""
    step = _step.get()
    first = torch.zeros((1, 1, 1, 1), dtype=torch.int64)
    return mask_function(first, first, step.positions.view(1, 1, -1, 1), torch.arange(step.capacity).view(1, 1, 1, -1))


def _for_each_head(shared: torch.Tensor, heads: int) -> torch.Tensor:
    batch, groups, length, width = shared.shape
    if groups == heads:
        return shared
    return shared[:, :, None].expand(batch, groups, heads // groups, length, width).reshape(batch, heads, length, width)


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor,
    scaling: float | None = None,
    softcap: float | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if options.get("s_aux") is not None or options.get("position_bias") is not None:
        raise Error("its attention has sinks or a position bias", Status.UNSUPPORTED)
    step = _step.get()
    keys = _for_each_head(step.cached("keys", key), query.shape[1])
    values = _for_each_head(step.cached("values", value), query.shape[1])
    if softcap is None:
        mixed = torch.nn.functional.scaled_dot_product_attention(query, keys, values, attention_mask, scale=scaling)
    else:
        scores = query @ keys.transpose(2, 3) * (query.shape[-1] ** -0.5 if scaling is None else scaling)
        scores = torch.tanh(scores / softcap) * softcap
        mixed = torch.where(attention_mask, scores, -torch.inf).softmax(-1) @ values
    return mixed.transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(_IMPLEMENTATION, _attend)
transformers.AttentionMaskInterface.register(_IMPLEMENTATION, _mask)


def _continue_convolution(convolution: torch.nn.Conv1d, fresh: torch.Tensor) -> torch.Tensor:
    """A causal convolution whose first columns come from the call before, or are zeros at position 0.

    The columns before the bookmark are kept too, so a later call can begin there, though no call ended there.
    """
    step = _step.get()
    kept = convolution.kernel_size[0] - 1
    latest, marked = (step.next_state(kind, (1, kept, convolution.in_channels)).mT for kind in _CONVOLUTION_STATES)
    start, bookmark = step.positions[0], step.bookmark()
    earlier = torch.where(start != 0, torch.where(start == bookmark[0], marked, latest), 0.0)
    window = torch.cat([earlier, fresh], dim=-1)
    latest.copy_(window[..., -kept:])
    distance = bookmark[1:] - start
    first = distance.clamp(0, fresh.shape[-1])
    marked.copy_(torch.where(first == distance, window.index_select(-1, first + torch.arange(kept)), marked))
    return torch.nn.functional.conv1d(window, convolution.weight, convolution.bias, groups=convolution.groups)


class Decoder(torch.nn.Module):
    """Gives the logits that follow the last of some tokens at consecutive positions. Call it within `prepared`."""

    def __init__(self, model: Any, capacity: int, cache: str = "fp32") -> None:
        super().__init__()
        self.model = model
        self.capacity = capacity
        self.cache_type = CACHE_TYPES[cache]
        self.state_names: list[str] = []
        self.recurrent_states: list[str] = []

    @contextlib.contextmanager
    def prepared(self) -> Iterator[None]:
        """Changes the model for the time being, and makes the buffers."""
        with torch.no_grad(), exportable(self.model, _IMPLEMENTATION, _continue_convolution):
            if not self.state_names:
                # A short call with a short cache shows what state the layers ask for.
                self._call(torch.zeros((1, 2), dtype=torch.int64), Step(torch.arange(2), 2, self._add_state))
            if "keys_0" not in self.state_names:
                raise Error("it doesn't use the attention interface of transformers", Status.UNSUPPORTED)
            yield

    def state_settings(self) -> dict[str, Any]:
        """The task's settings that tell how to go back to an earlier position."""
        bookmark = {"bookmark": _BOOKMARK} if _BOOKMARK in self.state_names else {}
        return {"rewinds": not self.recurrent_states, "recurrent_states": self.recurrent_states, **bookmark}

    def forward(self, input_ids: torch.Tensor, cache_position: torch.Tensor) -> torch.Tensor:
        step = Step(cache_position, self.capacity, self._find_state)
        logits = self._call(input_ids, step)
        if _BOOKMARK in self.state_names:
            step.bookmark().copy_(step.bookmark()[1].repeat(2))
        return logits

    def _call(self, input_ids: torch.Tensor, step: Step) -> torch.Tensor:
        previous = _step.set(step)
        try:
            # With no padding mask, transformers would look for packed sequences in the positions.
            result = self.model(
                **self._model_inputs(input_ids),
                position_ids=step.positions[None],
                attention_mask=torch.ones_like(input_ids),
                use_cache=False,
                logits_to_keep=1,
            )
        finally:
            _step.reset(previous)
        return result.logits if result.logits.shape[1] == 1 else result.logits[:, -1:]

    def _model_inputs(self, input_ids: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"input_ids": input_ids}

    def _find_state(self, kind: str, number: int, shape: tuple[int, ...]) -> torch.Tensor:
        return getattr(self, f"{kind}_{number}")

    def _add_state(self, kind: str, number: int, shape: tuple[int, ...]) -> torch.Tensor:
        name, is_cache = f"{kind}_{number}", kind in ("keys", "values")
        stand_in = torch.zeros(shape, dtype=torch.int64 if name == _BOOKMARK else torch.float32)
        if name in self.state_names:
            return stand_in
        self.state_names.append(name)
        if is_cache:
            # Unlike torch's zeros, NumPy's take no memory until they are written.
            zeros = numpy.zeros((*shape[:2], self.capacity, shape[3]), self.cache_type)
            self.register_buffer(name, torch.from_numpy(zeros))
        else:
            self.recurrent_states.append(name)
            self.register_buffer(name, stand_in.clone())
        return stand_in

    def program(self) -> Any:
        """The ExportedProgram, which takes up to LONGEST_CHUNK tokens a call."""
        longest = min(LONGEST_CHUNK, self.capacity)
        example = min(EXAMPLE_LENGTH, longest)
        length = torch.export.Dim("length", min=1, max=longest)
        inputs = (torch.zeros((1, example), dtype=torch.int64), torch.arange(example))
        with self.prepared():
            return torch.export.export(self, inputs, dynamic_shapes=({1: length}, {0: length}), strict=False)
