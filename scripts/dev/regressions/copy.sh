# shellcheck shell=bash
# Sourced: builds the plain kernel, and enters a git repository that holds an unedited copy of its drivers/infiniband.
# shellcheck source=scripts/dev/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

kernel=$("$scripts/dev/build-kernel" plain)
copy=$kernel-infiniband
mkdir -p "$copy"
cd "$copy"
export GIT_AUTHOR_NAME=qibemu GIT_AUTHOR_EMAIL='' GIT_COMMITTER_NAME=qibemu GIT_COMMITTER_EMAIL=''
if [ ! -d .git ] || ! git rev-parse --quiet --verify refs/tags/stock >/dev/null; then
    cp -r "$kernel/source/drivers/infiniband/." .
    git init --quiet
    git add .
    git commit --quiet --message 'The stock kernel'
    git tag stock
fi
git bisect reset >/dev/null 2>&1
git checkout --quiet --force stock

# Both are commands.
# shellcheck disable=SC2034
rebuild=(make -s -C "$kernel" -j"$(nproc)" M="$copy" modules)
# shellcheck disable=SC2034
suite=("$QIBEMU" test --kernel "$kernel" --fail-fast --timeout 45
    --module core/ib_core.ko --module sw/rdmavt/rdmavt.ko)
# A kernel that has no driver gets the carried one.
[ ! -d hw/qib ] || suite+=(--module hw/qib/ib_qib.ko)

edits() {
    grep -v '^#' "$scripts/dev/regressions/edits" | if [ -d hw/qib ]; then cat; else grep -v ' hw/qib/'; fi
}

# Takes a file and a sed script.
apply() {
    sed -i -e "$2" "$1"
    if git diff --quiet; then
        echo "this edit no longer fits $1: $2" >&2
        exit 2
    fi
}
