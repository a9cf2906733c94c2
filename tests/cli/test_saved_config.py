"""The paths of a saved config are found from any folder."""

from omegaconf import OmegaConf

from freshbatch.cli.saved_config import SavedConfig


def test_a_relative_glob_is_found_from_the_folder_of_the_first_run(tmp_path, monkeypatch):
    (first := tmp_path / "run[1]").mkdir()
    (first / "a.csv").write_text("1,2\n")
    saved = SavedConfig({"datamodule": {"source": ["*.csv", "*.tsv"]}}, [], {}, str(first))

    def source():
        config = OmegaConf.create({"fit": False, "datamodule": {"source": None}})
        return saved.restore(config, [], set()).datamodule.source

    monkeypatch.chdir(tmp_path)
    assert source() == [f"{tmp_path}/run[[]1]/*.csv", "*.tsv"]
    monkeypatch.chdir(first)
    assert source() == ["*.csv", "*.tsv"]
