"""Azure's ways, on the Azurite emulator."""

import os
import subprocess
import time
import uuid

import pytest
from delta_tables import UPSERT, as_file, options, query, run

pytestmark = pytest.mark.slow


@pytest.fixture
def container():
    from azure.storage.blob import ContainerClient

    text = os.environ.get("MERGESINK_TEST_AZURE") or pytest.skip("not run: MERGESINK_TEST_AZURE is not set")
    container = ContainerClient.from_connection_string(text, f"test-{uuid.uuid4().hex[:12]}")
    container.create_container()
    container.text, container.flags = text, options({"connection_string": text})
    return container


@pytest.mark.parametrize("flags", [[], ["-o", "use_fabric_endpoint=true"]], ids=["blobs", "as on OneLake"])
def test_a_table_is_read_from_its_checkpoint_and_vacuumed(container, tmp_path, flags):
    url, flags = f"az://{container.container_name}/a b/t", [*container.flags, *flags]
    for number in range(5):
        feed = as_file(tmp_path / "feed.parquet", [{"id": 1, "v": number}])
        run("write", feed, "--to", url, *UPSERT, *flags, "-o", "delta.checkpointInterval=2")
    time.sleep(1)
    run("compact", "--to", url, "--vacuum", "--retain-hours", "0", "--force", *flags)
    assert len(list(container.list_blobs("a b/t/part-"))) == 1
    assert run("read", "--from", url, "--format", "csv", *flags).stdout == "id,v\n1,4\n"


def test_a_watched_blob_is_taken_once_it_has_stopped_growing(container, tmp_path):
    blob = container.get_blob_client("in/a.csv")
    blob.create_append_blob()
    blob.append_block(b"id\n1\n2")
    watch = ["write", f"az://{container.container_name}/in", "--to", tmp_path / "t", "--mode", "append", "--until-idle"]
    stream = subprocess.Popen(
        [os.environ["MERGESINK"], *watch, "--input-option", f"connection_string={container.text}"]
    )
    time.sleep(2)
    blob.append_block(b"0\n")
    assert stream.wait(60) == 0 and query(tmp_path / "t") == [{"id": 1}, {"id": 20}]
    blob.set_blob_metadata({"seen": "yes"})
    run(*watch, "--input-option", f"connection_string={container.text}")
    assert query(tmp_path / "t") == [{"id": 1}, {"id": 20}]
