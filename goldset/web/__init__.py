"""The web interface. A view reads a form, calls the workspace, then redirects or renders a template."""
