name: Test
on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version-file: .python-version }
      - uses: actions/cache@v4
        with: { path: ~/.cache/huggingface, key: encoder-weights }
      - run: .ci/run

  # What a user does: install the built wheel, and run the demo away from the checkout.
  install:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.14", "3.15"]
    runs-on: ${{ matrix.os }}
    defaults:
      run: { shell: bash }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "${{ matrix.python }}" }
      - run: pipx run build
      - run: python -m pip install dist/*.whl
      - run: fred demo && test -s fred-demo/report.html
        working-directory: ${{ runner.temp }}
