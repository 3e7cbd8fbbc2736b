#!/bin/bash
# Mounts the user's root at $1, ready for its init. What it writes stays in RAM.
set -eu
root=$1 base=/run/qibemu/own disk=$(readlink -e /dev/disk/by-id/virtio-root)
mkdir -p "$root" $base
mount -t tmpfs tmpfs $base
mkdir $base/{disk,files,work}

has_init() {
    mount -o ro "$1" $base/disk 2>/dev/null || return
    [[ -L $base/disk/sbin/init || -x $base/disk/sbin/init ]] || { umount $base/disk && false; }
}
for device in "$disk"{,[0-9]*}; do
    has_init "$device" && break
done || {
    # 125 blames the kernel, and names its option.
    for type in $(blkid -s TYPE -o value "$disk"{,[0-9]*} | grep -xE 'ext4|xfs|btrfs'); do
        grep -qw "$type" /proc/filesystems || { echo "CONFIG_${type^^}_FS" && exit 125; }
    done
    echo "no ext4, XFS, Btrfs or squashfs file system on it has /sbin/init" >&2 && exit 1
}

mount -t overlay -o lowerdir=$base/disk,upperdir=$base/files,workdir=$base/work overlay "$root"
mkdir -p "$root"/{dev,proc,sys,tmp,lib/modules,usr/local/bin,etc/modprobe.d,etc/systemd/system}
mount --rbind /dev "$root/dev"
mount --bind /usr/lib/modules "$root/lib/modules"
cp /usr/local/bin/{on,qibemu-datacheck} "$root/usr/local/bin"
# Its own disks are not there, and a new /tmp would hide a working folder under it.
: >"$root/etc/fstab"
ln -sf /dev/null "$root/etc/systemd/system/tmp.mount"
# Drivers for QEMU's board would slow the boot, and systemd would arm its watchdog.
printf 'blacklist %s\n' ahci button drm evdev i2c_i801 iTCO_wdt lpc_ich pcspkr psmouse qemu_fw_cfg serio_raw \
    >"$root/etc/modprobe.d/qibemu.conf"
rm -f "$root"/etc/{hostname,hosts,resolv.conf}
hostname >"$root/etc/hostname"
