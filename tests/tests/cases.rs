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
    aws, bake, downloads, empty_root, fleet, heat, host, later, rehearsal, run, sections,
    templates, tools, rpm, hup
);
