"""The example sweeps that ship with the package."""

from pathlib import Path

from lethe_ray.errors import InputError


def example_files() -> list[Path]:
    packaged = Path(__file__).with_name("example_sweeps")
    return sorted((packaged if packaged.is_dir() else Path(__file__).parents[1] / "sweeps").glob("*.yaml"))


def write_examples(folder: Path) -> list[str]:
    """Never overwrites. Returns a line on each file."""
    lines = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for example in example_files():
            target = folder / example.name
            if target.exists():
                same = target.read_bytes() == example.read_bytes()
                lines.append(f"Kept {target}, which {'is already there' if same else 'differs from the example'}")
            else:
                target.write_bytes(example.read_bytes())
                lines.append(f"Wrote {target}")
    except OSError as error:
        raise InputError(f"cannot write to {folder} ({error.strerror}). Name another folder.") from error
    return lines
