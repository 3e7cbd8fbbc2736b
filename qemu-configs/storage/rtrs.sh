#!/bin/bash
# RNBD over RTRS: node2 serves a loop device, and node1 maps it. Debian's kernels lack both, so build one with the
# options of `qibemu kconfig --storage`.
#   qibemu run --nodes 2 --cpus 2 --driver extended --kernel "$KERNEL" -- ./rtrs.sh
# shellcheck source=qemu-configs/storage/common.sh
. "$(dirname "$0")/common.sh"

mapping='/sys/class/rnbd-client/ctl/devices/!dev!store@store'

serve() {
    load loop rtrs_core
    # A session registers memory for each request that it may have in flight.
    modprobe rtrs_server sess_queue_depth=16
    load rnbd_server
    make_store
    ln -sf "$(losetup --find --show "$store")" /dev/store
}

connect() {
    load rnbd_client
    echo "sessname=store path=ip:$target device_path=/dev/store" >/sys/class/rnbd-client/ctl/map_device
    # On a preemptible kernel, the default policy fails requests though the path is up.
    echo round-robin >/sys/class/rtrs-client/store/mpath_policy
    ln -sf "/dev/$(basename "$(realpath $mapping)")" "$remote"
}

# RNBD fails requests while it has no path, and leaves it to the program to try again.
until_no_io_error() {
    until "$@"; do
        (($? == 3)) || return 1
        sleep 0.5
    done
}

check() {
    until_no_io_error pattern write "$remote" "$1"
    until_no_io_error pattern compare "$remote" "$1"
}

disconnect() {
    echo normal >$mapping/rnbd/unmap_device
    unload rnbd_client
}

stop() {
    unload rnbd_server
    losetup --detach "$(realpath /dev/store)"
    rm /dev/store
}

main "$@"
