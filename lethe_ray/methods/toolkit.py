"""Everything that methods use and that imports torch. Built-in methods import it through `lazy`."""

from lethe_ray.data.images import Batch, ImageBatch, ImageSet, crop_and_flip, to_input
from lethe_ray.data.mixture import Mixture
from lethe_ray.methods.one_shot.context import OneShotContext
from lethe_ray.models.annealing import AnnealedMixture, Annealing
from lethe_ray.models.attention import PatchGrid, checked_patch_grid, outputs_and_patch_scores, patch_grid
from lethe_ray.models.classifier import Classifier
from lethe_ray.models.cvae import ConditionalVAE
from lethe_ray.models.gmm import GridMixture, grid_of
from lethe_ray.models.layers import blocks, freeze_statistics, last_blocks, weight_layers
from lethe_ray.models.networks import build_network, initialise
from lethe_ray.training.context import Context
from lethe_ray.training.fisher import Penalty, fisher_diagonal
from lethe_ray.training.gradients import batch_gradients, flat, margin_slope, mean_gradient, shaped_like
from lethe_ray.training.leave_out import ease_levels
from lethe_ray.training.loop import (
    ByEpoch,
    ImageLoss,
    Shuffled,
    accuracy,
    cross_entropy,
    endless_batches,
    fit,
    fit_images,
    outputs,
    predict,
)
from lethe_ray.training.losses import distillation, margins, with_margins
from lethe_ray.training.neediest import Neediest
from lethe_ray.training.optimizers import clip_each_step, fused_optimizer
