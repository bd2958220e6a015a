//! A route's `replace` rules.

use crate::{SITE, first_upstream, parse};

#[test]
fn rules_are_written_inline_or_as_tables() {
    for rules in [
        "replace = [{ from = 'a', to = '' }]",
        "[[site.route.replace]]\nfrom = 'a'\nto = ''",
    ] {
        let config = parse(&format!("{SITE}{rules}")).unwrap();
        let [rule] = &first_upstream(&config).replace[..] else {
            panic!("not one rule: {rules}");
        };
        assert_eq!((&*rule.from, &*rule.to), ("a", ""));
    }
}

#[test]
fn a_rule_that_cannot_work_is_refused_with_advice() {
    let rule = |from: &str, to: &str| format!("{{ from = {from:?}, to = {to:?} }},");
    let many: String = (0..65).map(|n| rule(&n.to_string(), "")).collect();
    for (rules, advice) in [
        (rule("", "b"), "1 to 1024"),
        (rule(&"a".repeat(1025), "b"), "1 to 1024"),
        (rule("a", &"b".repeat(4097)), "at most 4096"),
        (rule("a\nb", "c"), "each line"),
        (rule("a", "b") + &rule("a", "c"), "keep one"),
        ("{ from = 'a' }".into(), "add to ="),
        (many, "at most 64"),
    ] {
        let mistakes = parse(&format!("{SITE}replace = [{rules}]")).unwrap_err();
        assert_eq!(mistakes.len(), 1, "{mistakes:?}");
        assert!(mistakes[0].suggestion.contains(advice), "{}", mistakes[0]);
    }
}
