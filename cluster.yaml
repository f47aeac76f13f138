# A Ray cluster on AWS: a head without GPUs, and from 0 to 8 spot workers with one GPU each.
# The README has the steps. Run `ray up cluster.yaml` from this folder, after making the roles of cluster/roles.yaml.
# Raise the account's spot quota first, as docs/cluster.md says: it is 0 in a new account, and 8 workers need 32 vCPUs.
# It has not been run on real AWS.
cluster_name: lethe-ray
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

# Ray makes a security group that admits ssh and the cluster's own nodes, and nothing else.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # so that `ray down` ends the instances and their disks
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it runs the driver and holds the data, but trains nothing
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: lethe-ray-head}
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: lethe-ray-worker}
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

file_mounts:
  ~/lethe_ray/README.md: README.md
  ~/lethe_ray/pyproject.toml: pyproject.toml
  ~/lethe_ray/lethe_ray: lethe_ray
  ~/lethe_ray/sweeps: sweeps
  ~/lethe_ray/cluster: cluster
rsync_exclude: ["**/__pycache__"]

initialization_commands:
  - bash ~/lethe_ray/cluster/prepare_image.sh

# From here on, this file and cluster/local.yaml are the same.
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
