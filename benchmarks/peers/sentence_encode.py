"""sentence-transformers on a JSONL file: one timed run, a search for its best batch, an export."""

import json
import platform
import sys
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

_BLOCKS = {"cpu": 32, "cuda": 4096}
_SIZES = {"cpu": (4, 8, 16, 32), "cuda": (64, 128, 256, 512, 1024, 2048)}
_FILES = {"onnx": "onnx/model_int8.onnx", "openvino": "openvino/openvino_model_int8.xml"}


def load(folder: str, device: str, mode: str) -> SentenceTransformer:
    """`mode` is a back end and a precision, such as "onnx int8"."""
    backend, precision = mode.split()
    settings = {"file_name": _FILES[backend]} if precision == "int8" else {}
    model = SentenceTransformer(folder, device=device, backend=backend, model_kwargs=settings)
    return model.half() if precision == "fp16" else model


def timed(model: SentenceTransformer, texts: list[str], size: int) -> tuple[np.ndarray, float]:
    started = time.perf_counter()
    return model.encode(texts, batch_size=size), time.perf_counter() - started


def encode(texts: list[str], folder: str, device: str, mode: str, size: str, out: str) -> dict:
    model = load(folder, device, mode)
    model.encode(texts[:1])  # as dataprep does when it loads a model
    vectors, seconds = timed(model, texts, int(size))
    Path(out).mkdir()
    np.save(Path(out, "vectors.npy"), vectors)
    return {"timed_seconds": seconds}


def search(texts: list[str], folder: str, device: str, *modes: str) -> dict:
    """The fastest mode at a middling batch size, then the best size for that mode.

    On blocks of neighbours by length, which are padded as they would be in the whole.
    """
    ordered = sorted(texts, key=len)
    block = min(_BLOCKS[device], len(texts) // 32 + 1)
    starts = (len(texts) * eighth // 8 // block * block for eighth in (1, 3, 5, 7))
    blocks = [ordered[start : start + block] for start in starts]
    sizes = [size for size in _SIZES[device] if size < 2 * block] or [block]
    models = {mode: load(folder, device, mode) for mode in modes}

    @cache
    def speed(mode: str, size: int) -> float:
        models[mode].encode(blocks[0][:size])
        return sum(map(len, blocks)) / sum(timed(models[mode], b, size)[1] for b in blocks)

    speeds = {mode: speed(mode, sizes[(len(sizes) - 1) // 2]) for mode in modes}
    mode = max(speeds, key=speeds.__getitem__)
    return {"mode": mode, "batch_size": max(sizes, key=partial(speed, mode)), "speeds": speeds}


def export(texts: list[str], folder: str, device: str, *modes: str) -> dict:
    """Then the search, which saves importing all of this again."""
    import sentence_transformers as library
    from optimum.intel import OVQuantizationConfig

    cpu = Path("/proc/cpuinfo")
    kernels = "avx512_vnni" if cpu.exists() and "vnni" in cpu.read_text() else "avx2"
    kernels = kernels if platform.machine() == "x86_64" else "arm64"
    model = SentenceTransformer(folder, device="cpu", backend="onnx")
    model.transformers_model.save_pretrained(folder)  # it adds the back end's subfolder
    library.export_dynamic_quantized_onnx_model(model, kernels, folder, file_suffix="int8")
    model = SentenceTransformer(folder, device="cpu", backend="openvino")
    model.transformers_model.save_pretrained(folder)
    (calibration := Path(folder, "calibration")).mkdir()
    rows = (json.dumps({"text": text}) + "\n" for text in texts[:64])
    (calibration / "train.jsonl").write_text("".join(rows))
    data = (str(calibration), "default", "train", "text")
    settings = OVQuantizationConfig(num_samples=64)
    library.export_static_quantized_openvino_model(
        model, settings, folder, *data, file_suffix="int8"
    )
    return {"version": library.__version__} | search(texts, folder, device, *modes)


if __name__ == "__main__":
    action, source, *arguments = sys.argv[1:]
    with open(source) as file:
        lines = [json.loads(line)["text"] for line in file]
    run = {"encode": encode, "search": search, "export": export}[action]
    print(json.dumps(run(lines, *arguments)))
