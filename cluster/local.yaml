# A Ray cluster on machines that you already have. Each needs ssh, rsync, and one version of Python from 3.11 with venv.
# One with a GPU also needs a C compiler and Python.h, with which Triton compiles models.
# Put in their addresses and your login, and set both worker counts. Then, from the folder that holds pyproject.toml:
#
#   ray up cluster/local.yaml
#
# docs/cluster.md has the rest. Ray's traffic is not encrypted, so keep the machines on a private network.
cluster_name: lethe-ray-local
auth_mode: token
provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11]
auth:
  ssh_user: you
  ssh_private_key: ~/.ssh/id_ed25519
min_workers: 1
max_workers: 1

file_mounts:
  ~/lethe_ray/README.md: README.md
  ~/lethe_ray/pyproject.toml: pyproject.toml
  ~/lethe_ray/lethe_ray: lethe_ray
  ~/lethe_ray/sweeps: sweeps
  ~/lethe_ray/cluster: cluster
rsync_exclude: ["**/__pycache__"]

# From here on, this file and cluster.yaml are the same. `ray stop` ends every Ray process of this user on the machine.
setup_commands:
  - bash ~/lethe_ray/cluster/install.sh '[aws,transformers]'
head_setup_commands: [] # Ray's default on AWS would install an unpinned boto3
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  # Autoscaler v1. With v2, no worker of the local provider ever joins, so it cannot be tested without a cloud.
  - >-
    ulimit -n 65536; RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --include-dashboard=false
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
