"""A sentence-embedding model, run by ONNX Runtime."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from certa_model.errors import InvalidArgument, shown
from certa_model.optional import missing_extra

# ONNX Runtime reports its use to Microsoft unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
try:
    import huggingface_hub
    import onnxruntime
    import tokenizers
except ModuleNotFoundError:
    raise missing_extra("embedding text", "embed") from None

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_DEFAULT_MAX_TOKENS = 512
# Bounds the memory of one run, whose attention takes tokens times length.
_TOKENS_PER_RUN = 4_096


class Model:
    """Follows a folder's sentence-transformers settings, and takes the mean where it has none."""

    def __init__(self, folder: Path, weights: Path) -> None:
        self._session = onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        stated = _settings(folder / "sentence_bert_config.json").get("max_seq_length")
        possible = _settings(folder / "tokenizer_config.json").get("model_max_length")
        max_tokens = stated or min(possible or _DEFAULT_MAX_TOKENS, _DEFAULT_MAX_TOKENS)
        tokenizer = tokenizers.Tokenizer.from_file(folder / "tokenizer.json")
        tokenizer.padding = None
        tokenizer.truncation = tokenizers.Truncation(max_tokens)
        self._tokenizer = tokenizer.compile()
        pooling = _settings(folder / "1_Pooling" / "config.json")
        self._takes_first = pooling.get("pooling_mode_cls_token")
        self._takes_last = pooling.get("pooling_mode_lasttoken")
        self._prompts = _settings(folder / "config_sentence_transformers.json").get("prompts") or {}
        modules = _settings(folder / "modules.json")
        self._normalizes = not modules or any("Normalize" in step["type"] for step in modules)
        self.dimensions: int = self._run([self._tokenizer.encode("a").ids]).shape[1]

    def embed(
        self, texts: Sequence[str], role: Literal["document", "query"] = "document"
    ) -> NDArray[np.float32]:
        prompt = self._prompts.get(role, "")
        encodings = self._tokenizer.encode_batch([prompt + text for text in texts])
        # Texts of one length run together, so no work goes to padding.
        by_length = defaultdict(list)
        for number, encoding in enumerate(encodings):
            by_length[len(encoding)].append(number)
        vectors = np.empty((len(texts), self.dimensions), np.float32)
        for length, numbers in by_length.items():
            step = max(1, _TOKENS_PER_RUN // max(length, 1))
            for start in range(0, len(numbers), step):
                run = numbers[start : start + step]
                vectors[run] = self._run([encodings[number].ids for number in run])
        return vectors

    def _run(self, tokens: list[list[int]]) -> NDArray[np.float32]:
        ids = np.array(tokens, np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        states = self._session.run(None, {name: inputs[name] for name in self._inputs})[0]
        if states.ndim == 3:
            place = 0 if self._takes_first else -1 if self._takes_last else None
            states = states.mean(axis=1) if place is None else states[:, place]
        if self._normalizes:
            states = states / np.linalg.norm(states, axis=1, keepdims=True)
        return np.asarray(states, np.float32)


@lru_cache(maxsize=4)
def load_model(name: str) -> Model:
    """Open a folder, or a model on Hugging Face, which is downloaded once."""
    folder = Path(name) if os.path.isdir(name) else _download(name)
    weights = _find_weights(folder)
    if weights is None:
        raise InvalidArgument(
            f"the model {shown(name)} needs tokenizer.json and one of {', '.join(_WEIGHTS)}; "
            "name an ONNX export of it"
        )
    try:
        return Model(folder, weights)
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise InvalidArgument(f"cannot run the model {shown(name)}: {error}") from None


def _download(name: str) -> Path:
    files = ["*.json", *_WEIGHTS, *(f"{weights}_data" for weights in _WEIGHTS)]
    # The copy on disk comes first: asking the hub would slow every search, and could change the
    # model under vectors that are already stored.
    with suppress(OSError, ValueError):
        folder = Path(
            huggingface_hub.snapshot_download(name, allow_patterns=files, local_files_only=True)
        )
        if _find_weights(folder):
            return folder
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=files))
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0][:300]
        raise InvalidArgument(
            f"the model {shown(name)} is no folder, and Hugging Face did not give it: {reason}"
        ) from None


def _find_weights(folder: Path) -> Path | None:
    if not (folder / "tokenizer.json").is_file():
        return None
    return next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)


def _settings(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
