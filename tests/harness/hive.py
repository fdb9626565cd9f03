"""A Hive metastore from pyspark's jars. It listens on every interface, so run it in a network of its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import servers

SPARK = """
import sys
from pyspark.sql import SparkSession

spark = SparkSession.builder.master("local[1]").enableHiveSupport().config(map={
    "spark.hadoop.hive.metastore.uris": sys.argv[1], "spark.sql.warehouse.dir": sys.argv[2],
    "spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.sql.session.timeZone": "UTC",
    "spark.hadoop.hive.exec.dynamic.partition.mode": "nonstrict",
}).getOrCreate()
for statement in sys.stdin.read().split(";"):
    spark.sql(statement)
"""


@contextmanager
def metastore(project: Path, statements: str) -> Iterator[str]:
    """Gives its URL, once Spark has run the statements in it."""
    tools, port = Path(os.environ["WEIR_TEST_TOOLS"]), servers.free_port()
    settings = {
        "hive.metastore.schema.verification": "false",
        "datanucleus.schema.autoCreateAll": "true",
        "hive.metastore.warehouse.dir": project / "warehouse",
        "javax.jdo.option.ConnectionURL": f"jdbc:derby:{project}/derby;create=true",
    }
    command = [
        "java", "-cp", next(tools.glob("lib/*/site-packages/pyspark/jars")) / "*", "-Dhive.async.log.enabled=false",
        f"-Dderby.stream.error.file={project}/derby.log", "org.apache.hadoop.hive.metastore.HiveMetaStore", "-p", port,
        *(f"--hiveconf={name}={value}" for name, value in settings.items()),
    ]  # fmt: skip
    with servers.daemon(command, project / "log", lambda: servers.accepts(port)):
        python = ["env", f"PATH={tools}/bin:{os.environ['PATH']}", "SPARK_LOCAL_IP=127.0.0.1", "TZ=UTC", "python"]
        servers.run(*python, "-c", SPARK, f"thrift://127.0.0.1:{port}", project / "warehouse", stdin=statements)
        yield f"hive://127.0.0.1:{port}"
