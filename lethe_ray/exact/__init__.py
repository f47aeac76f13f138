"""Models that forget exactly: a frozen backbone under a ridge head, which is solved from sums over the images."""

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
