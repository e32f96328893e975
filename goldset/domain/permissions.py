"""Permissions, and the permissions that each role has."""

from enum import StrEnum

from goldset.domain.enums import Role


class Permission(StrEnum):
    """An action that requires authorization. The values are stored with jobs and their files."""

    # On the server
    PUBLIC = "public"
    SIGNED_IN = "signed_in"
    ADMIN = "admin"
    # In a project
    ENTER = "enter"  # its name, labels, policy and images
    ANNOTATE = "annotate"
    INSPECT = "inspect"  # its counts, agreement and releases
    IMPORT = "import"
    SCORE = "score"
    EXPORT = "export"
    REVIEW = "review"  # its items, annotations, gold labels and holdout
    DECIDE = "decide"
    RELEASE = "release"
    MANAGE = "manage"


SERVER_PERMISSIONS = frozenset({Permission.PUBLIC, Permission.SIGNED_IN, Permission.ADMIN})
DENIED_WHEN_ARCHIVED = frozenset({Permission.ANNOTATE, Permission.IMPORT, Permission.DECIDE, Permission.RELEASE})

ROLE_PERMISSIONS = {
    Role.ANNOTATOR: frozenset({Permission.ENTER, Permission.ANNOTATE}),
    Role.ENGINEER: frozenset(
        {Permission.ENTER, Permission.INSPECT, Permission.IMPORT, Permission.SCORE, Permission.EXPORT}
    ),
    Role.OWNER: frozenset(Permission) - SERVER_PERMISSIONS,
}
