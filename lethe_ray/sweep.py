"""Makes `python -m lethe_ray.sweep FILE` do the same as `lethe-ray sweep FILE`."""

import sys

from lethe_ray.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
