"""The `Workspace` class, and the functions that open one."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Self, cast

from goldset import settings
from goldset.db.connection import Database
from goldset.db.schema import upgrade_database
from goldset.domain.arguments import validate_arguments
from goldset.services.access import OPERATOR, Actor
lazy from goldset.workspace.accounts import AccountsNamespace, MembersNamespace
lazy from goldset.workspace.agreement import AgreementNamespace
lazy from goldset.workspace.imports import ImportsNamespace
lazy from goldset.workspace.items import AnnotationNamespace, ImagesNamespace, ItemsNamespace
lazy from goldset.workspace.jobs import JobsNamespace
lazy from goldset.workspace.judges import JudgesNamespace
lazy from goldset.workspace.maintenance import MaintenanceNamespace
lazy from goldset.workspace.overlap import DuplicatesNamespace, ScansNamespace
lazy from goldset.workspace.plans import AuditsNamespace, PlansNamespace
lazy from goldset.workspace.policy import PolicyNamespace
lazy from goldset.workspace.projects import ProjectsNamespace
lazy from goldset.workspace.releases import ReleasesNamespace
lazy from goldset.workspace.runs import RunsNamespace


class _LazyNamespace[A]:
    """A descriptor that imports a namespace's class on first use, so that `status` never imports numpy."""

    def __init__(self, load_class: Callable[[], Callable[[Database, Actor], A]]) -> None:
        self._load_class = load_class

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, workspace: Workspace | None, owner: type) -> A:
        namespace_class = self._load_class()
        if workspace is None:
            return cast(A, namespace_class)
        namespace: A = vars(workspace).setdefault(self._name, namespace_class(workspace.database, workspace.actor))
        return namespace


class Workspace:
    """A goldset database, with methods grouped in namespaces, as in `workspace.projects.create("ads")`.

    It has the owner's permissions in every project. Use `acting_as` for one user's permissions.
    """

    projects = _LazyNamespace(lambda: ProjectsNamespace)
    people = _LazyNamespace(lambda: MembersNamespace)
    accounts = _LazyNamespace(lambda: AccountsNamespace)
    desk = _LazyNamespace(lambda: AnnotationNamespace)
    items = _LazyNamespace(lambda: ItemsNamespace)
    imports = _LazyNamespace(lambda: ImportsNamespace)
    policy = _LazyNamespace(lambda: PolicyNamespace)
    images = _LazyNamespace(lambda: ImagesNamespace)
    agreement = _LazyNamespace(lambda: AgreementNamespace)
    releases = _LazyNamespace(lambda: ReleasesNamespace)
    runs = _LazyNamespace(lambda: RunsNamespace)
    plans = _LazyNamespace(lambda: PlansNamespace)
    audits = _LazyNamespace(lambda: AuditsNamespace)
    duplicates = _LazyNamespace(lambda: DuplicatesNamespace)
    scans = _LazyNamespace(lambda: ScansNamespace)
    judges = _LazyNamespace(lambda: JudgesNamespace)
    jobs = _LazyNamespace(lambda: JobsNamespace)
    upkeep = _LazyNamespace(lambda: MaintenanceNamespace)

    def __init__(self, database: Database, actor: Actor = OPERATOR) -> None:
        self.database = database
        self.actor = actor

    @validate_arguments
    def acting_as(self, person: Actor | str | int) -> Workspace:
        """Return a workspace on the same database with one user's permissions. `person` is the user's name."""
        return Workspace(self.database, person if isinstance(person, Actor) else self.accounts.find(person))

    def close(self) -> None:
        """Close the database connections."""
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@validate_arguments
def open_workspace(db: settings.DatabaseLocation | None = None, *, create: bool = True) -> Workspace:
    """Open a database, and upgrade its schema if needed.

    `db` is a path or a URL. The default is GOLDSET_DB, or else ./goldset.db. With `create=False`, a missing database is
    an error.
    """
    database = Database(settings.get_database_location(db), create=create)
    try:
        upgrade_database(database)
    except BaseException:
        database.close()
        raise
    return Workspace(database)


def open_or_reuse_workspace(db: settings.DatabaseLocation | Workspace | None) -> AbstractContextManager[Workspace]:
    """Return a context manager for a function's `db` argument. It closes the workspace only if it opened it."""
    return nullcontext(db) if isinstance(db, Workspace) else open_workspace(db, create=False)
