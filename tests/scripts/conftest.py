import sys
from pathlib import Path

import pytest
from installed import BUILD, output_of

# These tests start servers with the helpers of the end-to-end tests.
sys.path.append(str(Path(__file__).parents[1] / "e2e"))


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """What `cmake --install` leaves, after a move."""
    folder = tmp_path_factory.mktemp("package")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="session")
def weightless_model(tmp_path_factory):
    """For `--load-format dummy`."""
    import tiny_models

    folder = tmp_path_factory.mktemp("model")
    tiny_models.write_config(folder, tiny_models.RECIPES["llama"])
    tiny_models.write_tokenizer(folder)
    return folder
