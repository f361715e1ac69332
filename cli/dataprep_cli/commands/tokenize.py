"""`dataprep tokenize`."""

from dataprep_cli.declaring import Command
from dataprep_cli.summary import report_warnings, show_summary
from dataprep_kit import tokenize

COMMAND = Command(
    tokenize,
    show_summary,
    examples=[
        "dataprep tokenize corpus.jsonl -o out --tokenizer openai-community/gpt2",
        "dataprep tokenize 'crawl/*.gz' -o ids --tokenizer ./model --format parquet --columns id",
        "dataprep tokenize books/ -o books-out --tokenizer ./model --split train=0.99,val=0.01",
    ],
    report=report_warnings,
)
