#!/bin/bash
# SRP: node2 serves a file as a SCSI disk, and srp_daemon on node1 finds it on the subnet and logs in.
# With --board qle7342 there is a path from each port to each port, and dm-multipath joins them.
#   qibemu run --nodes 2 --cpus 2 --driver extended --package srptools,dmsetup -- ./srp.sh
# shellcheck source=qemu-configs/storage/scsi.sh
. "$(dirname "$0")/scsi.sh"

paths=$((${#ports[@]} ** 2))

# An IPoIB address ends with the port's GUID.
host_guid() {
    await ping -c 1 -W 1 "$(address 1 "$1")"
    ip neighbour show "$(address 1 "$1")" | awk '{ print substr($5, 37) }' | sed -E 's/(..):(..)/\1\2/g'
}

# srp_daemon looks only at ports that the subnet manager knows to offer devices. The driver tells the manager in a trap,
# and drops one that comes within a second of the last. Setting the node's description sends another.
is_announced() {
    local device=/sys/class/infiniband/qib0 description
    saquery PortInfoRecord $(($(<"$device/ports/$1/lid"))) | grep IsDeviceManagementSupported && return
    description=$(<$device/node_desc)
    printf %s "$description" >$device/node_desc
    false
}

serve() {
    make_backstore
    load ib_srpt
    for port in "${ports[@]}"; do
        guid=$(cut -d : -f 5- "/sys/class/infiniband/qib0/ports/$port/gids/0")
        group=$config/srpt/$guid/$guid
        add_lun "$group"
        for host_port in "${ports[@]}"; do
            acl=$group/acls/$(host_guid "$host_port")
            mkdir -p "$acl/lun_0"
            ln -s "$group/lun/lun_0" "$acl/lun_0/store"
        done
        echo 1 >"$group/enable"
        await is_announced "$port"
    done
}

connect() {
    need srp_daemon srptools
    load sd_mod ib_srp
    echo 'a queue_size=16,max_cmd_per_lun=16' >/tmp/srp_daemon.conf
    for port in "${ports[@]}"; do
        srp_daemon -e -n -o -i qib0 -p "$port" -f /tmp/srp_daemon.conf
    done
    await has_disks $paths
    for path in /sys/class/srp_remote_ports/*; do
        echo 1 >"$path/reconnect_delay"
        # With one path, requests wait until it is back. With more, they fail over.
        if ((paths > 1)); then echo 1; else echo off; fi >"$path/fast_io_fail_tmo"
    done
    if ((paths > 1)); then join_paths; else ln -sf "${disks[0]}" "$remote"; fi
}

join_paths() {
    need dmsetup dmsetup
    load dm_multipath dm_round_robin
    table="multipath 1 queue_if_no_path 0 1 1 round-robin 0 $paths 0 ${disks[*]}"
    dmsetup create store --noudevsync --table "0 $(blockdev --getsz "${disks[0]}") $table"
    dmsetup mknodes store
    ln -sf /dev/mapper/store "$remote"
}

# multipathd would do this by itself.
await_paths() {
    await has_disks $paths
    for disk in "${disks[@]}"; do
        await dd if="$disk" of=/dev/null iflag=direct count=1
        dmsetup message store 0 reinstate_path "$disk"
    done
}

disconnect() {
    ((paths == 1)) || dmsetup remove store --noudevsync
    for path in /sys/class/srp_remote_ports/*; do echo 1 >"$path/delete"; done
    await has_disks 0
    unload ib_srp
}

stop() {
    for group in "$config"/srpt/*/*:*; do
        echo 0 >"$group/enable"
        rm "$group"/acls/*/lun_0/store
        rmdir "$group"/acls/*/lun_0 "$group"/acls/*
        remove_lun "$group"
        rmdir "$group" "${group%/*}"
    done
    rmdir $config/srpt
    remove_backstore
    unload ib_srpt
}

main "$@"
