from slidekin import Archive
from slidekin.store import catalogue
from slidekin.store.records import SourceRecord
from slidekin.store.serialization import SOURCE_COLUMNS


def test_source_columns_match_the_table_and_the_record(tmp_path):
    archive = Archive.create(tmp_path / "archive", encoder=None)
    with catalogue.connect(archive.path) as connection:
        description = connection.execute("SELECT * FROM sources").description
    assert tuple(name for name, *_ in description) == SOURCE_COLUMNS
    assert len(SourceRecord._fields) == len(SOURCE_COLUMNS)
