//! The example's ids, tenants, deletes and restarts.

use serde_json::{Value, json};
use warpline::embed::Options;

use super::super::{SMALL, Saved};
use super::app::Library;
use super::{PATIENT, Service};
use crate::support::{Outcome, Target, cases};

cases![tenants_keep_their_own_documents_over_a_restart];

fn tenants_keep_their_own_documents_over_a_restart(target: &Target) -> Outcome {
    let (saved, folder) = (Saved::new(SMALL)?, tempfile::tempdir()?);
    let start = || Service::start_in(target, saved.path(), Options::new(), PATIENT, Some(folder.path()));
    let found = |service: &Service, tenant: u32| -> Outcome<Value> {
        let (_, answer) = service.send("POST /search", &json!({"query": "5", "k": 9, "tenant": tenant}))?;
        let results = answer["results"].as_array().unwrap().iter();
        Ok(results.map(|result| (result["id"].to_string(), result["text"].clone())).collect())
    };
    let service = start()?;
    let add = |body: Value| service.send("POST /documents", &body);
    let delete = |body: Value| service.send("POST /documents/delete", &body);
    assert_eq!(
        add(json!({"texts": ["5", "6", "7"], "ids": [40, 10, 20], "tenant": 1}))?.1,
        json!({"ids": [40, 10, 20]})
    );
    assert_eq!(add(json!({"texts": ["8"], "tenant": 2}))?.1, json!({"ids": [41]}));
    service.library.save().unwrap();
    assert_eq!(add(json!({"texts": ["9"], "ids": [10], "tenant": 1}))?.0, 200);
    for ids in [json!([10]), json!([1, 2]), json!([u64::MAX])] {
        assert_eq!(add(json!({"texts": ["5"], "ids": ids, "tenant": 2}))?.0, 400);
    }
    assert_eq!(add(json!({"texts": ["5", "6"], "ids": [3, 3]}))?.0, 400);
    assert_eq!(delete(json!({"ids": [20, 20, 41, 99], "tenant": 1}))?.1, json!({"deleted": 1}));
    service.library.save().unwrap();
    assert_eq!(std::fs::read_dir(folder.path())?.count(), 2);

    for service in [service, start()?] {
        assert_eq!(found(&service, 1)?, json!({"10": "9", "40": "5"}));
        assert_eq!((found(&service, 2)?, found(&service, 0)?), (json!({"41": "8"}), json!({})));
        assert_eq!(service.send("POST /documents", &json!({"texts": ["5"]}))?.1, json!({"ids": [42]}));
    }
    let refusal = Library::open(target.open()?, "another", SMALL.hidden, Some(folder.path())).err().unwrap();
    assert!(refusal.to_string().contains(r#"from the model "ours""#), "{refusal}");
    Ok(())
}
