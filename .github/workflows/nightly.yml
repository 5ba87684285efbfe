name: nightly

on:
  schedule:
    - cron: "23 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nightly:
    runs-on: ubuntu-latest
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # asv builds earlier commits
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Restore the history of the figures
        uses: actions/cache/restore@v4
        with:
          path: .asv/results
          key: asv-${{ github.run_id }}
          restore-keys: asv-
      - name: Give every runner one name, since asv keeps a history per host
        run: sudo hostname github
      - run: make --keep-going nightly NIGHTS=7
      - name: Keep the history
        if: always()
        uses: actions/cache/save@v4
        with:
          path: .asv/results
          key: asv-${{ github.run_id }}
      - name: Keep the report
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: warm-up-report
          path: .asv/html
          include-hidden-files: true

  numba:
    strategy:
      fail-fast: false
      matrix:
        series: [oldest, next]
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test-${{ matrix.series }}-numba
