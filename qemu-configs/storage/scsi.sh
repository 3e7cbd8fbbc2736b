# shellcheck shell=bash
# What SRP and iSER share: the kernel's SCSI target, and the host's SCSI disks.
# shellcheck source=qemu-configs/storage/common.sh
. "$(dirname "$0")/common.sh"

config=/sys/kernel/config/target
backstore=$config/core/fileio_0/store
serial=example-store

make_backstore() {
    # The target keeps its reservations there.
    mkdir -p /var/target /etc/target
    load target_core_file
    make_store
    mkdir -p $backstore
    echo "fd_dev_name=$store,fd_dev_size=$size,fd_buffered_io=1" >$backstore/control
    echo 1 >$backstore/enable
    echo $serial >$backstore/wwn/vpd_unit_serial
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

# Puts in $disks those of the host's disks that lead to the store, and succeeds if there are so many.
has_disks() {
    disks=()
    for disk in /sys/block/sd*; do
        if grep -qs $serial "$disk/device/vpd_pg80"; then disks+=("/dev/${disk##*/}"); fi
    done
    ((${#disks[@]} == $1))
}
