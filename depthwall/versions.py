"""The versions that a result may depend on."""

VERSION = "0.3.0"


def get_versions() -> dict[str, str]:
    import platform
    from importlib.metadata import version  # slow to import, and `--help` needs only VERSION

    libraries = {name: version(name) for name in ("pytest", "numpy", "scipy", "numba")}
    return {"depthwall": VERSION, "python": platform.python_version(), **libraries}
