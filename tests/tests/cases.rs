//! One test for each file in `tests/cases`.

macro_rules! topics {
    ($($topic:ident),* $(,)?) => {$(
        #[test]
        fn $topic() {
            cfn_agent_tests::case::run_topic(stringify!($topic));
        }
    )*};
}

topics!(
    aws, bake, downloads, empty_root, fleet, heat, host, install, hup, later, rehearsal, rpm, run,
    sections, templates, tools, updates, upgrade
);
