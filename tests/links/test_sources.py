import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from freshbatch import DataError, ItemSet, ItemSetDict, LinkDataModule
from freshbatch.links.read import NAMED_GRAPHS
from tests.helpers import serve
from tests.links.test_epochs import pairs, rows

FRIENDS = {("ann", "link", "bob"), ("bob", "link", "cy"), ("cy", "link", "dee")}
FACTS = {("ann", "knows", "bob"), ("bob", "likes", "cy")}
NUMBERS = {("1", "link", "2"), ("2", "link", "007")}


def named(datamodule, part="train"):
    entity, relation = datamodule.entity_ids.tolist(), datamodule.relation_ids.tolist()
    return {(entity[h], relation[r], entity[t]) for h, r, t in rows(*datamodule.triples(part).T)}


def read(folder, text, **settings):
    (folder / "edges.txt").write_text(text)
    plain = {"split": "none", "undirected": False, "num_negatives": 0}
    return LinkDataModule(folder / "edges.txt", **plain | settings)


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("ann bob\nbob cy\ncy dee\n", {}, FRIENDS),
        ("Export\n\nTarget;Source;Weight\nbob;ann;1\ncy;bob;2\ndee;cy;1\n", {}, FRIENDS),
        ("a,b\nann,bob\nbob,cy\ncy,dee\n", {"header": True}, FRIENDS),
        ("b,x,a\nbob,,ann\ncy,,bob\ndee,,cy\n", {"head_column": "a", "tail_column": "b"}, FRIENDS),
        ("# Nodes: 3\n# FromNodeId\tToNodeId\n1\t2\n2\t007\n", {}, NUMBERS),
        ("% sym unweighted\n% 2 3 3\n1 2\n2 007\n", {}, NUMBERS),
        ("1,2,\n2,007,\n", {}, NUMBERS),
        ("ann;knows;bob;\nbob;likes;cy;\n", {}, FACTS),
        ("citing,cited\n1,2\n2,007\n", {}, NUMBERS),
        ("1 2 0.5\n2 007 0.1\n", {"relation_column": "none"}, NUMBERS),
        ("ann\tknows\tbob\nbob\tlikes\tcy\n", {}, FACTS),
        ("head,tail,relation\nann,bob,knows\nbob,cy,likes\n", {}, FACTS),
        ("ann bob knows\nbob cy likes\n", {"relation_column": 2}, FACTS),
        ("%%MatrixMarket matrix coordinate\n% note\n9 9 2\n1 2\n2 007\n", {}, NUMBERS),
        ("a,b,weight\n1,2,1\n2,007,2\n", {}, NUMBERS),
        ("a,b,label\n1,2,1\n1,007,0\n2,007,True\n", {}, NUMBERS),
        ("src,dst,label\n1,2,0\n2,007,3\n", {}, NUMBERS),
        ("ann #bob\nann cy\n", {"header": False}, {("ann", "link", t) for t in ("#bob", "cy")}),
    ],
)
def test_files(tmp_path, text, settings, expected):
    assert named(read(tmp_path, text, **settings)) == expected


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("", {}, "holds no edges"),
        ("source,target\n", {}, "holds no edges"),
        ("1\n2\n", {}, "too few columns"),
        ("1,2\n2,\n", {}, "line 2: the tail is empty"),
        ("1,2\n2,3\n4,5,6\n", {}, "line 3"),
        ("1 2 0.5\n2 3 0.1\n", {}, "relation_column='none'"),
        ("ann bob knows\nbob cy likes\n", {}, "relation_column=2"),
        ("u1,i1,5\nu2,i2,5\n", {}, "relation_column"),
        ("1 11 1\n2 12 2\n3 13 1\n", {}, "relation_column='none'"),
        ("1 11 1700000000\n2 11 1700000001\n", {}, "relation_column='none'"),
        ("1 2\n2 3\n# more\n3 4\n", {}, "line 3: a comment"),
        ("1 2 3 4\n", {}, "4 columns"),
        ("who,whom\nann,bob\n", {}, "header=True"),
        ("who,whom,\nann,bob,\n", {}, "header=True"),
        ("src,dst\n1,2\nsrc,dst\n", {}, "line 3: the header"),
        ("src,dst\n1,2\n", {"head_column": "a"}, "no column 'a'"),
        ("1,2\n", {"head_column": 0, "tail_column": 0}, "two roles"),
        ("1,2\n", {"num_nodes": 5}, "in memory"),
    ],
)
def test_bad_files(tmp_path, text, settings, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, text, **settings).setup()


def test_users_and_items_are_different_nodes(tmp_path):
    for text, settings in [
        ("user_id,item_id\n1,1\n2,1\n", {}),
        ("1,1\n2,1\n", {"bipartite": True}),
    ]:
        datamodule = read(tmp_path, text, undirected=None, **settings)
        assert datamodule.node_types == {"head": range(2), "tail": range(2, 3)}
        assert datamodule.triples().tolist() == [[0, 0, 2], [1, 0, 2]]


@pytest.fixture
def folder(tmp_path):
    texts = {
        "train": "a\tr\tb\nb\tr\tc\n",
        "valid": "a\tr\tc\n",
        "test": "c\ts\td\n",
        "valid_negatives": "b\tr\ta\n",
        "test_negatives": "c\tr\ta\n",
    }
    (tmp_path / "kg").mkdir()
    for name, text in texts.items():
        (tmp_path / "kg" / f"{name}.txt").write_text(text)
    return tmp_path / "kg"


def test_a_folder_with_negatives(folder):
    for source in (folder, {file.stem: file for file in folder.iterdir()}):
        datamodule = LinkDataModule(source)
        assert named(datamodule, "val") == {("a", "r", "c")}
        assert named(datamodule, "val_negatives") == {("b", "r", "a")}
        assert named(datamodule, "test_negatives") == {("c", "r", "a")}
        assert "Entities unseen in training: 1." in datamodule.summary()
        assert "Relations unseen in training" in datamodule.summary()
    (folder / "valid.txt").write_text("a\tc\n")
    with pytest.raises(DataError, match="one form"):
        LinkDataModule(folder).setup()


def write(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text)
    return LinkDataModule(folder, num_negatives=0)


def test_what_is_not_read_is_listed(tmp_path):
    datamodule = write(tmp_path, train="1 2\n2 3\n", valid="", eval="1 3\n", negatives="3 1\n")
    assert "not read: 2 (eval.txt, negatives.txt)" in datamodule.summary()
    assert "valid.txt is empty" in datamodule.summary()
    assert "not read: [1]" in read(tmp_path, "a r b\n", head_column=0, tail_column=2).summary()
    np.save(tmp_path / "edges.npy", pairs(5, 5, 5))
    with pytest.raises(DataError, match="no text file"):
        LinkDataModule(tmp_path / "edges.npy").setup()


def test_held_out_files_follow_the_training_header(tmp_path):
    datamodule = write(tmp_path, train="head,tail,relation\na,b,r\nb,c,r\n", valid="a,c,r\n")
    assert named(datamodule, "val") == {("a", "r", "c")}
    with pytest.raises(DataError, match="same header"):
        write(tmp_path, valid="s,o,p\na,c,r\n").setup()
    with pytest.raises(DataError, match="same header"):
        write(tmp_path, train="1 2\n2 3\n", valid="a b\n1 3\n").setup()


def test_header_true_costs_a_held_out_file_with_none_no_row(tmp_path):
    write(tmp_path, train="a,b\n1,2\n2,3\n3,4\n", valid="1,3\n1,4\n", test="x,y\n2,4\n")
    datamodule = LinkDataModule(tmp_path, header=True, num_negatives=0)
    assert named(datamodule, "val") == {("1", "link", "3"), ("1", "link", "4")}
    assert named(datamodule, "test") == {("2", "link", "4")}


@pytest.mark.parametrize("no", ["0", "-1", "False"])
def test_rows_of_a_file_with_label_0_are_negatives(tmp_path, no):
    datamodule = write(tmp_path, train="1,2\n2,3\n3,4\n", valid=f"src,dst,label\n1,3,1\n1,4,{no}\n")
    assert named(datamodule, "val") == {("1", "link", "3")}
    assert named(datamodule, "val_negatives") == {("1", "link", "4")}


def test_a_name_is_downloaded_once(folder, tmp_path, monkeypatch):
    shutil.make_archive(tmp_path / "WN18RR", "gztar", folder)
    with serve(tmp_path) as (address, requests):
        local = replace(NAMED_GRAPHS["wn18rr"], url=f"{address}/WN18RR.tar.gz")
        monkeypatch.setitem(NAMED_GRAPHS, "wn18rr", local)
        for name in ("WN18RR", "wn18rr"):
            assert named(LinkDataModule(name), "test") == {("c", "s", "d")}
    assert requests == ["/WN18RR.tar.gz"]
    with pytest.raises(DataError, match="named graphs are codex-s"):
        LinkDataModule("wn19").setup()


def test_item_sets():
    edges = pairs(8, 8, 12)
    for source in (
        ItemSet(edges, "seeds"),
        ItemSet((edges[:, 0], edges[:, 1])),
        ItemSet((edges[:, 1], edges[:, 0]), ("tail", "head")),
        torch.tensor(edges, dtype=torch.int32),
    ):
        datamodule = LinkDataModule(source, split="none", num_nodes=np.int64(20))
        assert named(datamodule) == {(h, "link", t) for h, t in edges.tolist()}
        assert datamodule.num_entities == 20
    labelled = ItemSet(([[0, 2], [1, 3]], [1, 0]), ("seeds", "labels"))
    datamodule = LinkDataModule({"train": [[0, 1], [2, 3]], "val": labelled})
    assert named(datamodule, "val") == {(0, "link", 2)}
    assert named(datamodule, "val_negatives") == {(1, "link", 3)}


def test_columns_in_memory_are_found_as_in_files():
    def triples(source, **settings):
        return LinkDataModule(source, split="none", num_negatives=0, **settings).triples().tolist()

    head, tail, other = [0, 1], [1, 2], [5, 5]
    expected = [[0, 0, 1], [1, 0, 2]]
    assert triples(ItemSet((tail, head, other), ("dst", "src", "weight"))) == expected
    assert triples(ItemSet((head, tail, other), ("a", "b", "time"))) == expected
    assert triples(ItemSet(([[0, 1], [1, 2]], other), ("seeds", "indexes"))) == expected
    array = torch.tensor([head, tail, other], dtype=torch.bfloat16).T
    assert triples(array, relation_column="none") == expected
    assert triples(array, relation_column=2) == [[0, 5, 1], [1, 5, 2]]
    two_types = [[0, 0, 3], [1, 0, 4]]
    assert triples(ItemSet((head, tail), ("user", "item"))) == two_types
    sold = ItemSet((head, tail), ("item_id", "user_id"))
    assert triples(ItemSetDict({"item:sold_to:user": sold})) == two_types


def test_node_types_are_numbered_in_turn():
    sets = {"user:like:item": ItemSet([[0, 1], [2, 0]]), "item:in:shop": ItemSet([])}
    datamodule = LinkDataModule(ItemSetDict(sets), num_nodes={"item": 4}, split="none")
    assert datamodule.node_types == {"user": range(3), "item": range(3, 7), "shop": range(7, 7)}
    assert datamodule.entity_ids.tolist() == [0, 1, 2, 0, 1, 2, 3]
    assert datamodule.triples().tolist() == [[0, 0, 4], [2, 0, 3]]


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (torch.zeros(2, 9), {}, "Transpose"),
        (ItemSet(5), {}, "pairs"),
        (ItemSet(iter([[0, 1]])), {}, "stream"),
        ([[0, -1]], {}, "tail index -1"),
        ([[0.5, 1]], {}, "head index 0.5"),
        ([[0, 5]], {"num_nodes": 5}, "only 5"),
        ([[0, 5]], {"num_nodes": {"user": 9}}, "node types"),
        (ItemSet(([[0, 1]], [5]), ("seeds", "labels")), {}, "labels"),
        (ItemSetDict({"like": ItemSet([[0, 1]])}), {}, "user:like:item"),
        (ItemSetDict({"a:b:c": ItemSet([[0, 0, 1]])}), {}, "not triples"),
        ({"a:b:c": [[0, 1]]}, {}, "ItemSetDict"),
        ({"train": [], "val": [[0, 1]]}, {}, "no edges to train on"),
        (ItemSet(([0], [1]), ("head", "relation")), {}, "too few columns"),
        (3.5, {}, "float"),
    ],
)
def test_bad_objects(source, settings, message):
    with pytest.raises(DataError, match=message):
        LinkDataModule(source, **settings).setup()


@pytest.fixture(scope="module")
def pyg():
    return pytest.importorskip("torch_geometric")


def test_a_pyg_graph_keeps_its_nodes_features_and_own_split(pyg):
    edge_index = pyg.utils.to_undirected(torch.tensor(pairs(20, 20, 60).T))
    graph = pyg.data.Data(torch.randn(25, 3), pyg.utils.remove_self_loops(edge_index)[0])
    datamodule = LinkDataModule(graph)
    assert f"25 nodes, {graph.num_edges // 2} undirected edges" in datamodule.summary()
    assert torch.equal(datamodule.features, graph.x)

    train, val, test = pyg.transforms.RandomLinkSplit(is_undirected=True)(graph)
    datamodule = LinkDataModule({"train": train, "val": val, "test": test})
    assert set(rows(*datamodule.message_graph()[0])) == set(rows(*train.edge_index))
    expected = test.edge_label_index[:, test.edge_label == 1].sort(0).values
    assert named(datamodule, "test") == {(h, "link", t) for h, t in rows(*expected)}


@pytest.mark.parametrize(
    "settings", [{}, {"split_labels": True}, {"key": "y"}, {"disjoint_train_ratio": 0.3}]
)
def test_every_form_of_random_link_split(pyg, settings):
    def edges(index):
        return {(min(pair), "link", max(pair)) for pair in rows(*index)}

    index = pyg.utils.remove_self_loops(pyg.utils.to_undirected(torch.tensor(pairs(20, 20, 60).T)))
    graph = pyg.data.Data(edge_index=index[0], num_nodes=20)
    train, val, test = pyg.transforms.RandomLinkSplit(is_undirected=True, **settings)(graph)
    datamodule = LinkDataModule({"train": train, "val": val, "test": test})
    assert "undirected" in datamodule.summary()
    assert named(datamodule) == edges(val.edge_index)
    assert named(datamodule, "val") == edges(test.edge_index) - edges(val.edge_index)
    assert named(datamodule, "test") == edges(graph.edge_index) - edges(test.edge_index)


def test_pyg_masks_split_edges_but_not_where_they_mark_nodes(pyg):
    ring, is_test = np.array([[0, 1, 2], [1, 2, 0]]), torch.tensor([False, False, True])
    graph = pyg.data.Data(np.ones((4, 2)), ring, train_mask=~is_test, test_mask=is_test)
    datamodule = LinkDataModule(graph)
    assert [len(datamodule.triples(name)) for name in ("train", "val")] == [2, 0]
    assert datamodule.triples("test").tolist() == [[2, 0, 0]]
    graph.x = torch.ones(3, 2)
    assert len(LinkDataModule(graph).triples("val")) == 1
    with pytest.raises(DataError, match="HeteroData"):
        LinkDataModule(graph, bipartite=True).setup()
    graph.edge_type = torch.tensor([0, 1])
    with pytest.raises(DataError, match="one entry for each edge"):
        LinkDataModule(graph).setup()


def test_pyg_graphs_with_types(pyg):
    graph = pyg.data.HeteroData()
    graph["user"].num_nodes, graph["item"].num_nodes = 10, 15
    graph["user", "like", "item"].edge_index = torch.tensor(pairs(9, 14, 40).T)
    datamodule = LinkDataModule(pyg.transforms.ToUndirected()(graph))
    assert datamodule.relation_ids.tolist() == ["user:like:item", "item:rev_like:user"]
    assert datamodule.node_types == {"user": range(10), "item": range(10, 25)}
    assert [len(datamodule.triples(name)) for name in ("train", "val", "test")] == [32, 4, 4]

    is_test = torch.tensor([False, False, True])
    facts = pyg.data.Data(
        edge_index=torch.tensor([[0, 1, 2], [1, 2, 3]]),
        edge_type=torch.tensor([0, 1, 1]),
        train_mask=~is_test,
        test_mask=is_test,
    )
    assert LinkDataModule(facts).triples("test").tolist() == [[2, 1, 3]]


def test_real_graphs(real_data):
    assert "2,708 nodes, 5,278 undirected" in LinkDataModule(real_data / "cora.cites").summary()
    codex = LinkDataModule(real_data / "codex-s")
    assert (codex.num_entities, codex.num_relations, codex.num_unseen_entities) == (2034, 42, 0)
    assert [len(codex.triples(name)) for name in ("train", "val", "test")] == [32888, 1827, 1828]


@pytest.mark.parametrize(
    ("train", "test", "options"),
    [
        ("1 2\n2 3\n3 4\n", "1 3 1\n1 4 -1\n", {}),
        ("src,dst\n1,2\n2,3\n3,4\n", "1,3,+1\n1,4,0\n", {}),
        ("1 r 2\n2 r 3\n3 r 4\n", "1 r 3 1\n1 r 4 -1\n", {}),
        ("1 2 1\n2 3 1\n3 4 1\n", "1 3 1\n1 4 -1\n", {"relation_column": "none"}),
    ],
)
def test_a_label_column_with_no_header_marks_negatives(tmp_path, train, test, options):
    (tmp_path / "train.txt").write_text(train)
    (tmp_path / "test.txt").write_text(test)
    datamodule = LinkDataModule(tmp_path, **options)
    assert datamodule.triples("test").tolist() == [[0, 0, 2]]
    assert datamodule.triples("test_negatives").tolist() == [[0, 0, 3]]
    assert "marks as negatives, not edges: 1." in datamodule.summary()


def test_a_column_that_training_has_too_is_a_weight_or_in_doubt(tmp_path):
    (tmp_path / "test.txt").write_text("1 3 1\n1 4 -1\n")
    (tmp_path / "train.txt").write_text("1 2 1\n2 3 -1\n3 4 1\n")
    with pytest.raises(DataError, match="column 2 may mark negatives, or hold weights"):
        LinkDataModule(tmp_path, relation_column="none").setup()
    (tmp_path / "train.txt").write_text("1 2 5\n2 3 -1\n3 4 1\n")
    assert len(LinkDataModule(tmp_path, relation_column="none").triples("test")) == 2
