#!/bin/bash
# iSER, which is iSCSI over RDMA: node2 serves a file as a SCSI disk, and open-iscsi on node1 logs in.
#   qibemu run --nodes 2 --cpus 2 --driver extended --package open-iscsi -- ./iser.sh
# shellcheck source=qemu-configs/storage/scsi.sh
. "$(dirname "$0")/scsi.sh"

name=iqn.2014-08.org.example:store
group=$config/iscsi/$name/tpgt_1
portal=$group/np/$target:3260

serve() {
    make_backstore
    load ib_isert
    add_lun $group
    echo 0 >$group/attrib/authentication
    echo 1 >$group/attrib/generate_node_acls
    echo 0 >$group/attrib/demo_mode_write_protect
    mkdir "$portal"
    echo 1 >"$portal/iser"
    echo 1 >$group/enable
}

node() {
    iscsiadm --mode node --targetname $name --portal "$target" --interface iser "$@"
}

connect() {
    need iscsid open-iscsi
    load sd_mod ib_iser
    echo InitiatorName=iqn.2014-08.org.example:host >/etc/iscsi/initiatorname.iscsi
    printf '%s\n' 'node.session.cmds_max = 16' 'node.session.queue_depth = 8' \
        'node.session.initial_login_retry_max = 1' >/etc/iscsi/iscsid.conf
    start_daemon iscsid --foreground
    await grep ISCSIADM /proc/net/unix
    node --op new
    node --login
    await has_disks 1
    ln -sf "${disks[0]}" "$remote"
}

disconnect() {
    node --logout
    node --op delete
    stop_daemons
    unload ib_iser
}

stop() {
    echo 0 >$group/enable
    rmdir "$portal"
    remove_lun $group
    rmdir $group ${group%/*} $config/iscsi
    remove_backstore
    unload ib_isert
}

main "$@"
