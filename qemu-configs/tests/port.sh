#!/bin/sh
# Prints KTAP, which nests in the report. This test fails, to show how that looks: the adapter has no FDR.

number=0
# Takes a file of the port's, and the text that it must hold.
expect() {
    number=$((number + 1)) found=$(cat "/sys/class/infiniband/qib0/ports/1/$1")
    case $found in
    *"$2"*) echo "ok $number $1 is $2" ;;
    *) printf '# it is %s\nnot ok %s\n' "$found" "$number $1 is $2" ;;
    esac
}

echo 'KTAP version 1'
echo '1..2'
expect state ACTIVE
expect rate FDR
