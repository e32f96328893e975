import pytest

from goldset.tabular.sources import Upload


@pytest.fixture
def add(team, workspace):
    """Return a function that imports CSV text, or any other source, into `ads`."""

    def import_source(source, *, by=workspace, **options):
        source = Upload("items.csv", source.encode()) if isinstance(source, str) else source
        return by.imports.add("ads", source, **options)

    return import_source


@pytest.fixture
def item(workspace):
    return lambda id: workspace.items.get("ads", id)


@pytest.fixture
def votes(item):
    return lambda id: {vote.annotator: vote.label for vote in item(id).votes}
