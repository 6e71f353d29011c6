"""Under any sequence of file operations, metadata and marks stay with their pixels or are reported.

An image is identified by its seed. Every table gives the image of seed N the patient PN.
"""

import shutil
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import factories
from slidekin import Archive

PATHS = ["a/1.bmp", "a/2.bmp", "a/3.bmp", "b/1.bmp", "b/2.bmp"]
paths = st.sampled_from(PATHS)
has_files = precondition(lambda machine: machine.files)


class IdentityMachine(RuleBasedStateMachine):
    def __init__(self, parent):
        super().__init__()
        self.parent, self.root = parent, Path(mkdtemp(dir=parent))
        self.archive = Archive.create(self.root / "archive", "colour_moments")
        self.seeds = count()
        self.files = {}  # The seed of each file on disk, by relative path.
        self.stored = {}  # The seed of each source, by its tile id.
        self.labelled = set()  # Tile ids that must have their patient.
        self.reported = set()  # Tile ids that were reported to have another image's metadata.
        self.marked = set()
        for directory in "ab":
            (self.root / directory).mkdir()

    def teardown(self):
        shutil.rmtree(self.root)

    def draw_file(self, data):
        return data.draw(st.sampled_from(sorted(self.files)))

    def get_sources(self):
        return {int(self.archive.tiles(s.name).ids[0]): s for s in self.archive.sources()}

    def get_relative_path(self, source):
        path = Path(source.path or "")
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else None

    def write_table(self):
        rows = [f"{n},{path},P{seed}\n" for n, (path, seed) in enumerate(self.files.items(), 1)]
        (self.root / "table.csv").write_text("id,file,patient\n" + "".join(rows))
        return self.root / "table.csv"

    @initialize()
    def add_initial_files(self):
        for path in PATHS[:2] + PATHS[3:4]:
            self.write(path)
        self.run_add(list(self.files), has_table=True)

    @rule(path=paths)
    def write(self, path):
        self.files[path] = next(self.seeds)
        factories.write_patch(self.root / path, self.files[path])

    @has_files
    @rule(data=st.data(), target_path=paths)
    def rename(self, data, target_path):
        path = self.draw_file(data)
        (self.root / path).replace(self.root / target_path)
        self.files[target_path] = self.files.pop(path)

    @has_files
    @rule(data=st.data())
    def swap(self, data):
        first, second = self.draw_file(data), self.draw_file(data)
        if first != second:
            for old, new in ((first, "spare"), (second, first), ("spare", second)):
                (self.root / old).rename(self.root / new)
            self.files[first], self.files[second] = self.files[second], self.files[first]

    @has_files
    @rule(data=st.data(), target_path=paths)
    def copy(self, data, target_path):
        if (path := self.draw_file(data)) != target_path:
            shutil.copyfile(self.root / path, self.root / target_path)
            self.files[target_path] = self.files[path]

    @has_files
    @rule(data=st.data())
    def delete(self, data):
        path = self.draw_file(data)
        (self.root / path).unlink()
        del self.files[path]

    @has_files
    @rule(has_table=st.booleans())
    def add_all(self, has_table):
        self.run_add(list(self.files), has_table)
        assert self.archive.check().ok

    @has_files
    @rule(data=st.data(), has_table=st.booleans())
    def add_one(self, data, has_table):
        self.run_add([self.draw_file(data)], has_table)

    @has_files
    @rule()
    def update_table(self):
        self.run_add([], has_table=True)

    @has_files
    @rule()
    def relink(self):
        self.archive.relink([self.root / path for path in self.files])
        assert self.get_sources().keys() == self.stored.keys()

    @has_files
    @rule()
    def copy_tree_and_add(self):
        self.run_add(list(self.files), has_table=False)
        before = set(self.stored)
        self.root = shutil.copytree(self.root, Path(mkdtemp(dir=self.parent)) / "copy")
        self.archive = Archive.open(self.root / "archive")
        self.run_add(list(self.files), has_table=False)
        assert set(self.stored) == before

    @precondition(lambda machine: machine.stored)
    @rule(data=st.data())
    def mark(self, data):
        tile_id = data.draw(st.sampled_from(sorted(self.stored)))
        self.archive.mark(
            self.archive.query(factories.generate_tissue(32, 32)), tile_id, 2, "judge"
        )
        self.marked.add(tile_id)

    @has_files
    @rule(data=st.data())
    def add_and_remove(self, data):
        path = self.draw_file(data)
        self.run_add([path], has_table=False)
        before = self.get_sources()
        self.archive.remove(self.root / path)
        (tile_id,) = before.keys() - self.get_sources().keys()
        assert self.stored.pop(tile_id) == self.files[path]
        self.marked.discard(tile_id)

    def run_add(self, relative_paths, has_table):
        before = self.get_sources()
        table = self.write_table() if has_table else None
        result = self.archive.add([self.root / path for path in relative_paths], metadata=table)
        assert not result.failed
        warned_paths = {warning.path for warning in result.warnings}
        after = self.get_sources()
        for tile_id in before.keys() - after.keys():
            assert before[tile_id].path in warned_paths
            seed = self.stored.pop(tile_id)
            if len(relative_paths) == len(self.files) and seed in self.files.values():
                assert seed in self.stored.values()
            if tile_id in self.marked:
                assert any("marks deleted" in warning.message for warning in result.warnings)
                self.marked.remove(tile_id)
        for tile_id in after.keys() - before.keys():
            self.stored[tile_id] = self.files[self.get_relative_path(after[tile_id])]
            if after[tile_id].path in warned_paths:
                self.reported.add(tile_id)
        for path in relative_paths:
            (tile_id,) = [i for i, s in after.items() if self.get_relative_path(s) == path]
            assert self.stored[tile_id] == self.files[path]
            assert after[tile_id].name.split(" (")[0].endswith(Path(path).name)
            if has_table:
                self.labelled.add(tile_id)
                self.reported.discard(tile_id)

    @invariant()
    def check_metadata_and_marks(self):
        for tile_id, source in self.get_sources().items():
            expected = [f"P{self.stored[tile_id]}", *[None] * (tile_id not in self.labelled)]
            assert tile_id in self.reported or source.metadata.get("patient") in expected
        assert {mark.id for mark in self.archive.marks()} == self.marked

    @invariant()
    def check_hit_paths(self):
        for tile_id in list(self.stored)[:1]:
            for hit in self.archive.search(self.archive.query_tile(tile_id), k=99):
                path = self.get_relative_path(hit)
                assert path not in self.files or self.files[path] == self.stored[hit.id]


@pytest.mark.usefixtures("shared_reader")
def test_metadata_and_marks_follow_content(tmp_path):
    limits = settings(max_examples=25, stateful_step_count=20)
    run_state_machine_as_test(lambda: IdentityMachine(tmp_path), settings=limits)
