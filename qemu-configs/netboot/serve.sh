#!/bin/bash
# Makes this guest a boot server on ib0. A diskless guest with iPXE gets its address by DHCP, a script by TFTP, and
# Debian's kernel and a small initramfs by HTTP. docs/guide/boot-over-infiniband.md boots one. In this folder:
#   qibemu lab up --socket diskless.sock --package dnsmasq-base,ipxe,linux-image-amd64
#   qibemu lab exec -- ./serve.sh
set -euo pipefail

here=$(dirname "$0") served=/srv/netboot packages=/run/packages
# The lab mounts its own kernel's files over those of Debian's package. A second view of the root has no such mounts.
mountpoint -q $packages || mount --mkdir --bind / $packages
kernels=("$packages"/boot/vmlinuz-*)
if [[ ! -f ${kernels[0]} ]] || ! command -v dnsmasq >/dev/null; then
    echo "${0##*/}: start the lab with --package dnsmasq-base,ipxe,linux-image-amd64" >&2
    exit 1
fi
drivers=$packages/usr/lib/modules/${kernels[0]#*/vmlinuz-}/kernel/drivers
root=$(mktemp -d)

# Copies a module into the initramfs, and lists it after those that it needs.
add_module() {
    local file needed
    file=$(find "$drivers"/{dca,infiniband} -name "$1.ko.xz")
    [[ ! -e $root/${file##*/} ]] || return 0
    for needed in $(modinfo -F depends "$file" | tr , ' '); do add_module "$needed"; done
    cp "$file" "$root"
    echo "${file##*/}" >>"$root/modules"
}

add_module ib_qib
add_module ib_ipoib
ldd /usr/bin/busybox | grep -o '/[^ ]*' | xargs cp --parents --target-directory "$root" /usr/bin/busybox
install "$here/init" "$root"

mkdir -p $served
(cd "$root" && find . | busybox cpio -o -H newc) >$served/initramfs
cp "${kernels[0]}" $served/vmlinuz
cp "$here/boot.ipxe" $served
rm -r "$root"

if ! pgrep -x dnsmasq >/dev/null; then
    busybox httpd -h $served
    dnsmasq --port=0 --interface=ib0 --no-ping --dhcp-range=10.73.22.100,10.73.22.199 --dhcp-leasefile=/run/leases \
        --dhcp-boot=boot.ipxe --enable-tftp --tftp-root=$served --log-facility=/run/dnsmasq.log
fi
echo "serving $served on ib0"
