#!/bin/sh
# Starts your own guest with one qibemu adapter. With `qibemu serve --socket /tmp/node1.sock` running:
#
#     run-guest.sh /tmp/node1.sock -accel kvm -drive file=debian.qcow2,if=virtio -nographic
#
# All after the socket goes to QEMU. QEMU names the program to run, and MEMORY the guest's RAM.
set -eu

qemu=${QEMU:-qemu-system-x86_64}
memory=${MEMORY:-2G}

die() {
    printf '%s: %s\n' "${0##*/}" "$1" >&2
    exit 1
}

[ $# -ge 1 ] || die "usage: ${0##*/} SOCKET [QEMU ARGUMENT]..."
socket=$1
shift

[ -S "$socket" ] || die "nothing is served at $socket; start \`qibemu serve --socket $socket\` first"
version=$("$qemu" -version 2>/dev/null | sed -n 's/^QEMU emulator version \([0-9.]*\).*/\1/p')
[ -n "$version" ] || die "cannot run $qemu; install QEMU 10.1.1 or later, or name it in \$QEMU"
printf '%s\n' 10.1.1 "$version" | sort -C -V ||
    die "$qemu is version $version, and vfio-user needs 10.1.1 or later; name a newer one in \$QEMU"

json_socket=$(printf '%s' "$socket" | sed 's/["\\]/\\&/g')

# The server reaches guest RAM by mapping it, so that must be a shared memfd.
# The adapter sits behind a root port, because the driver crashes on the root bus.
# The hidden ivshmem device makes QEMU refuse to migrate or save the guest, which would lose the adapter.
exec "$qemu" \
    -machine q35,memory-backend=ram -m "$memory" \
    -object "memory-backend-memfd,id=ram,size=$memory,share=on" \
    -device pcie-root-port,id=port1,bus=pcie.0,chassis=200,x-speed=5,x-width=8 \
    -device '{"driver":"vfio-user-pci","bus":"port1","socket":{"type":"unix","path":"'"$json_socket"'"}}' \
    -object memory-backend-ram,id=qibemu-no-migration,size=4K \
    -device ivshmem-plain,memdev=qibemu-no-migration,master=off,bus=pcie.0,addr=0x18.1 \
    "$@"
