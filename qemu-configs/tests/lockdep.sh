#!/bin/sh
# IPoIB changes its mode with lockdep watching. On a kernel without lockdep, such as Debian's, this test skips.
#
# qibemu: allow-warning = enabling connected mode will cause multicast packet drops
set -eu
# shellcheck source=lab/guest/qibemu.sh
. qibemu.sh

[ -e /proc/lockdep_stats ] || skip 'the kernel has no lockdep'
[ -e /sys/class/net/ib0/mode ] || skip 'IPoIB has no connected mode'
echo connected >/sys/class/net/ib0/mode
echo datagram >/sys/class/net/ib0/mode
grep -q 'debug_locks: *1' /proc/lockdep_stats || fail 'lockdep has turned itself off'
