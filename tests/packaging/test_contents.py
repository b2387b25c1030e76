"""What the wheel and the sdist hold."""

import tarfile
import zipfile

from tests.packaging.conftest import PROJECT


def test_the_wheel_holds_the_packages_whole_and_nothing_else(wheel, repository):
    folders = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    sources = {
        path.relative_to((repository / folder).parent).as_posix()
        for folder in folders
        for path in (repository / folder).rglob("*")
        if path.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == sources
    assert held >= {
        "toolcrib/py.typed",
        "toolcrib/v1/tools_pb2.pyi",
        "toolcrib_server/py.typed",
        "toolcrib_server/catalog/profile_data/claude-code-2.1.304.toml",
        "toolcrib_migrations/env.py",
        "toolcrib_migrations/versions/v0001_first_tables.py",
    }


def test_the_sdist_holds_the_contract_for_other_languages(dist):
    with tarfile.open(next(dist.glob("*.tar.gz"))) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    assert held >= {"README.md", "proto/toolcrib/v1/tools.proto", "proto/toolcrib/v1/admin.proto"}
