#!/bin/sh
# The first process of a test node, in new namespaces: node.sh NAME FOLDER CHECKOUT PYTHON LIBRARIES
# The node keeps the system and the installed libraries. It sees neither the checkout nor another node's files.
set -eu
hostname "$1"
mount -t tmpfs none /mnt
mkdir /mnt/node /mnt/libraries
mount --bind "$2" /mnt/node
mount --bind "$5" /mnt/libraries
cd /mnt/node
for folder in "$3" /tmp /run /dev/shm; do mount -t tmpfs none "$folder"; done
mkdir /run/sshd
sed 's|^root:.*|root:x:0:0::/mnt/node/home:/bin/bash|' /etc/passwd > passwd
mount --bind passwd /etc/passwd

# There is no package index here, so install.sh finds a venv that already reaches the libraries.
venv=/mnt/node/home/lethe_ray_venv
"$4" -m venv --without-pip $venv
echo /mnt/libraries > "$(echo $venv/lib/python3*/site-packages)/libraries.pth"
printf '#!%s\nfrom ray.scripts.scripts import main\nmain()\n' $venv/bin/python > $venv/bin/ray
chmod +x $venv/bin/ray
echo 'export PIP_NO_INDEX=1 PIP_NO_DEPS=1 PIP_IGNORE_INSTALLED=1 PIP_NO_BUILD_ISOLATION=0' >> home/.bashrc

/usr/sbin/sshd -D -e -f /dev/null -h /mnt/node/key -o AuthorizedKeysFile=/mnt/node/key.pub -o StrictModes=no &
wait
