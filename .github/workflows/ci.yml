name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Permit user namespaces and ptrace, which Ubuntu restricts
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 kernel.yama.ptrace_scope=0
      - run: sudo apt-get update && sudo apt-get install -y redis-server openssh-server mksh toybox busybox prometheus nginx-light
      - run: make lint
      # Stock TVM's server starts its workers in another way on 3.14, and fails differently.
      - run: make test-all MARKS="${{ matrix.python == '3.14' && 'not tvm and not boards' || '' }}"
        env:
          TESTS_MAY_NOT_SKIP: "1"

  floors:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make floors

  mutants:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - run: make mutants

  workflows:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: docker://rhysd/actionlint:1.7.12

  # The same cells as in noxfile.py.
  scenarios:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
        target: [rpcstack, sim, sim-gateway]
        include:
          - { python: "3.12", target: tvm }
          - { python: "3.13", target: rpcstack-tvm }
          - { python: "3.11", target: gateway-tvm }
          - { python: "3.14", target: process-pool }
          - { python: "3.13", target: subprocess }
          - { python: "3.11", target: grpc }
          - { python: "3.12", target: gunicorn }
          - { python: "3.13", target: gunicorn-threads }
          - { python: "3.12", target: celery }
          - { python: "3.13", target: celery-threads }
          - { python: "3.11", target: ray }
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - if: startsWith(matrix.target, 'celery')
        run: sudo apt-get update && sudo apt-get install -y redis-server
      - if: matrix.target == 'ray'
        name: Permit user namespaces, which Ubuntu restricts
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: pipx run nox --session 'cell(${{ matrix.python }}-${{ matrix.target }})'
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: results-${{ matrix.python }}-${{ matrix.target }}
          path: |
            reports/matrix/*/results.json
            reports/matrix/*/junit.xml

  report:
    needs: scenarios
    if: always()
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v7
        with:
          pattern: results-*
          path: reports/matrix
      - run: pipx run nox --session merge
      - run: cat reports/summary.md >> "$GITHUB_STEP_SUMMARY"
        if: always()
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: report
          path: reports/index.html
