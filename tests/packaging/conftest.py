"""The distribution, built from a copy of this checkout and installed as a user would."""

import shutil
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.packaging.environments import Environment, run
from tests.support.needs import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """What a commit of the checkout would hold now."""
    copy = tmp_path_factory.mktemp("repository")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.stdout.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-C", copy]
    for command in "init", "add .", "commit --no-gpg-sign --no-verify -m copy":
        run(*git, *command.split())
    return copy


@pytest.fixture(scope="session")
def dist(repository, tmp_path_factory):
    """A folder with the sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository)
    return folder


@pytest.fixture(scope="session")
def wheel(dist):
    return next(dist.glob("*.whl"))


@pytest.fixture(scope="session")
def oldest():
    """Each dependency of the base install, pinned to its lower bound."""
    return [each.replace(">=", "==") for each in PROJECT["project"]["dependencies"]]


@pytest.fixture(scope="session")
def installed(repository, wheel, oldest, tmp_path_factory):
    """Clean environments by name, made side by side."""
    store = tmp_path_factory.mktemp("store")
    wanted = {
        "wheel": f"{wheel}[server,mcp]",
        "git": f"toolcrib[server,mcp] @ git+file://localhost{repository}",
        "base": wheel,
    }
    folders = {name: tmp_path_factory.mktemp(name) for name in ("oldest", *wanted)}

    def install(name):
        env = Environment.create(folders[name])
        if name == "oldest":
            return env.install(wheel, *oldest)
        stored.result()
        return env.install("--no-index", "--find-links", store, wanted[name])

    with ThreadPoolExecutor(1 + len(folders)) as pool:
        # Most of pip's time goes on reading the index, so three installs share one reading.
        needed = wanted["wheel"], *PROJECT["build-system"]["requires"]
        stored = pool.submit(run, sys.executable, "-m", "pip", "wheel", "-w", store, *needed)
        futures = {name: pool.submit(install, name) for name in folders}
    return lambda name: futures[name].result()


@pytest.fixture(autouse=True)
def outside_the_checkout(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
