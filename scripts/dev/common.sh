# shellcheck shell=bash
# Sourced by the scripts that run qibemu. QIBEMU names a binary to use in place of this checkout's.
set -euo pipefail
scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
if [ -z "${QIBEMU:-}" ]; then
    cargo build --quiet --locked --release --manifest-path "$scripts/../../Cargo.toml" --package qibemu
    QIBEMU=${CARGO_TARGET_DIR:-$scripts/../../target}/release/qibemu
fi
QIBEMU=$(realpath "$QIBEMU")
