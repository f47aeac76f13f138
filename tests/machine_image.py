"""A home folder whose shell files do what those of AWS's Deep Learning AMI do.

There is no package mirror in a test, so `sudo` only notes its arguments, and `dpkg-query` knows what it has noted.
"""

MARK = "IMAGE_PROFILE_WAS_READ"
_FILES = {
    "dlami.sh": f"""
export LD_LIBRARY_PATH=/usr/local/cuda/lib:$LD_LIBRARY_PATH PATH=$HOME/image_bin:$PATH {MARK}=1
export AWS_EC2_METADATA_DISABLED=true RAY_USAGE_STATS_ENABLED=0
""",
    # On the image, /etc/profile reads dlami.sh. The rest is Ubuntu's, but for the first line of .bashrc.
    ".profile": ". ~/dlami.sh\n. ~/.bashrc\n",
    ".bashrc": '[ -z "$PS1" ] && source ~/dlami.sh\ncase $- in *i*) ;; *) return;; esac\n',
    "image_bin/cloud-init": "#!/bin/sh\nexit 2\n",  # it has finished with warnings
    "image_bin/sudo": '#!/bin/sh\necho "$*" >> ~/sudo.log\n',
    "image_bin/dpkg-query": '#!/bin/bash\ngrep -qsw -- "${*: -1}" ~/sudo.log && printf installed\n',
}


def make_home(home):
    (home / "image_bin").mkdir(parents=True)
    for name, text in _FILES.items():
        (home / name).write_text(text)
        (home / name).chmod(0o755)
