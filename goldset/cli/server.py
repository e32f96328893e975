"""The `serve` and `demo` commands."""

import socket
import sys
from pathlib import Path
lazy import tempfile
lazy import threading
lazy import webbrowser

import click

from goldset import settings
from goldset.cli.base import App
lazy from goldset import server
lazy from goldset.web.app import enable_demo_sign_in
lazy from goldset.workspace.demo import populate_demo
lazy from goldset.workspace.root import open_workspace

host_option = click.option(
    "--host", default=settings.DEFAULT_HOST, show_default=True, help="Use 0.0.0.0 to accept remote connections."
)


@click.command()
@host_option
@click.option("--port", type=click.IntRange(0, 65535), default=settings.DEFAULT_PORT, show_default=True)
@click.pass_obj
def serve(app: App, host: str, port: int) -> None:
    """Serve the pages and the JSON API.

    GOLDSET_URL is the address that colleagues use: it sets invite links and the allowed host.
    """
    public_url, workspace = settings.get_public_url(), app.open_workspace(create=True)
    bound_server = server.bind_server(workspace, host, port, public_url=public_url)

    def print_address() -> None:
        app.print_lines(f"goldset is at {bound_server.url} (Ctrl-C stops it).")
        if bound_server.app.config["PUBLIC_URL"] and not public_url:
            app.print_lines("If colleagues use another address for this machine, set GOLDSET_URL to it.")
        if secret := workspace.accounts.offer_setup():
            app.print_lines(f"Open this one-time link to make the first admin: {bound_server.url}/setup/{secret}")

    server.run_server(bound_server, print_address)


@click.command()
@host_option
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8000, or any free one if that is taken.")
@click.option(
    "--open/--no-open", "should_open", default=None, help="Open it in a browser. Default: when run in a terminal."
)
@click.pass_obj
def demo(app: App, host: str, port: int | None, should_open: bool | None) -> None:
    """Start a temporary ad-review project, and open it signed in.

    Its items and labels are model-made. It never uses your database, and its data is deleted when it stops.
    """
    with (
        tempfile.TemporaryDirectory(prefix="goldset-demo-") as directory,
        open_workspace(Path(directory, "demo.db")) as workspace,
    ):
        bound_server = server.bind_server(workspace, host, _choose_demo_port(host) if port is None else port)
        populate_demo(workspace)
        enable_demo_sign_in(bound_server.app)

        def print_address() -> None:
            app.print_lines(f"The demo is at {bound_server.url} (Ctrl-C stops it and deletes its data).")
            app.print_lines("Its items, labels and runs are model-made.")
            if sys.stdout.isatty() if should_open is None else should_open:
                threading.Thread(target=webbrowser.open, args=[bound_server.url], daemon=True).start()

        server.run_server(bound_server, print_address)


def _choose_demo_port(host: str) -> int:
    """Return the default port if it is free on `host`, and otherwise 0, which selects any free port."""
    try:
        with socket.create_server((host, settings.DEFAULT_PORT)):
            return settings.DEFAULT_PORT
    except OSError:
        return 0


COMMANDS = [serve, demo]
