"""The part of `tokenize` that needs the tokenizer, and so is skipped by an up-to-date rerun."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from dataprep_kit.commands.arranging import token_dtype
from dataprep_kit.formats.base import TOKEN_COLUMN
from dataprep_kit.jobs.request import Identity, JobMaker
from dataprep_kit.output.manifest import Tokens
from dataprep_kit.output.workspace import ASSETS
from dataprep_kit.stages.tokenize import EngineMismatch, Tokenize
from dataprep_kit.tokens import choice
from dataprep_kit.tokens.files import find_tokenizer
from dataprep_kit.tokens.framing import End, frame
from dataprep_kit.tokens.loaded import TokenizerSpec

if TYPE_CHECKING:
    from dataprep_kit.commands.building import Pipeline
    from dataprep_kit.commands.tokenize import TokenizeOptions
    from dataprep_kit.jobs.executor import Executor
    from dataprep_kit.jobs.job import Job
    from dataprep_kit.jobs.worker import StartOver
    from dataprep_kit.output.workspace import Workspace


class TokenizeJobMaker(JobMaker):
    def __init__(self, options: TokenizeOptions, pipeline: Pipeline) -> None:
        self._options = options
        self._pipeline = pipeline
        self._files = find_tokenizer(str(options.tokenizer), options.revision)
        self._chooser: choice.EngineChooser | None = None

    def identify(self) -> Identity:
        files = self._files
        return Identity(
            options={"tokenizer": {"name": files.name, "digest": files.digest}},
            watched=files.watched,
            assets={files.definition_digest: files.definition},
        )

    def job(self, options: Mapping[str, Any], executor: Executor, workspace: Workspace) -> Job:
        given, files, digest = self._options, self._files, self._files.definition_digest
        path = workspace.path(ASSETS, digest)
        spec = TokenizerSpec(str(given.tokenizer), path, digest, given.parse_special_tokens)
        bos = End("bos", given.add_bos, given.bos_token, files.bos)
        eos = End("eos", given.add_eos, given.eos_token, files.eos)
        pad = End("pad", None, given.pad_token, files.pad)
        # Every worker is asked, so that they all load the tokenizer at the same time.
        ends = executor.gather([partial(frame, spec, bos, eos, pad)] * executor.started)[0]
        if self._pipeline.writer_class.delimiter_first:
            ends = replace(ends, prefix=ends.prefix or ends.suffix, suffix=())
        dtype = token_dtype(self._pipeline.writer_class, ends.vocab_size, given.dtype)
        self._chooser = self._chooser or choice.EngineChooser(spec)
        if given.engine == "reference":
            engine = choice.reference("asked for with --engine")
        else:
            engine = self._chooser.choose(ends.engines, executor)
        memory = self._pipeline.request.resources.memory // executor.workers
        column = self._pipeline.text_column
        stage = Tokenize(spec, engine.name, column, ends.prefix, ends.suffix, dtype, memory)
        shape = (ends.vocab_size, dtype, ends.prefix, ends.suffix, ends.pad)
        tokens = Tokens(files.name, files.revision, digest, *shape)
        # No receipt is shared between engines, so distrusting one discards all its work.
        distinct = (engine.name, engine.version)
        job = self._pipeline.job(
            options, [stage], [TOKEN_COLUMN], ["tokenizers"], distinct, tokens=tokens
        )
        notes = {"engine": engine.name, "engine_reason": engine.reason}
        return replace(job, notes=notes)

    def start_over(self, reason: StartOver) -> None:
        assert isinstance(reason, EngineMismatch) and self._chooser
        self._chooser.distrust(*reason.args)
