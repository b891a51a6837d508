name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, debian: 12 }
          - { runner: ubuntu-24.04, debian: 13 }
          - { runner: ubuntu-24.04-arm, debian: 12 }
    runs-on: ${{ matrix.runner }}
    # Debian has every package that the tests need, under the names that .ci/packages knows.
    container:
      image: debian:${{ matrix.debian }}
      options: --init
    timeout-minutes: 90
    steps:
      - run: apt-get -qq update && apt-get -qq install -y bzip2 ca-certificates git make
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        if: runner.arch == 'X64'
        with:
          init-shell: none
      - run: bash .ci/run
