"""A bucket as a connection."""

import json
import os

import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
import pytest
from harness import weir
from harness.servers import S3_BUCKET, S3_KEY, S3_SECRET


@pytest.mark.parametrize("split", [False, True])
def test_s3_files_are_tables(tmp_path, split):
    endpoint, prefix = os.environ["WEIR_TEST_S3"], f"{S3_BUCKET}/{tmp_path.name}"
    bucket = pyarrow.fs.S3FileSystem(
        access_key=S3_KEY, secret_key=S3_SECRET, endpoint_override=endpoint, region="us-east-1"
    )
    sales = pa.table({"id": [1, 2, 3], "city": ["New York", "a/b", None]})
    options = {"format": "parquet", "partitioning": ["city"], "partitioning_flavor": "hive", "create_dir": False}
    pyarrow.dataset.write_dataset(
        sales, f"{prefix}/sales", filesystem=bucket, existing_data_behavior="overwrite_or_ignore", **options
    )
    with bucket.open_output_stream(f"{prefix}/names.csv.zst") as file:
        file.write(b"id,name\n1,one\n2,two\n3,three\n")

    login = {"url": f"s3://{prefix}", "endpoint": endpoint, "access_key_id": S3_KEY, "secret_access_key": S3_SECRET}
    connections = {"archive": login, "locked": login | {"secret_access_key": "wrong-secret"}}
    (tmp_path / "connections.json").write_text(json.dumps(connections))
    with weir.serve(tmp_path, split=split) as server:
        joined = server.rest("SELECT name, city FROM archive.sales JOIN archive.names USING (id) ORDER BY id")
        assert joined == [("one", "New York"), ("two", "a/b"), ("three", None)]
        with pytest.raises(RuntimeError, match="connection locked") as refusal:
            server.rest("FROM locked.sales")
        assert "wrong-secret" not in str(refusal.value)
