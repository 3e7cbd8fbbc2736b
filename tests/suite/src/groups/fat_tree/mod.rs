//! Two guests on the example fat tree: the standard diagnostics under the built-in manager, and then OpenSM.

mod administration;
mod comparison;
mod counters;
mod discovery;
mod ipoib;
mod known;
mod opensm;
mod routes;

use administration::*;
use comparison::*;
use counters::*;
use discovery::*;
use ipoib::*;
use opensm::*;
use routes::*;

use super::dumps::each_tools_output_clones_the_subnet;
use crate::{Group, Tag, tests};

pub(super) fn group() -> Group {
    let tests = tests![
        ibnetdiscover_finds_every_node_and_cable,
        each_tools_output_clones_the_subnet,
        iblinkinfo_shows_every_link_active_at_qdr,
        ibqueryerrors_finds_only_a_pulled_cable,
        perfquery_and_ibqueryerrors_give_the_causes_of_errors,
        perfquery_reads_service_levels_and_samples,
        sminfo_names_the_built_in_manager,
        smpquery_reads_switches_stand_ins_and_guests,
        ibroute_and_dump_fts_show_shortest_routes,
        ibtracert_follows_the_tables,
        perfquery_counts_traffic_along_the_route,
        saquery_lists_nodes,
        saquery_gives_paths,
        saquery_lists_groups_and_ibroute_their_trees,
        saquery_reads_arbitration_tables_and_services,
        osmtest_passes_its_flows,
        ibping_gets_answers,
        rping_moves_checked_data,
        mckey_joins_receives_and_leaves,
        ipoib_datagram_mode_carries_ipv4_and_ipv6,
        ipoib_connected_mode_carries_ipv4_and_ipv6,
        both_administrators_give_the_same_answers,
        opensm_routes_with_ftree,
        opensm_and_the_built_in_manager_hand_over_by_priority,
        #[Long]
        opensm_routes_with_minhop,
        #[Long]
        opensm_routes_with_updn,
        #[Long]
        opensm_routes_by_a_file,
    ];
    Group::Shared { name: "fat_tree", layout: known::layout(), tests }
}

/// OpenSM meets a fat tree that no manager has touched.
pub(super) fn cold_group() -> Group {
    Group::Separate { name: "cold_fat_tree", tests: tests![opensm_alone_routes_with_each_engine] }.tagged(Tag::Long)
}
