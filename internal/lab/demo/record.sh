#!/bin/sh
# Runs the demo with the juneau-top in $1, and writes a recording of it to stdout.
set -eu
top=$1
lab=recorded-shop
if "$top" status --lab "$lab" >/dev/null 2>&1; then
	echo "lab $lab is already up, and would be recorded in place of a fresh demo" >&2
	exit 1
fi

"$top" demo --headless --lab "$lab" >&2 &
demo=$!
trap 'kill $demo; wait $demo' EXIT

# Start after the first drop, so that the recording opens with some history.
until "$top" events --lab "$lab" --filter verdict=drop -o json 2>/dev/null | grep -q .; do
	kill -0 $demo
	sleep 0.5
done
"$top" record /dev/stdout --force --lab "$lab" --duration 30s --interval 3s \
	--trace shop/batch,shop/db --trace shop/web,shop/db --trace shop/legacy,any
