"""TPC-H, split over Postgres, MariaDB and Parquet, and DuckDB over the same sources."""

import json
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
import duckdb_extensions

from .servers import run

# Where each table lives.
FEDERATED = {
    **dict.fromkeys(["orders", "lineitem"], "sales"),
    **dict.fromkeys(["customer", "supplier", "nation", "region"], "crm"),
    **dict.fromkeys(["part", "partsupp"], "lake"),
}
PARQUET = dict.fromkeys(FEDERATED, "lake")

POSTGRES_KEYS = """
    ALTER TABLE orders ADD PRIMARY KEY (o_orderkey);
    ALTER TABLE lineitem ADD PRIMARY KEY (l_orderkey, l_linenumber);
    CREATE INDEX ON orders (o_custkey); CREATE INDEX ON orders (o_orderdate);
    CREATE INDEX ON lineitem (l_partkey); CREATE INDEX ON lineitem (l_suppkey);
    VACUUM (FREEZE, ANALYZE);
"""
MARIADB_TABLES = """
    CREATE TABLE customer (c_custkey BIGINT PRIMARY KEY, c_name VARCHAR(25), c_address VARCHAR(40), c_nationkey BIGINT,
        c_phone VARCHAR(15), c_acctbal DECIMAL(15,2), c_mktsegment VARCHAR(10), c_comment VARCHAR(117),
        INDEX (c_nationkey));
    CREATE TABLE supplier (s_suppkey BIGINT PRIMARY KEY, s_name VARCHAR(25), s_address VARCHAR(40), s_nationkey BIGINT,
        s_phone VARCHAR(15), s_acctbal DECIMAL(15,2), s_comment VARCHAR(101));
    CREATE TABLE nation (n_nationkey BIGINT PRIMARY KEY, n_name VARCHAR(25), n_regionkey BIGINT,
        n_comment VARCHAR(152));
    CREATE TABLE region (r_regionkey BIGINT PRIMARY KEY, r_name VARCHAR(25), r_comment VARCHAR(152));
"""


@dataclass
class Tpch:
    """`project` is a Weir project. The URLs name servers, without a database."""

    project: Path
    postgres: str
    mariadb: str
    scale: float

    @property
    def sales_url(self) -> str:
        return f"{self.postgres}/tpch?sslmode=disable"

    def mariadb_sql(self, sql: str) -> None:
        url = urlsplit(self.mariadb)
        login = [f"--host={url.hostname}", f"--port={url.port}", f"--user={url.username}", f"--password={url.password}"]
        run("mariadb", "--no-defaults", *login, stdin=sql)

    def prepare(self) -> None:
        """Generates and loads the data, unless the project already has it."""
        connections = self.project / "connections.json"
        if not connections.exists():
            self.load()
        crm = f"{self.mariadb}/tpch?ssl-mode=disabled"
        connections.write_text(json.dumps({"sales": self.sales_url, "crm": crm, "lake": "file://data"}))

    def load(self) -> None:
        run("tpchgen-cli", "parquet", "-s", self.scale, "--output-dir", self.project / "data")
        run("psql", f"{self.postgres}/postgres", "-c", "DROP DATABASE IF EXISTS tpch", "-c", "CREATE DATABASE tpch")
        self.mariadb_sql(f"CREATE OR REPLACE DATABASE tpch; USE tpch; {MARIADB_TABLES}")
        with self.duckdb() as duck:
            for table, source in FEDERATED.items():
                if source == "sales":
                    duck.execute(f"CREATE TABLE sales.{table} AS FROM lake.{table}")
                elif source == "crm":
                    duck.execute(f"INSERT INTO crm.{table} FROM lake.{table}")
        run("psql", "-v", "ON_ERROR_STOP=1", self.sales_url, stdin=POSTGRES_KEYS)
        self.mariadb_sql("USE tpch; ANALYZE TABLE customer, supplier, nation, region")

    def duckdb(self) -> duckdb.DuckDBPyConnection:
        """A DuckDB in which the tables have the same names as in Weir."""
        duck = duckdb.connect(config={"autoinstall_known_extensions": False})
        for extension in ["postgres_scanner", "mysql_scanner"]:
            duckdb_extensions.import_extension(extension, con=duck)
            duck.execute(f"LOAD {extension}")
        url = urlsplit(self.mariadb)
        login = f"host={url.hostname} port={url.port} user={url.username} password={url.password}"
        duck.execute(f"ATTACH '{self.sales_url}' AS sales (TYPE postgres)")
        duck.execute(f"ATTACH '{login} database=tpch ssl_mode=disabled' AS crm (TYPE mysql)")
        duck.execute("CREATE SCHEMA lake")
        for file in (self.project / "data").glob("*.parquet"):
            duck.execute(f"CREATE VIEW lake.{file.stem} AS FROM '{file}'")
        return duck
