# Copy to .github/workflows/data.yml. A failed check fails the job, and is shown on its file and
# line in the pull request.
name: data

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install dataprep
        # In another repository, give dataprep's path or git URL in place of the dot.
        run: pip install .
      - name: Keep the outputs, so that only changed data is processed
        uses: actions/cache@v4
        with:
          path: build/ci-gate
          key: data-${{ github.sha }}
          restore-keys: data-
      - name: Check the data, build the tokens, and check those
        run: dataprep run configs/ci-gate.yaml --overwrite
      - name: Keep the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: data-reports
          path: build/reports
