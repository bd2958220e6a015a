//! Searches a running node's data folder for unencrypted personal data.

use memchr::memmem::find;

use super::*;
use crate::recognition::photos::*;

fn everything(node: &Node) -> Vec<u8> {
    let files = walkdir::WalkDir::new(node.path("data"))
        .into_iter()
        .flatten();
    let files = files.flat_map(|file| std::fs::read(file.path())).flatten();
    files.chain(node.log().into_bytes()).collect()
}

#[tokio::test]
async fn the_data_folder_has_no_plain_face_and_nothing_of_the_erased_but_a_receipt() {
    let building = Building::with(
        Node::with_models(Models::Synthetic).top_level("telemetry.access_log = 'data/access.log'"),
        Protocol::H2,
    )
    .await;
    let (node, gate) = (&building.node, building.gate());
    command(node, "zones set default --keep-attempts-days 7").await;
    command(node, "people add EMP-90417 --name Xiùyīng~Ouyang --groups Night-Porters --cards 4402981377 --consent").await;
    add_photo(node, "EMP-90417", drawing(BOB, 1)).await;
    command(
        node,
        "attendance correct EMP-90417 2026-01-05 --excused --note hospital~visit",
    )
    .await;
    assert_eq!(
        present(
            &gate.with_header("idempotency-key", "k"),
            "card=4402981377",
            ""
        )
        .await,
        "matched EMP-90417"
    );
    assert_eq!(
        present(&gate, "purpose=attendance", drawing(BOB, 2)).await,
        "matched EMP-90417"
    );
    assert_eq!(
        present(&gate, "card=4402981377", drawing(STRANGER, 1)).await,
        "unknown"
    );
    soon(async { while json_of(node, "attempts list").await[0].is_null() {} }).await;
    let store = node.store();
    let sql = "
        SELECT sealed, profile, crop, vector, cards.lookup FROM people JOIN person_keys USING (slot)
        JOIN cards ON cards.person = people.key JOIN photos ON photos.person = people.key
        JOIN templates ON photo = photos.key";
    let theirs = store.query_row(sql, [], |row| {
        (0..5)
            .map(|it| row.get::<_, Vec<u8>>(it))
            .collect::<Result<Vec<_>, _>>()
    });
    let theirs = theirs.unwrap();
    drop(store);

    let disk = everything(node);
    assert!(
        theirs
            .iter()
            .all(|sealed| find(&disk, &sealed[..32]).is_some())
    );
    for text in [
        "EMP-90417",
        "Ouyang",
        "Night-Porters",
        "4402981377",
        "hospital",
        "JFIF",
    ] {
        assert!(find(&disk, text.as_bytes()).is_none(), "{text}");
    }
    // A template in the clear would be a long run of small numbers.
    let is_small =
        |bytes: &[u8]| (1e-4..0.5).contains(&f32::from_le_bytes(bytes.try_into().unwrap()).abs());
    assert!(
        !disk
            .windows(64)
            .any(|run| run.chunks(4).all(is_small) && run[3] != run[0] && !run.is_ascii())
    );
    assert!(find(&disk, &drawing(STRANGER, 1)[2000..2032]).is_none());

    let receipt = json_of(node, "people erase EMP-90417").await;

    let disk = everything(node);
    assert!(
        theirs
            .iter()
            .flat_map(|it| it.as_chunks::<32>().0)
            .all(|part| find(&disk, part).is_none())
    );
    assert!(find(&disk, receipt["receipt"].as_str().unwrap().as_bytes()).is_some());
    let counts = ["photos", "cards", "corrections", "kept_attempts", "events"];
    assert_eq!(
        columns_of(node, "people receipts EMP-90417", &counts).await,
        ["1 1 1 1 2"]
    );
    assert!(captures(node).is_empty());
    for list in ["events", "audit list", "attendance", "people list"] {
        let shown = json_of(node, list).await.to_string();
        assert!(!shown.contains("EMP-"), "{shown}");
        assert!(!shown.contains("Ouyang"), "{shown}");
        assert!(!shown.contains("hospital"), "{shown}");
    }
    assert_eq!(present(&gate, "", drawing(BOB, 2)).await, "unknown");
}
