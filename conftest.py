pytest_plugins = ["prereg.plugin", "pytester"]
