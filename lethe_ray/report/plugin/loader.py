"""The plugin's entry point. Every TensorBoard in the environment imports this, and would not start if that failed.

So the rest is imported later, where TensorBoard survives an error.
"""

import argparse
import logging
import re

from tensorboard.plugins import base_plugin

logger = logging.getLogger(__name__)


class ParetoLoader(base_plugin.TBLoader):  # type: ignore[misc]
    def fix_flags(self, flags: argparse.Namespace) -> None:
        """Take over the reading of logdirs on S3. This is the only hook that runs before TensorBoard starts to read."""
        if remote := [logdir for logdir in logdirs(flags) if logdir.startswith("s3://")]:
            try:
                from lethe_ray.report.plugin.event_files import read_through_listings

                read_through_listings(remote)
            except Exception:
                logger.exception("TensorBoard keeps its own S3 client, which stops when an event file is deleted.")

    def load(self, context: base_plugin.TBContext) -> base_plugin.TBPlugin:
        from lethe_ray.report.plugin.routes import ParetoPlugin

        return ParetoPlugin(logdirs(context.flags))


def logdirs(flags: argparse.Namespace) -> list[str]:
    """Return the value of `--logdir`, or the paths in `--logdir_spec`, where each may follow a name and a colon."""
    if flags.logdir:
        return [flags.logdir]
    return [re.sub(r"^[^/:]*:(?!//)", "", part) for part in (flags.logdir_spec or "").split(",") if part]
