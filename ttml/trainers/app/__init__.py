"""The application behind `ttml train` and `ttml estimate`: from a config to a run and its folder."""
