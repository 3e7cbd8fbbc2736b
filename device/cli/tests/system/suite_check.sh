#!/bin/bash
# Stands in for the `check` of blktests and of xfstests, and uses what they look for.
set -ex
verify() { fio --name=verify --size=1M --rw=randwrite --direct=1 --ioengine=libaio --verify=crc32c "$@"; }

if [[ $FSTYP = nfs ]]; then
    mount -t nfs -o "${TEST_FS_MOUNT_OPTS#-o }" "$TEST_DEV" "$TEST_DIR"
    mount -t nfs -o "${MOUNT_OPTIONS#-o }" "$SCRATCH_DEV" "$SCRATCH_MNT"
    grep "$SCRATCH_MNT nfs4 .*proto=rdma" /etc/mtab
    chmod 777 "$SCRATCH_MNT"
    su fsgqa -c "seq 100000 >$SCRATCH_MNT/file"
    on node2 cat /srv/2/file | cmp - <(seq 100000)
    xfs_io -fc 'pwrite 0 1m' -c fsync "$TEST_DIR/file"
    umount "$TEST_DIR" "$SCRATCH_MNT"
else
    def_traddr=$(sed -n "s/^def_traddr=//p" common/nvme)
    truncate -s "$NVME_IMG_SIZE" /tmp/image
    disk=$(losetup --find --show /tmp/image)
    modprobe -a "nvmet-$NVMET_TRTYPES" "nvme-$NVMET_TRTYPES" rdma_rxe
    (
        cd /sys/kernel/config/nvmet
        mkdir -p subsystems/test/namespaces/1 ports/0
        echo 1 >subsystems/test/attr_allow_any_host
        echo -n "$disk" >subsystems/test/namespaces/1/device_path
        echo 1 >subsystems/test/namespaces/1/enable
        for setting in trtype=rdma adrfam=ipv4 "traddr=$def_traddr" trsvcid=4420; do
            echo "${setting#*=}" >"ports/0/addr_${setting%=*}"
        done
        ln -s "$PWD/subsystems/test" ports/0/subsystems
    )
    nvme connect --transport rdma --traddr "$def_traddr" --trsvcid 4420 --nqn test
    until compgen -G '/dev/disk/by-id/nvme-uuid.*'; do udevadm settle; done
    verify --filename=/dev/nvme0n1
    nvme disconnect --nqn test
    ls /sys/class/net/ib0 /sys/class/infiniband/qib0 >/dev/null
fi
