"""Reads YAML so that an error can name the file, the line and the key."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tanada.errors import InvalidInput

COMMAND_LINE = "On the command line"  # the place of a key whose line is 0
MAX_BYTES = 1_000_000
MAX_VALUES = 100_000  # aliases can multiply a small file
MAX_DEPTH = 50

Keys = tuple[Any, ...]


class YamlFile:
    """`data` is a mapping. Plain scalars stay text, so that 1.10, 007 and `no` are as they were written."""

    def __init__(self, data: dict[str, Any], label: str, folder: Path, lines: dict[Keys, int] | None = None) -> None:
        self.data, self.label, self.folder, self.lines = data, label, folder, lines or {}

    @classmethod
    def read(cls, file: str | Path) -> YamlFile:
        import yaml

        path = Path(file).expanduser()
        try:
            with path.open("rb") as stream:
                content = stream.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise InvalidInput(f"{file} is over {MAX_BYTES // 10**6} MB, too large for a settings file.")
            root = yaml.compose(content, yaml.SafeLoader)
        except OSError as error:
            raise InvalidInput(f"Cannot read {file}: {error.strerror}.") from None
        except yaml.MarkedYAMLError as error:
            line = (error.problem_mark or error.context_mark).line + 1  # type: ignore[union-attr]
            advice = " Indent with spaces." * ("'\\t'" in str(error.problem))
            advice += " It has a no-break space, which must be a plain one." * ("\N{NBSP}".encode() in content)
            raise InvalidInput(f"{file}:{line}: this is not valid YAML: {error.problem}.{advice}") from None
        except yaml.YAMLError:
            raise InvalidInput(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
        except RecursionError:
            raise InvalidInput(f"{file} nests over {MAX_DEPTH} deep.") from None
        if not isinstance(root, yaml.MappingNode):
            raise InvalidInput(f"{file}:1: it must hold `key: value` lines.")
        document = cls({}, str(file), path.absolute().parent)
        document.data = document._plain(root, ())
        return document

    def error(self, keys: Keys, problem: str) -> InvalidInput:
        """At the line of the nearest key that the file has."""
        line = next((self.lines[keys[:size]] for size in range(len(keys), -1, -1) if keys[:size] in self.lines), None)
        place = COMMAND_LINE if line == 0 else f"{self.label}:{line}" if line else self.label
        return InvalidInput(": ".join(filter(None, [place, ".".join(map(str, keys)), problem])))

    def _plain(self, node: Any, keys: Keys) -> Any:
        self.lines.setdefault(keys, node.start_mark.line + 1)
        if len(keys) > MAX_DEPTH or len(self.lines) > MAX_VALUES:
            raise self.error(keys[:1], f"it nests over {MAX_DEPTH} deep or holds over {MAX_VALUES:,} values.")
        if node.id == "scalar":
            return None if node.tag.endswith(":null") else node.value
        if node.id == "sequence":
            return [self._plain(item, (*keys, position)) for position, item in enumerate(node.value)]
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, item in node.value:
            name = key.value if key.id == "scalar" else "?"
            self.lines[*keys, name] = key.start_mark.line + 1
            if name in own or key.id != "scalar":
                raise self.error((*keys, name), "this key is given twice." if name in own else "a key must be text.")
            own[name] = self._plain(item, (*keys, name))
            if key.tag.endswith(":merge"):
                for other in own[name] if isinstance(own[name], list) else [own[name]]:
                    merged = {**other, **merged} if isinstance(other, dict) else merged
                del own[name]
        return merged | own
