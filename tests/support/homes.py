"""A temporary home folder and project, for tests of the files that Retinue reads."""


class Home:
    """Creates `home` and `project` in a folder, and points the environment at that home."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder.resolve()
        self.home, self.project = self.folder / "home", self.folder / "project"
        self.config = self.home / ".config/retinue"
        self.home.mkdir()
        self.project.mkdir()
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.setenv("XDG_CONFIG_HOME", str(self.home / ".config"))
        monkeypatch.setenv("XDG_DATA_HOME", str(self.home / ".local/share"))
        monkeypatch.delenv("RETINUE_MANAGED_POLICY", raising=False)

    def write(self, path, content):
        path = self.folder / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path
