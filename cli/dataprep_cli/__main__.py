"""`python -m dataprep_cli`."""

from dataprep_cli.main import main

main()
