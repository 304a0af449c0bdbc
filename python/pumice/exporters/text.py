"""Text generation: a decoder, its tokenizer, its chat format and the tokens that end an answer."""

import itertools
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from pumice._decompose import decompose_unsupported
from pumice._errors import Error, InputError, Status
from pumice._model import Model
from pumice.exporters.chat import Inexpressible, derive_chat
from pumice.exporters.decoder import Decoder
from pumice.exporters.request import Request, Traced
from pumice.exporters.source import Source
from pumice.exporters.steps import SAMPLE, drop_zeros, logits_error, tokenizer_image, tracing

KIND = "causal language models"
DEFAULT_CAPACITY = 2048

_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention", "conv"}
# A prompt, two tokens alone, and a chunk that continues them.
_CHECKED_CHUNKS = (9, 1, 1, 5)


def accepts(config: Any) -> bool:
    causal_class = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type)
    if causal_class is None or config.is_encoder_decoder:
        return False
    return not config.architectures or any(n == causal_class or "CausalLM" in n for n in config.architectures)


class TextPart:
    """What any model that generates text has. It is made before the weights are loaded, so that it fails early."""

    def __init__(self, config: Any, tokenizer: Any, request: Request, usual_capacity: int = DEFAULT_CAPACITY) -> None:
        self.capacity = _choose_capacity(config, request.capacity, usual_capacity)
        self.cache = request.cache_type
        self.tokenizer = tokenizer
        self.tokenizer_image = tokenizer_image(tokenizer)
        self.chat = _chat_format(tokenizer, request)

    def traced(
        self, decoder: Decoder, programs: dict[str, Any], check: Callable[[Model], float], **more: Any
    ) -> Traced:
        """`more` is added to the task's settings."""
        for program in programs.values():
            for name in program.state_dict.keys() & dict(decoder.named_buffers(recurse=False)):
                drop_zeros(program, name)
        settings = {"task": "text-generation", "capacity": self.capacity, **decoder.state_settings()}
        settings["stop_tokens"] = _stop_tokens(decoder.model, self.tokenizer, self.chat)
        task = {**settings, **({"chat": self.chat} if self.chat else {}), **more}
        assets = {"tokenizer": self.tokenizer_image, "task": json.dumps(task).encode()}
        return Traced(programs, assets, {**settings, "cache": self.cache, "chat": self.chat is not None, **more}, check)


def tracing_text(source: Source, model: Any, part: TextPart, request: Request) -> AbstractContextManager[None]:
    request.progress(f"tracing {type(model).__name__}, with an {part.cache} cache for {part.capacity} tokens")
    return tracing(source, model)


def trace(source: Source, request: Request) -> Traced:
    config = source.config.get_text_config()
    if unknown := set(getattr(config, "layer_types", None) or ()) - _LAYER_TYPES:
        raise Error(f"can't export {source.name}: it has layers of the type {min(unknown)}", Status.UNSUPPORTED)
    if config is not source.config:
        request.warn("only the model's text part is exported")
    part = TextPart(config, source.load_tokenizer(), request)
    request.progress("loading the weights")
    model = source.load_model(transformers.AutoModelForCausalLM)
    decoder = Decoder(model, part.capacity, part.cache)
    with tracing_text(source, model, part, request):
        ids = _sample_ids(part.tokenizer, model)
        expected = model(input_ids=ids, use_cache=False).logits
        program = decompose_unsupported(decoder.program())
    return part.traced(decoder, {"forward": program}, partial(_check, ids, expected, part.cache))


def _choose_capacity(config: Any, wanted: int | None, usual: int) -> int:
    longest = getattr(config, "max_position_embeddings", None)
    reason = "the model has no later positions"
    rope = getattr(config, "rope_parameters", None) or {}
    for parameters in [rope, *(value for value in rope.values() if isinstance(value, dict))]:
        if parameters.get("rope_type") == "longrope":
            longest = parameters["original_max_position_embeddings"]
            reason = "past that the model changes its rotary frequencies, which spoils what is cached"
    if wanted is None:
        return min(usual, longest or usual)
    if longest and wanted > longest:
        raise InputError(f"the capacity can be at most {longest}, not {wanted}: {reason}", Status.ARGUMENT)
    return wanted


def _chat_format(tokenizer: Any, request: Request) -> dict[str, Any] | None:
    if not tokenizer.chat_template:
        return None
    try:
        return derive_chat(tokenizer)
    except Inexpressible as error:
        request.warn(f"the file gets no chat format, so prompts must be formatted by hand: {error}")
        return None


def _stop_tokens(model: Any, tokenizer: Any, chat: dict[str, Any] | None) -> list[int]:
    configured = model.generation_config.eos_token_id
    tokens = {*(configured if isinstance(configured, list | tuple) else [configured]), tokenizer.eos_token_id}
    if chat:
        # Some models end their turn with a token that their settings don't list.
        closing = tokenizer.encode(chat["assistant"][1].strip(), add_special_tokens=False)
        added = tokenizer.added_tokens_decoder
        tokens.update(token for token in closing[:1] if token in added and added[token].special)
    return sorted(token for token in tokens if token is not None and 0 <= token < _vocabulary_size(model))


def _vocabulary_size(model: Any) -> int:
    return len(model.get_input_embeddings().weight)


def _sample_ids(tokenizer: Any, model: Any) -> torch.Tensor:
    ids = itertools.islice(itertools.cycle(tokenizer.encode(SAMPLE) or [0]), sum(_CHECKED_CHUNKS))
    return torch.tensor([list(ids)]) % _vocabulary_size(model)


def _check(ids: torch.Tensor, expected: torch.Tensor, cache: str, loaded: Model) -> float:
    """Continues a sequence, and then starts it again with no reset."""
    chunks = itertools.pairwise([0, *itertools.accumulate(_CHECKED_CHUNKS)])
    return max(
        logits_error(loaded(ids[:, start:end], torch.arange(start, end))[0, 0], expected[0, end - 1], end - 1, cache)
        for start, end in [*chunks, (0, 2)]
    )
