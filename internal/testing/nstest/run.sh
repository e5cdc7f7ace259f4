#!/bin/sh
# Tests peers behind NATs and proxies. Arguments go to `go test`. The tests make network namespaces
# that have no way out, and change nothing in the machine's own.
set -eu
cd "$(dirname "$0")"

if [ "$(id -u)" != 0 ]; then
	echo "these tests make network namespaces; run them as root" >&2
	exit 1
fi
for tool in ip nft nsenter unshare miniupnpd squid nginx openssl; do
	if ! command -v "$tool" >/dev/null; then
		echo "$tool is missing; apt-get install iproute2 nftables util-linux miniupnpd-nftables squid-openssl nginx openssl" >&2
		exit 1
	fi
done
exec go test -tags netns -count=1 "$@" .
