"""Figures 1, 3 and 5 of the LetheViT paper."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.manifold import TSNE
from torch import Tensor

from lethe_ray.data.images import ImageSet
from lethe_ray.explain.probe import patch_scores
from lethe_ray.methods.one_shot.masks import choose_patches, hide_patches
from lethe_ray.models.attention import patch_grid
from lethe_ray.models.classifier import Classifier
from lethe_ray.options import share_of
from lethe_ray.report.pictures import Picture, drawing
from lethe_ray.training.recipe import INFERENCE_BATCH

TSNE_FORGET, TSNE_RETAIN, TSNE_CLASSES = 200, 800, 10


def masked_images(model: Classifier, images: ImageSet, names: Sequence[str], ratios: Sequence[float]) -> Picture:
    inputs, scores = images.inputs(model.input_shape).images, patch_scores(model, images)
    rows = [("whole", inputs)]
    for ratio in ratios:
        patches = choose_patches(scores, share_of(ratio, scores.shape[1]))
        rows.append((f"{100 * ratio:g}%", hide_patches(model, inputs, patches)))
    with _contact_sheet(rows, [names[label] for label in images.labels.tolist()]) as (figure, _):
        return Picture.of(figure)


def attention_maps(models: Sequence[tuple[str, Classifier]], images: ImageSet, names: Sequence[str]) -> Picture:
    """Draw each model's attention over the images. Each map is scaled from 0 to its own highest patch."""
    shape, grid = models[0][1].input_shape, patch_grid(models[0][1])
    inputs = images.inputs(shape).images
    rows = [("image", inputs), *((name, inputs.mean(dim=1, keepdim=True)) for name, _ in models)]
    with _contact_sheet(rows, [names[label] for label in images.labels.tolist()]) as (figure, cells):
        for row, (_, model) in zip(cells[1:], models, strict=True):
            for axes, heat in zip(row, grid.to_pixels(patch_scores(model, images), shape[1:]).cpu(), strict=True):
                axes.imshow(heat[0].numpy(), cmap="inferno", alpha=0.65, vmin=0)
        return Picture.of(figure)


def tsne_sample(forget: ImageSet, retain: ImageSet) -> tuple[ImageSet, ImageSet]:
    """Sample both sets from as many classes as there are colours, taking the commonest of each set in turn."""
    commonest = (Counter(images.labels.tolist()).most_common() for images in (forget, retain))
    in_turn = dict.fromkeys(entry[0] for pair in zip_longest(*commonest) for entry in pair if entry)
    classes = forget.labels.new_tensor(list(in_turn)[:TSNE_CLASSES])
    forget, retain = (images[torch.isin(images.labels, classes)] for images in (forget, retain))
    return forget.sample(TSNE_FORGET), retain.sample(TSNE_RETAIN)


@torch.no_grad()
def embedding(model: Classifier, images: ImageSet) -> NDArray[Any]:
    model.eval()
    batches = (part.inputs(model.input_shape).images for part in images.batches(INFERENCE_BATCH))
    features = torch.cat([model.features(batch).flatten(1) for batch in batches]).double().cpu().numpy()
    if not np.ptp(features, axis=0).any():  # a model that has collapsed
        return np.zeros((len(images), 2))
    tsne = TSNE(perplexity=min(30, max(1, (len(images) - 1) / 3)), init="pca", random_state=0)
    return np.asarray(tsne.fit_transform(features / np.abs(features).max()))


def tsne(models: Sequence[tuple[str, Classifier]], forget: ImageSet, retain: ImageSet, names: Sequence[str]) -> Picture:
    images = forget + retain
    classes, class_indices = np.unique(images.labels.cpu().numpy(), return_inverse=True)
    palette = colormaps["tab10"](np.arange(len(classes)))
    colours, forgotten = palette[class_indices], np.arange(len(images)) < len(forget)
    rows = -(-len(models) // 2)
    with drawing(160 + 440 * rows) as figure:
        panels = figure.subplots(rows, 2, squeeze=False).ravel()
        for axes in panels:
            axes.set_axis_off()
        for axes, (name, model) in zip(panels, models, strict=False):
            points = embedding(model, images)
            axes.scatter(*points[~forgotten].T, c=colours[~forgotten], s=4, alpha=0.45, linewidths=0)
            style: dict[str, Any] = {"s": 14, "marker": "^", "edgecolors": "black", "linewidths": 0.4}
            axes.scatter(*points[forgotten].T, c=colours[forgotten], **style)
            axes.set_title(name[:30], fontsize=9)
        handles = [panels[0].scatter([], [], color=colour, s=20) for colour in palette]
        labels = [names[label][:16] for label in classes]
        figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False, fontsize=7)
        return Picture.of(figure)


@contextmanager
def _contact_sheet(rows: list[tuple[str, Tensor]], titles: list[str]) -> Iterator[tuple[Figure, list[list[Axes]]]]:
    """Draw named rows of images in a grid, and yield the figure and its axes."""
    with drawing(height=50 + len(rows) * min(200, 900 // len(titles))) as figure:
        cells: list[list[Axes]] = figure.subplots(len(rows), len(titles), squeeze=False).tolist()
        for row, (name, images) in zip(cells, rows, strict=True):
            for axes, image in zip(row, images.cpu(), strict=True):
                shown = image.permute(1, 2, 0) if len(image) == 3 else image.mean(dim=0)
                axes.imshow(shown.numpy(), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
                axes.set(xticks=[], yticks=[])
            row[0].set_ylabel(name[:14], fontsize=7)
        for axes, title in zip(cells[0], titles, strict=True):
            axes.set_title(title[: max(4, 84 // len(titles))], fontsize=7)
        yield figure, cells
