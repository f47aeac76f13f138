"""`lethe-ray unlearn`: reads a request from its flags and files, and carries it out."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lethe_ray.config.matrix import matrix_cells
from lethe_ray.deletion.flags import Flags
from lethe_ray.deletion.out_folder import OutFolder
from lethe_ray.errors import under
from lethe_ray.options import check_paths
from lethe_ray.scenarios.base import InputCache
from lethe_ray.scenarios.deletion.spec import DeletionSpec
from lethe_ray.storage.records import SweepFolder

logger = logging.getLogger(__name__)
NOT_FORGOTTEN_STATUS = 3


def unlearn(arguments: Mapping[str, Any]) -> int:
    """Carry out a request, and return the exit status."""
    flags, dry_run = Flags(arguments), arguments["dry_run"]
    terms = flags.terms()
    search = flags.search()
    terms.check_fits(search)
    out = OutFolder(search.folder)
    with flags.with_source_location(raw := search.without_methods()):
        (cell,) = matrix_cells(raw, {})
        spec = cell.spec
        assert isinstance(spec, DeletionSpec)
        out.check_free(
            Path(given) for given in (spec.data.address, spec.model.folder or spec.model.checkpoint) if given
        )
        inputs = InputCache(download=True, skim=dry_run and not out.search.root.exists(SweepFolder.MANIFEST))
        with under("scenario"):
            check_paths(spec)
            logger.info("Reading the model, the images and the list.")
            scenario = spec.scenario(inputs)
            spec.subjects(inputs)
    from lethe_ray.deletion.request import DeletionRequest  # imports torch

    request = DeletionRequest(search, terms, cell, scenario, inputs)
    if dry_run:
        request.preview(skimmed=inputs.skims(spec.file_count(inputs)))
        return 0
    exported = request.carry_out().receipt is not None
    out.log_paths(exported=exported)
    return 0 if exported else NOT_FORGOTTEN_STATUS if terms.strict else 1
