//! `weir demo`: a shop in SQLite, with its products in Parquet and its countries in CSV.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use futures::TryStreamExt;
use weir_core::planner::Query;
use weir_core::settings::{CONNECTIONS_FILE, Settings};
use weir_core::{Code, Result, runtime};
use weir_formats::Format;
use weir_formats::write::{Numbers, encode};

use crate::serve::{self, Addresses, Role};
use crate::{io_failure, wiring};

const FOLDER: &str = "weir-demo";
const CONNECTIONS: &str = "{\n  \"shop\": \"sqlite://shop.db\",\n  \"lake\": \"file://data\"\n}\n";

const COUNTRIES: &str = "code,country,region
US,United States,Americas
BR,Brazil,Americas
DE,Germany,Europe
FR,France,Europe
JP,Japan,Asia
IN,India,Asia
";

const PRODUCTS: &str = "SELECT * FROM (VALUES
    (1, 'Kettle', 'Kitchen', 39.90), (2, 'Teapot', 'Kitchen', 24.50), (3, 'Desk lamp', 'Office', 54.00),
    (4, 'Notebook', 'Office', 6.25), (5, 'Trowel', 'Garden', 12.75), (6, 'Hose', 'Garden', 31.00),
    (7, 'Tent', 'Outdoors', 189.00), (8, 'Flask', 'Outdoors', 21.40)) AS p (id, name, category, price)";

const EXAMPLE: &str = "SELECT n.region, p.category, sum(o.quantity * p.price) AS revenue
      FROM shop.orders o JOIN shop.customers c ON c.id = o.customer_id
      JOIN lake.products p ON p.id = o.product_id JOIN lake.countries n ON n.code = c.country
      GROUP BY 1, 2 ORDER BY revenue DESC LIMIT 5";

pub(crate) async fn run(project: &Path, addresses: Addresses) -> Result<()> {
    let folder = if can_hold_demo(project) { project.to_owned() } else { project.join(FOLDER) };
    if !can_hold_demo(&folder) {
        let error = Code::AlreadyExists.error(format!("{} holds other files", folder.display()));
        return Err(error.with_hint("choose an empty folder with --project"));
    }
    if !is_demo(&folder) {
        create(&folder).await?;
    }
    let settings = Settings::load(&folder)?;
    serve::serve(settings, Role::All, &addresses, |http, flight| greet(&folder, http, flight)).await
}

fn greet(folder: &Path, http: SocketAddr, flight: SocketAddr) {
    let weir = std::env::args().next().unwrap_or_default();
    eprintln!(
        "
The demo project is in {}. Open http://{http} in a browser or, in another terminal, try:

  curl http://{http}/v1/query -H 'content-type: application/sql' \\
    -d '{EXAMPLE}'

  {weir} shell --server http://{http}
  {weir} query --server http://{http} 'EXPLAIN SELECT country, count(*) FROM shop.customers GROUP BY 1'

Flight SQL clients connect to grpc://{flight}. Ctrl-C stops the server.",
        folder.display()
    );
}

fn is_demo(folder: &Path) -> bool {
    fs::read_to_string(folder.join(CONNECTIONS_FILE)).is_ok_and(|text| text == CONNECTIONS)
}

/// The demo never writes among a user's own files.
fn can_hold_demo(folder: &Path) -> bool {
    is_demo(folder) || !fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

async fn create(folder: &Path) -> Result<()> {
    let write = |name: &str, bytes: &[u8]| {
        fs::write(folder.join(name), bytes).map_err(|error| io_failure(error).within(name))
    };
    fs::create_dir_all(folder.join("data")).map_err(|error| io_failure(error).within(folder.display()))?;
    let shop = rusqlite::Connection::open(folder.join("shop.db")).map_err(io_failure)?;
    shop.execute_batch(include_str!("shop.sql")).map_err(io_failure)?;
    write("data/countries.csv", COUNTRIES.as_bytes())?;

    let planner = wiring::embedded(&Settings::load(folder)?)?.service;
    let products = runtime::run(async move {
        let rows = planner.execute(Query::sql(PRODUCTS)).await?;
        encode(rows, Format::Parquet, Numbers::Auto).try_collect::<Vec<_>>().await
    });
    write("data/products.parquet", &products.await?.concat())?;
    write(CONNECTIONS_FILE, CONNECTIONS.as_bytes())
}
