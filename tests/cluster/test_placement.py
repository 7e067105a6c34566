"""What needs no running cluster: placement, and that one machine never imports Ray."""

import subprocess
import sys

from certa_core.cluster.placement import place

SEGMENTS = [f"segment{number}" for number in range(2_000)]
NODES = [f"node{number}" for number in range(5)]


def searchers(nodes):
    duties = place(SEGMENTS, nodes, 2)
    assert sorted(n for each in duties.values() for n in each.searched) == list(range(2_000))
    return {number: node for node in nodes for number in duties[node].searched}


def test_segments_and_their_replicas_are_spread_evenly_over_distinct_nodes():
    for searched, spare in place(SEGMENTS, NODES, 3).values():
        assert 340 < len(searched) < 460
        assert 720 < len(spare) < 880
        assert not set(searched) & set(spare)


def test_only_a_lost_nodes_segments_move_and_each_goes_to_its_replica():
    before, after, duties = searchers(NODES), searchers(NODES[1:]), place(SEGMENTS, NODES, 2)
    moved = [number for number in before if before[number] != after[number]]
    assert sorted(moved) == duties[NODES[0]].searched
    assert all(number in duties[after[number]].spare for number in moved)


def test_segments_move_only_to_a_node_that_joins():
    before, after = searchers(NODES), searchers([*NODES, "new"])
    assert {after[number] for number in before if before[number] != after[number]} == {"new"}


def test_a_server_on_one_machine_imports_neither_ray_nor_obstore(tmp_path):
    script = """
import sys
from certa_server.server import Server
from certa_server.settings import Settings
with Server(Settings(sys.argv[1], listen="127.0.0.1:0", metrics=None, warm_up=False)):
    print({"ray", "obstore", "certa_core.cluster", "certa_core.engine"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert printed.strip() == "{'certa_core.engine'}"
