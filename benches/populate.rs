//! Fills a stopped node's store with synthetic people, for `fleet.py` and `gate.py`. The arguments
//! are `-- CONFIG PEOPLE PHOTOS`.

use anyhow::{Result, bail};
use menshen_access::{Digest, Profile, Template};
use menshen_recognition::Recognizer;
use menshen_runtime::local_runtime;
use menshen_store::{Store, StoreSettings};
use proxy_config::Config;

fn main() -> Result<()> {
    let [config, people, photos] = &benches::arguments()[..] else {
        bail!("give a config file, and how many people and photos of each");
    };
    let (people, photos) = (people.parse::<usize>()?, photos.parse::<u8>()?);
    let store = Store::open(
        StoreSettings::from_config(&Config::load(config.as_ref())?)?,
        |_| {},
    )?;
    let engine = Recognizer::load(&benches::test_data("models"), &Default::default())?;
    let photo = benches::read(&benches::test_data("faces/staff/00061/1.jpg"))?;
    let limit = proxy_config::Recognition::default().enrolment_image;
    let Ok(portrait) = engine.prepare_enrolment(&photo, limit) else {
        bail!("the sample photo gives no templates");
    };
    let (now, mut random) = (jiff::Timestamp::now(), fastrand::Rng::with_seed(1));
    local_runtime()?.block_on(store.write(move |db| {
        for number in 0..people {
            let mut profile =
                Profile::new(format!("p{number}").parse()?, format!("Person {number}"));
            (profile.cards, profile.consented_at) = (
                [format!("c{number}").parse().map_err(anyhow::Error::msg)?].into(),
                Some(now),
            );
            let key = db.put_person(profile)?.key;
            for photo in 0..photos {
                let made_up = portrait.templates.iter().map(|sample| {
                    let step = (sample.vector.len() as f32).sqrt().recip();
                    let number = |_| if random.bool() { step } else { -step };
                    Template {
                        model: sample.model.clone(),
                        vector: Vec::from_iter(sample.vector.iter().map(number)).into(),
                    }
                });
                let templates = Vec::from_iter(made_up);
                db.add_photo(key, Digest([photo; 32]), b"crop", &templates, now)?;
            }
        }
        anyhow::Ok(())
    }))?;
    store.close();
    Ok(())
}
