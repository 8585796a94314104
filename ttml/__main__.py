"""`python -m ttml`, the same as the `ttml` command."""

from ttml.cli import main

raise SystemExit(main())
