"""`@td.workflow`: a function that wires operators together."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypedDict, TypeVar, Unpack, overload

from tanada.errors import InvalidInput
from tanada.flow.decorated import TRACE, Decorated, check_option_names

if TYPE_CHECKING:
    from tanada.flow.run import Run

P = ParamSpec("P")
R = TypeVar("R")


class WorkflowOptions(TypedDict, total=False):
    name: str
    tags: Mapping[str, Any]
    notes: str
    workers: int | None
    include: Sequence[str]
    progress: bool


class Workflow(Decorated, Generic[P, R]):
    kind = "workflow"  # of its runs. Tanada's own workflows name another, and `include` is then their whole snapshot

    def __init__(self, function: Callable[P, R], **options: Unpack[WorkflowOptions]) -> None:
        super().__init__(function)
        self.settings = _checked(options)

    def __call__(self, /, *positional: P.args, **named: P.kwargs) -> R:
        """In another workflow, its steps join that run. Elsewhere it is an ordinary function and records nothing."""
        if trace := TRACE.get():
            from tanada.flow.checking import inline

            return inline(trace, self, positional, named)  # type: ignore[no-any-return]
        return self.__wrapped__(*positional, **named)  # type: ignore[no-any-return]

    def options(self, **options: Unpack[WorkflowOptions]) -> Self:
        """The same workflow with a `name`, `tags` or `notes` for its runs, a limit of `workers`, or no `progress`."""
        twin = self._copy()
        twin.settings = _checked({**self.settings, **options})
        twin.settings["tags"] = {**self.settings.get("tags", {}), **options.get("tags", {})}
        return twin

    def check(self, /, *positional: Any, **inputs: Any) -> list[str]:
        """Raises `td.CheckFailed` with every mistake, or gives the names of the steps. It writes nothing."""
        from tanada.flow.launch import check

        return check(self, positional, inputs)

    def run(self, /, *positional: Any, **inputs: Any) -> Run[R]:
        """Checks the workflow, runs it and waits. Raises `td.RunFailed` unless it completes."""
        from tanada.flow.launch import launch

        return launch(self, positional, inputs)

    def submit(self, /, *positional: Any, **inputs: Any) -> Run[R]:
        """Checks the workflow and returns at once. The run goes on after this program ends."""
        from tanada.flow.launch import launch

        return launch(self, positional, inputs, wait=False)

    def json_schema(self) -> dict[str, Any]:
        """Describes the inputs."""
        return self.signature.json_schema()


def _checked(options: WorkflowOptions) -> WorkflowOptions:
    check_option_names(options, WorkflowOptions.__annotations__, "A workflow")
    workers = options.get("workers")
    if workers is not None and (type(workers) is not int or workers < 1):
        raise InvalidInput(f"workers must be a whole number of at least 1, not {workers!r}.")
    if not isinstance(options.get("tags", {}), Mapping):
        raise InvalidInput(f'tags must be a dict such as {{"team": "ads"}}, not {options["tags"]!r}.')
    if not isinstance(options.get("name", ""), str) or not isinstance(options.get("notes", ""), str):
        raise InvalidInput("A run's name and notes must be text.")
    include = options.get("include", ())
    return {**options, "include": [include] if isinstance(include, str) else include}


def built_in(kind: str) -> Callable[[Callable[P, R]], Workflow[P, R]]:
    def decorate(function: Callable[P, R]) -> Workflow[P, R]:
        made = Workflow(function)
        made.kind = kind
        return made

    return decorate


@overload
def workflow(function: Callable[P, R], /, **options: Unpack[WorkflowOptions]) -> Workflow[P, R]: ...
@overload
def workflow(**options: Unpack[WorkflowOptions]) -> Callable[[Callable[P, R]], Workflow[P, R]]: ...
def workflow(function: Any = None, /, **options: Unpack[WorkflowOptions]) -> Any:
    """Makes a typed function a workflow. `include` lists patterns of other files for the code snapshot."""
    return (lambda late: Workflow(late, **options)) if function is None else Workflow(function, **options)
