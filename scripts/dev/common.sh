# shellcheck shell=bash
# Sourced by the scripts that run qibemu. It exports QIBEMU, which names a binary to use in place of this checkout's.
# That is a release build, unless the script has set profile=dev.
set -euo pipefail
scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
manifest=$scripts/../Cargo.toml
if [ -z "${QIBEMU:-}" ]; then
    cargo build --quiet --locked --profile "${profile:=release}" --manifest-path "$manifest" --package qibemu
    QIBEMU=${CARGO_TARGET_DIR:-$scripts/../target}/${profile/dev/debug}/qibemu
fi
QIBEMU=$(realpath "$QIBEMU")
export QIBEMU
