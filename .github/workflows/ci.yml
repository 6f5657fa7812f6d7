name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      # PyPI's own torch brings several gigabytes of CUDA libraries.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      SEERDB_TEST_DATA: ${{ github.workspace }}/../test-data
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface
          key: models
      - name: Fetch the publishers' samples
        env:
          ARCHIVE: ${{ vars.SEERDB_TEST_DATA_URL }}
        run: |
          : "${ARCHIVE:?Set the repository variable SEERDB_TEST_DATA_URL, as CONTRIBUTING.md says}"
          mkdir -p "$SEERDB_TEST_DATA"
          curl --fail --silent --show-error --location "$ARCHIVE" | tar -xz -C "$SEERDB_TEST_DATA"
      - run: .ci/run
