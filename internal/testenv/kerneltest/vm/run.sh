#!/bin/sh
# Usage: run.sh KERNEL_FOLDER BINARY_FOLDER quick|all
# Boots the kernel with no network device and no disk, and runs init.sh as its first process.
set -eu

case ${3:-} in
quick) limit=10m ;;
all) limit=60m ;;
*) echo "the suite is quick or all, not '${3:-}'" >&2; exit 2 ;;
esac
for tool in qemu-system-x86_64 busybox; do
	command -v $tool >/dev/null || { echo "$tool is missing: apt-get install qemu-system-x86 busybox-static" >&2; exit 1; }
done

here=$(dirname "$0")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir -p "$work/root/bin"
cp "$(command -v busybox)" "$2"/* "$work/root/bin"
cp -r "$1/modules" "$work/root"
cp "$here/init.sh" "$work/root/init"
(cd "$work/root" && find . | busybox cpio -o -H newc -R 0:0 >../initramfs 2>/dev/null)

timeout --foreground $limit qemu-system-x86_64 -accel tcg -m 2048 -nodefaults -nic none -display none -serial stdio -no-reboot \
	-kernel "$1/vmlinuz" -initrd "$work/initramfs" \
	-append "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests init_on_alloc=0 suite=$3" </dev/null | tee "$work/console"
grep -q '^every test passed' "$work/console"
