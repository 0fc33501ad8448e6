# Installs a package into an empty folder, and checks a one-liner's and iosnoop's answers there.
# A bare binary gets a root that holds nothing else but busybox. Needs a mount namespace of its own.
set -eu
root=$(mktemp -d)
truncate -s 64M "$root/disk"
mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 "$root/disk"
mkdir "$root/data"
mount -o loop "$root/disk" "$root/data"
trap 'cd /; umount -q "$root/data" "$root/dev" "$root/proc" "$root/sys" 2>/dev/null || true; rm -rf --one-file-system "$root"' EXIT
cd "$root"

case $1 in
*.tar.gz)
    tar -xzf "$1" --strip-components=1
    tracer=$root/bin/tracer data=$root/data
    [ "$($tracer -qn 'END { n++; }' --user daemon -- id -un)" = daemon ]
    $tracer -qn 'END { n++; }' --user no-such-user -- true 2>&1 | grep -q 'there is no user'
    ;;
*.deb)
    mkdir -p var/lib/dpkg
    dpkg --root="$root" --log=/dev/null --install "$1" >/dev/null
    tracer=$root/usr/bin/tracer data=$root/data
    ;;
*)
    mkdir bin dev proc sys
    cp "$1" /bin/busybox bin
    ln -s busybox bin/dd
    for folder in dev proc sys; do mount --bind /$folder $folder; done
    tracer="chroot $root /bin/tracer" data=/data
    ;;
esac

write="/bin/dd if=/dev/zero of=$data/out bs=64k count=200 oflag=direct status=none"
calls=$($tracer -qn 'syscall::write:entry /pid == $target/ { @ = count(); }' -- $write)
lines=$($tracer iosnoop -- $write | grep -c " write .* 65536 .* dd .*/data/out$" || true)
echo "${1##*/}:" $calls "calls and $lines lines, of 200"
[ $calls = 200 ] && [ "$lines" = 200 ]
