"""The example sweeps that ship with the package."""

from pathlib import Path

from lethe_ray.errors import InputError


def example_files() -> dict[Path, Path]:
    """By their place in the folder of examples."""
    packaged = Path(__file__).parents[1] / "example_sweeps"
    root = packaged if packaged.is_dir() else Path(__file__).parents[2] / "sweeps"
    found = (
        file for pattern in ("*.yaml", "paper/*.yaml", "own/*.yaml", "own/*.py") for file in sorted(root.glob(pattern))
    )
    return {file.relative_to(root): file for file in found}


def write_examples(folder: Path) -> list[str]:
    """Never overwrites. Returns a line on each file."""
    lines = []
    try:
        for place, example in example_files().items():
            target = folder / place
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists():
                same = target.read_bytes() == example.read_bytes()
                lines.append(f"Kept {target}, which {'is already there' if same else 'differs from the example'}")
            else:
                target.write_bytes(example.read_bytes())
                lines.append(f"Wrote {target}")
    except OSError as error:
        raise InputError(f"cannot write to {folder} ({error.strerror}). Name another folder.") from error
    return lines
