import pytest

from operit.host.platform import environment
from operit.link.errors import OperitError
from tests.support.device import device as device
from tests.support.device import git, open_device, plant, posix_only


def clone(folder, remote="git@example.invalid:team/api.git"):
    (folder / "src").mkdir(parents=True)
    git(folder, "init", "-b", "main")
    git(folder, "remote", "add", "origin", remote)
    return folder


async def test_a_project_is_the_chats_folder_where_it_exists(device):
    plant(device.folder, {"api/where": "in api", "work/where": "default"})
    await device.host.projects.add("API", str(device.folder / "api"))
    place = await device.host.projects.workplace("api")
    assert place.has_project
    assert "in api" in (await device.raw("read_file", '{"path": "where"}', project="api")).output
    (device.folder / "api").rename(device.folder / "moved")
    for name in ("api", "unknown"):
        place = await device.host.projects.workplace(name)
        assert (place.has_project, place.folder) == (False, str(device.workspace))
    assert (await device.host.projects.workplace(None)).has_project


async def test_bad_folders_and_names_are_refused(device):
    for name, folder in [("a", "relative"), ("a", device.runtime), ("", device.workspace)]:
        with pytest.raises(OperitError):
            await device.host.projects.add(name, str(folder))
    assert not device.host.projects.all()


async def test_no_other_name_gets_around_the_local_mark(device):
    projects, repository = device.host.projects, clone(device.folder / "repository")
    plant(repository, {"private/deeper/a.txt": "a"})
    await projects.add("alias", str(repository / "private/deeper"))
    await projects.add("private", str(repository / "private"), local=True)

    for name in ("alias", "private"):
        assert not (await projects.workplace(name)).has_project
        assert (await projects.with_local().workplace(name)).has_project
    assert await projects.register(str(repository / "private/deeper")) == "private"
    assert not projects.is_local(await projects.register(str(repository)))
    with pytest.raises(OperitError, match="default workspace"):
        await projects.add("all", str(device.workspace), local=True)


async def test_clones_get_the_same_name_and_keep_it(device):
    register = device.host.projects.register
    first = clone(device.folder / "my checkout")
    assert await register(str(first / "src")) == await register(str(first)) == "api"
    assert await register(str(clone(device.folder / "second", "https://example.invalid/api/"))) == "api-2"
    (plain := device.folder / "My notes").mkdir()
    assert await register(str(plain)) == "My-notes"
    assert (await device.host.projects.workplace("api")).folder == str(first)


@pytest.mark.parametrize(
    ("origin", "name"),
    [("/srv/api/.", "api"), ("/srv/api/.git", "api"), ("C:\\code\\api\\", "api"), ("..", "checkout")],
)
async def test_a_clone_of_a_folder_is_named_after_it(device, origin, name):
    assert await device.host.projects.register(str(clone(device.folder / "checkout", origin))) == name


async def test_dotfiles_in_git_do_not_swallow_every_folder(device):
    assert await device.host.projects.register(str(clone(device.folder / "home") / "src")) == "src"


async def test_checkout(device):
    repo = clone(device.folder / "api")
    await device.host.projects.add("api", str(repo))
    assert await device.host.projects.checkout("api") == "main at no commit, clean"
    git(repo, "commit", "--allow-empty", "-m", "first")
    plant(repo, {"new": ""})
    commit = git(repo, "rev-parse", "HEAD")[:12]
    assert await device.host.projects.checkout("api") == f"main at {commit}, 1 uncommitted change"
    assert await device.host.projects.checkout(None) == await device.host.projects.checkout("unknown") == ""


@posix_only
async def test_commands_get_the_login_environment_without_secrets(tmp_path, monkeypatch):
    plant(tmp_path, {"home/.profile": "echo hello; echo x >> ~/ran; export TOOLS=yes MY_KEY=k OPERIT_B=b"})
    monkeypatch.setenv("OPERIT_A", "a")
    async with open_device(tmp_path) as device:
        await device.host.environment.hide("MY_KEY")
    async with open_device(tmp_path) as device:
        assert not (tmp_path / "home/ran").exists()
        for _ in range(2):
            assert "<yes>" in await device.ok("run_shell", command='echo "<$TOOLS$MY_KEY$OPERIT_A$OPERIT_B>"')
    assert (tmp_path / "home/ran").read_text() == "x\n"


@posix_only
async def test_a_profile_that_hangs_is_given_up_on(device, monkeypatch):
    plant(device.folder, {"home/.profile": "sleep 600"})
    monkeypatch.setattr(environment, "LOGIN_SECONDS", 0.1)
    monkeypatch.setenv("INHERITED", "yes")
    assert (await device.host.environment.variables())["INHERITED"] == "yes"


async def test_a_clients_variables_apply_to_its_chat_alone(device):
    shared = device.host.environment
    shared.set_for_chat("mine", {"VIRTUAL_ENV": "/mine"})
    assert (await shared.variables("mine"))["VIRTUAL_ENV"] == "/mine"
    assert (await shared.variables("other")).get("VIRTUAL_ENV") != "/mine"
    for refused in ({"A=B": "x"}, {"A": "\0"}, {"A": "x" * 200_000}, dict.fromkeys("ABCDEF", "x" * 100_000)):
        with pytest.raises(OperitError):
            shared.set_for_chat("mine", refused)
    for number in range(environment.MAX_CHATS):
        shared.set_for_chat(str(number), {})
    assert (await shared.variables("mine")).get("VIRTUAL_ENV") != "/mine"


async def test_no_models_key_is_among_a_clients_variables(device):
    shared, key = device.host.environment, "sk-0123456789abcdef"
    await shared.hide("MY_KEY")
    kept = {"DATABASE_URL": "postgres:///shop", "TOOLS": "/opt/lm-studio/bin", "OWNER": "ollama"}
    keys = {
        "MY_KEY": "a",
        "ANTHROPIC_API_KEY": "b",
        "COPY": key,
        "HEADER": f"Bearer {key}",
        "DIRENV_DIFF": "c",
    }
    shared.set_for_chat("mine", kept | keys, [key, "lm-studio", "ollama", ""])
    given = await shared.variables("mine")
    assert kept.items() <= given.items() and not keys.keys() & given.keys()
