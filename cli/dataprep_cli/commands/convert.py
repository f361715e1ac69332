"""`dataprep convert`."""

from dataprep_cli.declaring import Command
from dataprep_cli.summary import report_warnings, show_summary
from dataprep_kit import convert

COMMAND = Command(
    convert,
    show_summary,
    examples=[
        "dataprep convert corpus.jsonl -o table",
        "dataprep convert reviews.csv -o good --cast stars=int --where 'stars >= 4' --format hf",
        "dataprep convert corpus.jsonl -o - --columns id,meta.lang --limit 5 --format csv",
    ],
    report=report_warnings,
)
