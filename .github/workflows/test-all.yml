name: All tests

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-all:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 0 # pip can't install from a shallow clone's git URL.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Allow user namespaces, in which the fault campaign fills a small disk
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install what the tests need, and run make test-all
        run: .ci/run --all
