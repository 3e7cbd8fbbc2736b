# A GitHub workflow for a Linux tree: it builds the kernel, and runs qibemu's suite on it, split over two runners.
# Each night, both runners search it for races instead.
# Save it as .github/workflows/infiniband.yml, and set the repository's variables QIBEMU_GIT and QIBEMU_COMMIT.
name: InfiniBand
on:
  push:
  pull_request:
  schedule:
    - cron: '17 3 * * *'

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    env:
      QIBEMU_GIT: ${{ vars.QIBEMU_GIT }}
      QIBEMU_COMMIT: ${{ vars.QIBEMU_COMMIT }}
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install -y bc bison ccache flex libelf-dev

      # The binary, and the QEMU and guest tools that it fetches.
      - id: qibemu
        uses: actions/cache@v4
        with:
          key: qibemu-${{ vars.QIBEMU_COMMIT }}
          path: |
            ~/.cargo/bin/qibemu
            ~/.cache/qibemu
      - if: steps.qibemu.outputs.cache-hit != 'true'
        run: cargo install --locked --git "$QIBEMU_GIT" --rev "$QIBEMU_COMMIT" qibemu
      - run: qibemu setup

      - uses: actions/cache@v4
        with:
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
          path: ~/.cache/ccache
      - run: qibemu kconfig >qibemu.config
      - run: echo /usr/lib/ccache >>"$GITHUB_PATH"
      - run: make O=build KCONFIG_ALLCONFIG="$PWD/qibemu.config" allnoconfig && make O=build -s -j"$(nproc)"

      # Add --tests FOLDER to run your own tests in place of the suite.
      - if: github.event_name != 'schedule'
        run: qibemu test --kernel build --shard ${{ matrix.shard }}/${{ strategy.job-total }} --junit results.xml --logs logs
      - if: github.event_name == 'schedule'
        run: qibemu explore --kernel build --time 3600 --junit results.xml --logs logs --found found
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results-${{ matrix.shard }}
          path: |
            results.xml
            logs
            found
