#!/bin/sh
# Usage: fetch.sh FOLDER
# Unpacks Debian's kernel, and the modules that the tests need, into FOLDER. It installs nothing.
set -eu

package=$(apt-cache depends linux-image-cloud-amd64 2>/dev/null | sed -n 's/.*Depends: \(linux-image-6\.1\..*\)/\1/p')
if [ -z "$package" ]; then
	echo "apt offers no Linux 6.1 for amd64: use Debian 12, and run apt-get update" >&2
	exit 1
fi

mkdir -p "$(dirname "$1")"
work=$(mktemp -d "$1.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package"
dpkg-deb -x ./*.deb all

mkdir -p kernel/modules
mv all/boot/vmlinuz-* kernel/vmlinuz
# The number is the order of loading.
n=10
for module in veth llc stp bridge udp_tunnel ip6_udp_tunnel vxlan sch_ingress cls_bpf cls_u32; do
	mv "$(find all -name "$module.ko")" "kernel/modules/$n-$module.ko"
	n=$((n + 1))
done
rm -rf "$1"
mv kernel "$1"
