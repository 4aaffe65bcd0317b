name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  hunt:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: explore, command: explore --schedules 5000 }
          - { name: explore-gateway, command: explore --schedules 5000 --target sim-gateway }
          - { name: soak-gateway, command: soak --hours 8 --devices 8 --target sim-gateway }
          - { name: soak-sim, command: soak --hours 8 --devices 8 }
          - { name: soak-real, command: soak --hours 0.34 --devices 8 --target rpcstack }
    steps:
      - uses: actions/checkout@v6
      - run: pipx install .
      - run: rpcharness ${{ matrix.command }} --seed ${{ github.run_number }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: ${{ matrix.name }}
          path: reports/
