import pytest

import dataprep_kit
from support import documents, jsonl, write


@pytest.fixture(scope="session")
def texts():
    return documents(300)


@pytest.fixture(scope="session")
def source(tmp_path_factory, texts):
    return write(tmp_path_factory.mktemp("source") / "in.jsonl", jsonl(texts))


@pytest.fixture(scope="session")
def tokenized(tmp_path_factory, source, small_tokenizer):
    """Makes a new output of tokens, with the given options."""

    def make(**options):
        output = tmp_path_factory.mktemp("tokens") / "out"
        dataprep_kit.tokenize(source, output, tokenizer=small_tokenizer, workers=0, **options)
        return output

    return make


@pytest.fixture(scope="session")
def counted(tmp_path_factory):
    """Opens an index of MDS shards with the given sample counts. The shards do not exist."""

    def make(*counts):
        shards = [
            {"format": "mds", "samples": count, "raw_data": {"basename": f"{n}.mds", "bytes": 1}}
            for n, count in enumerate(counts)
        ]
        index = tmp_path_factory.mktemp("index") / "index.json"
        return dataprep_kit.open_dataset(write(index, jsonl([{"version": 2, "shards": shards}])))

    return make
