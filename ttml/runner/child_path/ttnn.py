"""Importing this as `ttnn` replaces it with ttml's device."""

if __name__ == "ttnn":
    from ttml.runner.stand_in import install

    install()
