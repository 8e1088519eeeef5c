import pytest
import vidx


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def create_index(tmp_path):
    """Creates indexes named 0, 1 and so on. A setting's first underscore stands for its dot."""

    def create(backend, *batches, metric="l2", threads=None, **settings):
        dotted_settings = {key.replace("_", ".", 1): value for key, value in settings.items()}
        path = tmp_path / str(len(list(tmp_path.iterdir())))
        index = vidx.create(
            path, backend, {"index.metric": metric, **dotted_settings}, threads=threads
        )
        for rows in batches:
            index.add(rows)
        return index

    return create
