"""What fitting, adding and deleting share: solving the head, and storing it with its sums and its receipt."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from lethe_ray.data.catalog import Catalog
from lethe_ray.deletion.integrity import CHAIN, SIGNATURE, link_name
from lethe_ray.deletion.out_folder import REPORT, RETAINED
from lethe_ray.deletion.paths import checksum_list, shared_folder
from lethe_ray.deletion.signing import signer
from lethe_ray.deletion.sources import path_of, require_local
from lethe_ray.deletion.terms import Terms
from lethe_ray.errors import InputError, counted, some_of
from lethe_ray.exact.folder import ExactFolder, State, home_of
from lethe_ray.exact.model_files import WEIGHTS, ModelFiles
from lethe_ray.exact.private import INDEX, ROWS, SUMS, Index
from lethe_ray.exact.sums import Sums
from lethe_ray.models.spec import LOCAL
from lethe_ray.report.templates import render_template
from lethe_ray.storage import Folder, digest, display_path
from lethe_ray.storage.receipts import (
    EXACT_STATEMENT,
    FORGOTTEN,
    MODEL,
    RECEIPT,
    Exactness,
    ForgottenFile,
    Receipt,
    RetainedSet,
    file_sha256,
    now,
    sha256_of,
)
from lethe_ray.storage.records import PRIVATE
from lethe_ray.training.ridge import Head

logger = logging.getLogger(__name__)


@dataclass
class Change:
    """A model on its way to its next state."""

    before: State | None
    model: ModelFiles
    index: Index
    sums: Sums
    request: str
    """A key that is the same only for the same change of the same model."""
    notes: list[str]
    forgotten: list[ForgottenFile] = field(default_factory=list)
    never_learned: list[str] = field(default_factory=list)
    readmitted: list[str] = field(default_factory=list)
    accuracy: dict[str, float] = field(default_factory=dict)

    @cached_property
    def head(self) -> Head:
        """The head of the sums, which must be complete by now."""
        return self.sums.solve(self.model.design.unit)

    def store(self, staged: Folder, terms: Terms, *, in_place: bool) -> Receipt:
        """Solve the head, and write all but the rows, which are there already."""
        model = self.model.with_head(self.head, self.sums.classes)
        self.index.save(staged / PRIVATE, INDEX)
        (staged / PRIVATE).write(SUMS, self.sums.serialise())
        private = {name: file_sha256(Path(staged.path(f"{PRIVATE}/{name}"))) for name in (INDEX, ROWS, SUMS)}
        files = {f"{MODEL}/{name}": content for name, content in model.files.items()}
        files[RETAINED] = retained_list(self.index)
        hashes = {name: sha256_of(content) for name, content in files.items()}
        receipt = self._receipt(terms, hashes, self._exactness(model, private))
        files[REPORT] = render_template("exact.html.jinja", receipt=receipt)
        receipt = receipt.model_copy(update={"files": hashes | {REPORT: sha256_of(files[REPORT])}})
        files[RECEIPT] = receipt.serialise()
        files |= {SIGNATURE: terms.key.sign(files[RECEIPT])} if terms.key else {}
        if self.before:
            old = Folder(str(self.before.path))
            links = [] if in_place else [f"{CHAIN}/{name}" for name in (old / CHAIN).files()]
            files |= {name: old.read(name) for name in links}
            files[link_name(receipt.previous_receipt or "")] = old.read(RECEIPT)
        for name, content in files.items():
            staged.write(name, content)
        return receipt

    def _exactness(self, model: ModelFiles, private: dict[str, str]) -> Exactness:
        before = self.before
        return Exactness(
            action="unlearn" if self.forgotten else "add" if before else "fit",
            backbone=model.design.backbone,
            backbone_sha256=before.exact.backbone_sha256 if before else model.backbone_sha256(),
            classes=self.sums.classes,
            ridge=self.head.strength,
            added=max(0, len(self.index.images) - (len(before.index.images) if before else 0)),
            readmitted=self.readmitted,
            private=private,
        )

    def _receipt(self, terms: Terms, hashes: dict[str, str], exact: Exactness) -> Receipt:
        before, (_, height, width) = self.before, self.model.design.input_shape
        classes = before.exact.classes if before else exact.classes
        top = shared_folder(one.path for one in (before.index if before else self.index).images)
        return Receipt(
            verdict=FORGOTTEN if self.forgotten else None,
            subject=terms.subject,
            statement=EXACT_STATEMENT,
            created=now(),
            seconds=round(time.monotonic() - terms.began, 1),
            versions={name: version(name) for name in ("lethe-ray", "torch")},
            request=self.request,
            settings=digest(self.model.design.model_dump()),
            assumed={"input": f"squashed to {height}x{width}, bilinear, no crop, rotated as EXIF tags say"},
            weights_before=before.receipt.weights_after if before else {},
            weights_after={WEIGHTS: hashes[f"{MODEL}/{WEIGHTS}"]},
            forgotten=self.forgotten,
            whole_classes=[name for name in classes if name not in self.sums.by_class],
            retained=RetainedSet(count=len(self.index.images), sha256=hashes[RETAINED]),
            never_trained_on=self.never_learned,
            forgotten_earlier=sum(one.trained for one in before.index.deleted) if before else 0,
            previous_receipt=file_sha256(before.path / RECEIPT) if before else None,
            method="exact",
            options={"keeps_features": self.index.keeps_features},
            record="",
            sweep={},
            test_images=[],
            before={},
            after=self.accuracy,
            warnings=[
                *(note.replace(top, "") for note in self.notes),
                *_about_classes(classes, exact.classes),
                *self._about_backbone(),
            ],
            signed_by=signer(terms.key) if terms.key else None,
            exact=exact,
        )

    def _about_backbone(self) -> Iterator[str]:
        design = self.model.design
        if design.function or design.backbone.startswith(LOCAL) or design.checkpoint:
            yield "the backbone's weights are your own. If it learned from an image, no request removes that."


def retained_list(index: Index) -> bytes:
    top = shared_folder(one.path for one in index.images)
    return checksum_list({one.path.removeprefix(top): one.sha256 for one in index.images})


@contextmanager
def opened(model: str) -> Iterator[State]:
    """Lock an exact model's folder, and yield its state."""
    require_local("model", model)
    if (home := home_of(path_of(model.removeprefix(LOCAL)))) is None:
        raise InputError(f"--model {model}: is not a model that `lethe-ray fit` made. Give its OUT/model.")
    with (folder := ExactFolder(home)).locked():
        yield folder.state()


def destination(out: str, before: State | None, catalog: Catalog | None) -> ExactFolder:
    require_local("out", out)
    folder = ExactFolder(path_of(out))
    if not (before and before.path == folder.path):
        is_folder = catalog and catalog.location.is_local and not catalog.manifest
        inputs = [Path(catalog.location.address)] if catalog and is_folder else []
        folder.check_apart(inputs + ([before.path] if before else []))
    return folder


@contextmanager
def staging(change: Change, out: ExactFolder, terms: Terms) -> Iterator[Folder]:
    """Yield the folder for the rows. Then store the change, and say what it did."""
    in_place = change.before is not None and change.before.path == out.path
    with ExitStack() as stack:
        if not in_place:
            stack.enter_context(out.locked())
            out.check_empty(change.request)
        with out.replacing() as staged:
            yield staged
            receipt = change.store(staged, terms, in_place=in_place)
    for note in receipt.warnings:
        logger.warning(f"Note: {note}")
    images = f"{counted(len(change.index.images), 'image')} of {len(change.sums.by_class):,} classes"
    logger.info(f"The model now has {images}.")
    out.log_paths(exported=True)
    logger.info(f"{'Private:':14}{display_path(out.root.path(PRIVATE))} is personal data. Ship only {MODEL}/.")


def _about_classes(before: list[str], after: list[str]) -> Iterator[str]:
    for verb, these, those in (("loses", before, after), ("gains", after, before)):
        if names := sorted(set(these) - set(those)):
            yield (
                f"the model {verb} an output for {some_of(names)}, so the others may have new numbers. "
                "Read their names from its config.json."
            )
