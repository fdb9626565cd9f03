//! Random writes leave a table equal to a plain map that had the same ones.

use std::collections::BTreeMap;

use rand::prelude::*;
use serde_json::{Value, json};

use crate::support::{Project, Server, Shape, number_setting};

type Key = (Option<i64>, &'static str);
type Row = (Option<&'static str>, Option<i64>);

fn key(random: &mut StdRng) -> Key {
    (Some(random.random_range(0..12)).filter(|id| *id > 0), ["a", "B", ""].choose(random).unwrap())
}

fn row(random: &mut StdRng) -> Row {
    (
        *[None, Some("x"), Some("x/y"), Some("")].choose(random).unwrap(),
        Some(random.random_range(0..10)).filter(|v| *v > 0),
    )
}

fn sql<T: ToString>(value: Option<T>, quote: &str) -> String {
    value.map_or("NULL".into(), |value| format!("{quote}{}{quote}", value.to_string()))
}

#[tokio::test]
async fn a_table_behaves_as_a_map() {
    let mut random = StdRng::seed_from_u64(number_setting("WEIR_TEST_SEED", 1));
    for (shape, partitions) in [(Shape::One, "part"), (Shape::Split, "tag, part"), (Shape::One, "")] {
        let project = Project::empty();
        let server = Server::with(&project, shape, &[]);
        let columns = "id BIGINT, tag TEXT, part TEXT, v BIGINT, PRIMARY KEY (id, tag)";
        server
            .data(&format!("CREATE TABLE t ({columns}) WITH (partition_by = '{partitions}')"))
            .await
            .unwrap();
        let mut model: BTreeMap<Key, Row> = BTreeMap::new();
        for step in 0..number_setting("WEIR_TEST_ROUNDS", 60) {
            let batch: BTreeMap<Key, Row> =
                (0..random.random_range(1..8)).map(|_| (key(&mut random), row(&mut random))).collect();
            let tuple = |((id, tag), (part, v)): (&Key, &Row)| {
                format!(
                    "({}::bigint, '{tag}', {}::text, {}::bigint)",
                    sql(*id, ""),
                    sql(*part, "'"),
                    sql(*v, "")
                )
            };
            let values = batch.iter().map(tuple).collect::<Vec<_>>().join(", ");
            let limit = random.random_range(1..10);
            match random.random_range(0..8) {
                0 | 1 => {
                    let rows = batch
                        .iter()
                        .rev()
                        .map(|((id, tag), (part, v))| json!({"id": id, "tag": tag, "part": part, "v": v}));
                    let replaced = batch.keys().filter(|key| model.contains_key(key)).count();
                    assert_eq!(server.put("t", rows.collect()).await.unwrap()["updated"], replaced);
                    model.extend(batch);
                }
                2 => {
                    let rows = batch
                        .iter()
                        .map(|((id, tag), (part, _))| json!({"id": id, "tag": tag, "part": part}));
                    server.put("t?partial=true", rows.collect()).await.unwrap();
                    batch.into_iter().for_each(|(key, (part, _))| model.entry(key).or_default().0 = part);
                }
                3 => {
                    let fits = batch.keys().all(|key| !model.contains_key(key));
                    assert_eq!(server.data(&format!("INSERT INTO t VALUES {values}")).await.is_ok(), fits);
                    model.extend(batch.into_iter().filter(|_| fits));
                }
                4 => {
                    server
                        .data(&format!("UPDATE t SET v = v + 1, part = 'x' WHERE v > {limit}"))
                        .await
                        .unwrap();
                    model
                        .values_mut()
                        .filter(|(_, v)| *v > Some(limit))
                        .for_each(|row| *row = (Some("x"), row.1.map(|v| v + 1)));
                }
                5 => {
                    server.data(&format!("DELETE FROM t WHERE v = {limit} OR id = {limit}")).await.unwrap();
                    model.retain(|(id, _), (_, v)| *v != Some(limit) && *id != Some(limit));
                }
                6 => {
                    let merge = format!(
                        "MERGE INTO t USING (VALUES {values}) s (id, tag, part, v) ON (t.id IS NOT DISTINCT FROM s.id) AND t.tag = s.tag
                         WHEN MATCHED AND s.v IS NULL THEN DELETE WHEN MATCHED THEN UPDATE SET v = s.v
                         WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.tag, s.part, s.v)"
                    );
                    server.data(&merge).await.unwrap();
                    for (key, new) in batch {
                        match model.remove(&key) {
                            Some((part, _)) => model.extend(new.1.map(|v| (key, (part, Some(v))))),
                            None => model.extend([(key, new)]),
                        }
                    }
                }
                _ => drop(server.call("/v1/tables/t/compact", json!({})).await.unwrap()),
            }
            let expected: Value =
                model.iter().map(|((id, tag), (part, v))| json!([id, tag, part, v])).collect();
            assert_eq!(server.rows("FROM t ORDER BY id NULLS FIRST, tag").await, expected, "step {step}");
        }
    }
}
