"""Routes a message to the intent whose line in intents.txt is nearest to it, by the cosine of their embeddings.

A line is `name: description`. An intent may have several lines.
"""

import threading
from functools import cache
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
import tokenizers

MODEL = "Xenova/all-MiniLM-L6-v2"


class Router:
    def __init__(self, intents: str) -> None:
        tokenizer = tokenizers.Tokenizer.from_file(huggingface_hub.hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer = tokenizer.compile()  # it keeps the first 128 tokens of a text
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a message is too short to gain from more
        self.model = onnxruntime.InferenceSession(huggingface_hub.hf_hub_download(MODEL, "onnx/model.onnx"), options)
        lines = [line for line in intents.splitlines() if line.strip()]
        self.names = [line.partition(":")[0].strip() for line in lines]
        self.vectors = np.stack([self.embed(line.replace("_", " ")) for line in lines])

    def embed(self, text: str) -> np.ndarray:
        """The mean of its tokens' vectors, with length 1."""
        ids = np.array([self.tokenizer.encode(text, padding=None).ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = self.model.run(None, inputs)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    def nearest(self, message: str) -> str:
        return self.names[np.argmax(self.vectors @ self.embed(message))]


@cache
def load() -> Router:
    """The first call downloads the model, and embeds the lines."""
    return Router(Path(__file__).with_name("intents.txt").read_text(encoding="utf-8"))


LOADING = threading.Lock()


def route(message: str) -> str:
    with LOADING:
        router = load()
    return router.nearest(message)
