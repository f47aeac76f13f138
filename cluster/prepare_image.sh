#!/usr/bin/env bash
# Makes a node that runs AWS's Deep Learning AMI ready for install.sh. It may be run again.
set -euo pipefail
unset LD_LIBRARY_PATH

# The image puts its own cuDNN on LD_LIBRARY_PATH, which wins over the one that PyTorch brings, and convolutions fail.
# It does so in the login profile, and again in ~/.bashrc for shells that return before that file's end, such as the
# one of `ray exec --tmux`. So we wrap the file instead of adding to it. Ray reads ~/.bashrc before every command.
if ! grep -qsxF '. ~/.bashrc.image' ~/.bashrc; then
    touch ~/.bashrc
    mv ~/.bashrc ~/.bashrc.image
    cat > ~/.bashrc << 'END'
# Written by lethe_ray's cluster/prepare_image.sh.
. ~/.bashrc.image
unset LD_LIBRARY_PATH
# By default an instance role gets one lookup of 1 s, and Ray's autoscaler never looks again after a miss.
export AWS_METADATA_SERVICE_NUM_ATTEMPTS=5 AWS_METADATA_SERVICE_TIMEOUT=5
END
fi

# Triton builds its launchers at run time, with a C compiler and Python.h.
missing=()
for package in build-essential python3-dev python3-venv tmux; do
    [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2> /dev/null) == installed ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

# A machine that has just booted updates itself, and holds apt's locks meanwhile.
cloud-init status --wait || true
apt=(sudo env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get --yes -o DPkg::Lock::Timeout=300)
for _ in {1..10}; do
    "${apt[@]}" update && "${apt[@]}" install "${missing[@]}" && exit 0
    sleep 15
done
echo "error: cannot install ${missing[*]}. The cause is in apt's messages above." >&2
exit 1
