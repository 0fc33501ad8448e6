#!/busybox sh
# The guest's first process: builds a root from the host's shared folders and enters it.
# If it fails, the kernel panics, QEMU exits and the host prints the console.
set -e
/busybox mkdir /bin /new
/busybox --install -s /bin
export PATH=/bin
for module in /modules/*; do insmod "$module"; done

# A real mount as the root, unlike the initramfs, allows pivot_root and so containers.
mount -t tmpfs -o mode=755 root /new
cd /new
mkdir -p dev etc host lib/modules mnt proc root run sys tmp var/lib var/tmp
chmod 1777 tmp var/tmp
ln -s usr/bin usr/sbin usr/lib64 .
ln -s ../run var/run
ln -s ../usr host/usr
cp /busybox /main.sh host

mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t devtmpfs dev dev
mkdir dev/pts dev/shm
mount -t devpts devpts dev/pts
mount -t tmpfs shm dev/shm
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t debugfs debugfs sys/kernel/debug
mount -t tracefs tracefs sys/kernel/tracing
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
ip link set lo up

while read -r tag options path; do
    mkdir -p "/new$path"
    mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$options" "$tag" "/new$path"
done </shares

exec switch_root /new /host/busybox sh /host/main.sh
