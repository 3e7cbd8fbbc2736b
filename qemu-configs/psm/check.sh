#!/bin/sh
# Two programs swap checked messages of 0 bytes to 16 MiB through the PSM library, with no kernel on the data path.
#   qibemu run --nodes 2 --psm -- ./check.sh
set -eu

on node2 qibemu-psmcheck &
qibemu-psmcheck node2
wait $!
echo 'all holds'
