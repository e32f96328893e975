"""The `accounts` and `people` namespaces."""

from dataclasses import dataclass
from typing import TypedDict, Unpack

from goldset.domain.arguments import validate_options
from goldset.domain.permissions import Permission
from goldset.services import accounts, authentication, members
from goldset.services.access import OPERATOR, load_project
from goldset.services.status import ProjectStatus, get_status
from goldset.workspace.namespace import Namespace, with_read_transaction, with_write_transaction


class AccountsNamespace(Namespace):
    """User accounts, passwords, sessions and API tokens."""

    find = with_read_transaction(accounts.get_actor)
    list = with_read_transaction(accounts.list_accounts)
    change = with_write_transaction(accounts.update_account)
    set_language = with_write_transaction(accounts.set_language)
    set_preferences = with_write_transaction(accounts.set_preferences)
    server_secret = with_write_transaction(accounts.get_or_create_cookie_secret)
    identify = with_read_transaction(authentication.authenticate_credential)
    start_session = with_write_transaction(authentication.start_session)
    end_session = with_write_transaction(authentication.revoke_session)
    offer_setup = with_write_transaction(authentication.create_setup_secret)
    check_setup = with_read_transaction(authentication.check_setup_secret)
    check_invite = with_read_transaction(authentication.check_invite)
    create_token = with_write_transaction(accounts.create_token)
    list_tokens = with_read_transaction(accounts.list_tokens)
    revoke_token = with_write_transaction(accounts.revoke_token)

    def sign_in(self, name: str, password: str, *, address: str = "") -> str:
        """Verify a password, and return the secret of a new session. `address` is the client's, for rate limiting."""
        self._verify_password(name, password, address, "password")
        with self.database.write() as connection:
            return authentication.start_session(connection, OPERATOR, name)

    def set_up(self, secret: str, name: str, password: str) -> str:
        """Create the first admin with the one-time setup `secret`, and return the secret of a new session."""
        password_hash = authentication.hash_password(password)
        with self.database.write() as connection:
            return authentication.create_first_admin(connection, OPERATOR, secret, name, password_hash)

    def accept_invite(self, secret: str, password: str) -> str:
        """Set a password with an invitation's `secret`, and return the secret of a new session."""
        password_hash = authentication.hash_password(password)
        with self.database.write() as connection:
            return authentication.accept_invite(connection, self.actor, secret, password_hash)

    def change_password(self, current: str, password: str, *, address: str = "") -> str:
        """Change the acting user's password, end their sessions, and return the secret of a new session."""
        password_hash = authentication.hash_password(password)
        self._verify_password(self.actor.name, current, address, "current")
        with self.database.write() as connection:
            return authentication.set_password(connection, self.actor, password_hash)

    def _verify_password(self, name: str, password: str, address: str, field: str) -> None:
        with self.database.write() as connection:
            stored_hash = authentication.record_sign_in_attempt(connection, name, address)
        authentication.verify_password(stored_hash, password, field=field)


class MemberChanges(TypedDict, total=False):
    """The keyword arguments of `people.change`."""

    role: str | None
    active: bool | None
    cap: int | None


@dataclass(frozen=True)
class MemberChangePreview:
    """A project's status before and after a change to a member."""

    before: ProjectStatus
    after: ProjectStatus


class MembersNamespace(Namespace):
    """A project's members."""

    add = with_write_transaction(members.add_member)
    change = with_write_transaction(members.update_member)
    list = with_read_transaction(members.list_members)
    new_link = with_write_transaction(members.create_password_link)

    def preview_change(self, project: str, name: str, **changes: Unpack[MemberChanges]) -> MemberChangePreview:
        """Return the project's status before and after `change` with these arguments, without storing anything."""
        with self.database.write() as connection:
            load_project(connection, self.actor, project, Permission.MANAGE)
            before = get_status(connection, OPERATOR, project)  # an admin may have MANAGE without INSPECT
            members.update_member(
                connection, self.actor, project, name, **validate_options(members.update_member, changes)
            )
            after = get_status(connection, OPERATOR, project)  # the actor may have just transferred their role
            connection.rollback()
        return MemberChangePreview(before, after)


class SingleSignOnNamespace(Namespace):
    """Sessions for users whom an identity provider has authenticated. Only the server uses this."""

    sign_on = with_write_transaction(authentication.sign_in_with_claims)
