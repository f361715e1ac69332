"""Serve an embedding model, with concurrent requests joined into batches.

pip install fastapi uvicorn torch transformers
MODEL=sentence-transformers/all-MiniLM-L6-v2 uvicorn --app-dir examples serve:app
"""

import os
from contextlib import asynccontextmanager
from dataclasses import asdict

import torch
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field
from transformers import AutoModel, AutoTokenizer

from dataprep_kit import aio, encode_locked

MAX_LENGTH = 256
TIMEOUT_SECONDS = 30


class Encoder:
    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModel.from_pretrained(name).eval()

    def tokens(self, text: str) -> int:
        return len(encode_locked(self.tokenizer, [text], max_length=MAX_LENGTH)[0])

    @torch.inference_mode()
    def encode(self, texts: list[str]) -> torch.Tensor:
        rows = encode_locked(self.tokenizer, texts, max_length=MAX_LENGTH, padding="longest")
        ids = torch.tensor([row.ids for row in rows])
        mask = torch.tensor([row.attention_mask for row in rows])
        hidden = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((hidden * mask[..., None]).sum(dim=1))


class Request(BaseModel):
    texts: list[str] = Field(max_length=10_000)


@asynccontextmanager
async def lifespan(app: FastAPI):
    encoder = Encoder(os.environ.get("MODEL", "sentence-transformers/all-MiniLM-L6-v2"))
    with aio.dynamically(encoder.encode, cost=encoder.tokens, max_cost=4096) as app.state.encode:
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/embed")
async def embed(request: Request) -> dict[str, list[list[float]]]:
    try:
        vectors = await app.state.encode(request.texts, timeout=TIMEOUT_SECONDS)
    except TimeoutError:
        raise HTTPException(503, "The server is busy. Try again.") from None
    return {"embeddings": [vector.tolist() for vector in vectors]}


@app.get("/stats")
async def stats() -> dict:
    return asdict(app.state.encode.stats)
