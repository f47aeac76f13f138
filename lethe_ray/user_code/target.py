"""A user's class or function, named as `my_module:name` or given as the object itself."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lethe_ray.errors import BadValue, suggest
from lethe_ray.user_code.modules import Role, UserCode
from lethe_ray.user_code.notebook import module_text

TARGET = re.compile(r"(?P<module>(?!\d)\w+(\.(?!\d)\w+)*):(?P<name>\w+)")
_FORMS: dict[Role, str] = {
    "method": "MyMethod, for a class",
    "metric": "my_function, for a function",
    "model": "my_function, for a function",
}


@dataclass(frozen=True)
class Target:
    """The name and the code of a user's class or function. It can be sent to a worker that lacks their files."""

    name: str
    code: UserCode

    @classmethod
    def find(cls, given: Any, folders: Sequence[Path], role: Role) -> Self:
        """Import `given` from these folders, or from wherever Python finds it. Raise `BadValue` if that fails."""
        if callable(given):
            given = f"{getattr(given, '__module__', '')}:{getattr(given, '__qualname__', '')}"
            if ".<" in given or given.endswith(">"):
                raise BadValue((), f"{given} has no name of its own. Define it at the top level of a cell or a file.")
        parts = TARGET.fullmatch(given) if isinstance(given, str) else None
        if parts is None or parts["module"].partition(".")[0] == "lethe_ray":
            raise BadValue((), f"write your own {role} as my_module:{_FORMS[role]} in the file my_module.py.")
        module, name = parts["module"], parts["name"]
        if module == "__main__":
            module = f"notebook_{name.lower()}"
            code = UserCode.of_text(module, module_text(name), Path.cwd(), role)
        else:
            code = UserCode.find(module, folders, role)
        with code.wrap_errors(f"{given} cannot be imported"):
            defined = vars(code.import_module(module))
        if name not in defined:
            own = [key for key, value in defined.items() if getattr(value, "__module__", "") in code.sources]
            raise BadValue((), f"{module} has no {name}. {suggest(name, own) if own else 'Define it there.'}")
        return cls(f"{module}:{name}", code)

    def load(self) -> Any:
        module, _, name = self.name.partition(":")
        return getattr(self.code.import_module(module), name)
