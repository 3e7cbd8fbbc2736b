# shellcheck shell=bash
# What SRP and iSER share: the kernel's SCSI target, and the host's SCSI disks.
# shellcheck source=qemu-configs/storage/common.sh
. "$(dirname "$0")/common.sh"

config=/sys/kernel/config/target
backstore=$config/core/fileio_0/store

make_backstore() {
    # The target keeps its reservations there.
    mkdir -p /var/target /etc/target
    load target_core_file
    make_store
    mkdir -p $backstore
    echo "fd_dev_name=$store,fd_dev_size=$(stat --format %s "$store"),fd_buffered_io=1" >$backstore/control
    echo 1 >$backstore/enable
    echo 7322 >$backstore/wwn/vpd_unit_serial
}

# Takes a portal group.
add_lun() {
    mkdir -p "$1/lun/lun_0"
    ln -s $backstore "$1/lun/lun_0/store"
}

remove_lun() {
    rm "$1/lun/lun_0/store"
    rmdir "$1/lun/lun_0"
}

remove_backstore() {
    rmdir $backstore ${backstore%/*}
}

# Succeeds if there are so many disks, each with its size read.
has_disks() {
    [[ $(cat /sys/block/sd*/size | grep -cvx 0) = "$1" ]]
}
