"""The part of `tokenize` that needs the tokenizer. An up-to-date rerun never imports it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from dataprep_kit.core.errors import DataprepError
from dataprep_kit.core.lazy import pa
from dataprep_kit.core.manifest import Tokens
from dataprep_kit.core.tables.rows import Rows, Transform
from dataprep_kit.executors.worker import StartOver
from dataprep_kit.formats.base import TOKEN_COLUMN
from dataprep_kit.formats.reading.tasks import decoded_size
from dataprep_kit.models.tokens import choice
from dataprep_kit.models.tokens.encoding import EngineMismatch, TokenEncoder
from dataprep_kit.models.tokens.engines import Candidates
from dataprep_kit.models.tokens.files import TokenizerFiles, find_tokenizer
from dataprep_kit.models.tokens.loaded import TokenizerSpec
from dataprep_kit.models.tokens.special_tokens import TokenChoice, find_special_tokens
from dataprep_kit.outputs.workspace import ASSETS
from dataprep_kit.stages.base import Stage
from dataprep_kit.stages.cached_rows import cached
from dataprep_kit.stages.filters.length import NotEmpty
from dataprep_kit.stages.setup import Context, Prepared, Run, Setup
from dataprep_kit.stages.tokens.retype import token_dtype

if TYPE_CHECKING:
    from dataprep_kit.stages.tokens.tokenize import Tokenize


class SetupWithTokenizer(Setup):
    """For a stage whose parameter `tokenizer` names one."""

    def __init__(self, stage: Stage, run: Run, name: str, revision: str | None) -> None:
        super().__init__(stage)
        self._name = name
        self.files: TokenizerFiles = run.once(find_tokenizer, name, revision)
        self.resolved["tokenizer"] = {"name": self.files.name, "digest": self.files.digest}
        self.watched |= self.files.watched
        self.uses_tokenizer(self.files.definition)

    def spec(self, context: Context, parse_special_tokens: bool) -> TokenizerSpec:
        digest = self.files.definition_digest
        path = context.workspace.path(ASSETS, digest)
        return TokenizerSpec(self._name, path, digest, parse_special_tokens)


class TokenizeSetup(SetupWithTokenizer):
    stage: Tokenize

    def __init__(self, stage: Tokenize, run: Run) -> None:
        super().__init__(stage, run, stage.tokenizer, stage.revision)
        self._run = run
        if stage.chat and not run.writer.holds_labels:
            fix = "Give a --format that can, such as parquet."
            raise DataprepError("the output's format cannot hold the labels of chats", fix)
        if stage.preference and not run.writer.holds_preferences:
            fix = "Give a --format that can, such as parquet."
            raise DataprepError("the output's format cannot hold preferences", fix)
        self._chooser: choice.EngineChooser | None = None

    def prepare(self, context: Context) -> Prepared:
        stage, files, executor = self.stage, self.files, context.executor
        # A chat template spells its special tokens, and nothing is added to what it writes.
        rendered = bool(stage.follows)
        spec = self.spec(context, stage.parse_special_tokens or rendered)
        bos = TokenChoice("bos", stage.add_bos, stage.bos_token, files.bos)
        eos = TokenChoice("eos", stage.add_eos, stage.eos_token, files.eos)
        usual = partial(find_special_tokens, spec, bos, eos)
        if rendered:
            bos, eos = replace(bos, add=False), replace(eos, add=False)
        pad = TokenChoice("pad", None, stage.pad_token, files.pad)
        # Every worker is asked, so that they all load the tokenizer at the same time.
        ask = partial(find_special_tokens, spec, bos, eos, pad)
        special = executor.gather([ask] * executor.started)[0]
        usual_ends = None
        if self._run.writer.delimiter_first:
            usual_ends = (special.prefix, special.suffix)
            special = replace(special, prefix=special.prefix or special.suffix, suffix=())
        dtype = token_dtype(self._run.writer, special.vocab_size, stage.dtype)
        tokens = Tokens(
            *(files.name, files.revision, spec.digest, special.vocab_size, dtype),
            *(special.prefix, special.suffix, special.pad),
            chat=stage.chat,
            usual_ends=usual_ends,
            preference=stage.preference,
        )

        engine, memory = self._engine(spec, special.engines, context), executor.memory
        encoder = TokenEncoder(
            spec, engine.name, stage.column, special.prefix, special.suffix, dtype, memory
        )
        steps: list[Transform] = [NotEmpty(stage.column).run_rows, partial(_add_ids, encoder)]
        if rendered:
            from dataprep_kit.stages.tokens.labels import LabelAnswers, Limit
            from dataprep_kit.stages.tokens.sides import TokenizeSides

            limit = Limit(stage.max_length, stage.overlong == "drop")
            if stage.chat:
                steps.append(LabelAnswers(spec, stage.column, limit, memory, usual).run_rows)
            else:
                steps[1] = TokenizeSides(encoder, tokens.id_columns, limit, usual).run_rows
        elif context.preview and not context.preview.token_counts:
            steps[1] = _add_null_ids
        self._engine_name = engine.name
        return Prepared(
            _InTurn(steps),
            tokens=tokens,
            costly=True,
            # No checkpoint is shared between engines, so distrusting one discards all its work.
            also_depends_on=(engine.name, engine.version),
            libraries=("tokenizers",),
            notes={"engine": engine.name, "engine_reason": engine.reason},
        )

    def _engine(self, spec: TokenizerSpec, fast: Candidates, context: Context) -> choice.Choice:
        self._chooser = self._chooser or choice.EngineChooser(spec)
        preview = context.preview
        counts_fast = (
            preview and preview.fast_engine and (preview.token_counts or self.stage.follows)
        )
        if self.stage.engine == "reference" or (self._run.checked and not counts_fast):
            return choice.reference("asked for with --engine")
        size = choice.BESIDE_OTHER_WORK if preview else sum(map(decoded_size, self._run.sources))
        return self._chooser.choose(fast, context.executor, size)

    def start_over(self, reason: StartOver) -> bool:
        if not isinstance(reason, EngineMismatch) or self._chooser is None:
            return False
        if reason.args[0] != self._engine_name:  # another stage's tokenizer had it
            return False
        self._chooser.distrust(*reason.args)
        return True


@dataclass(frozen=True)
class _InTurn:
    steps: Sequence[Transform]

    def __call__(self, rows: Rows) -> Rows:
        for step in self.steps:
            rows = step(rows) if len(rows) else rows
        return rows


def _add_ids(encoder: TokenEncoder, rows: Rows) -> Rows:
    def encoded(new: Rows) -> pa.Table:
        return encoder.add_ids(new).table.select([TOKEN_COLUMN])

    shaping = (encoder.tokenizer.digest, encoder.prefix, encoder.suffix, encoder.dtype)
    return rows.with_column(TOKEN_COLUMN, cached(encoded, rows, encoder.column, shaping)[0])


def _add_null_ids(rows: Rows) -> Rows:
    return rows.with_column(TOKEN_COLUMN, pa.nulls(len(rows)))
